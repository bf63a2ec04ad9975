"""Requests that change nothing in the core, and so are served beside it."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from broker_daemon.core.site import Site
from broker_daemon.daemon.clock import now_ms
from broker_daemon.daemon.outbox import Address, Outbox
from broker_daemon.daemon.overview import Watch
from broker_daemon.daemon.peers import PeerLinks
from broker_daemon.daemon.queries import Queries
from broker_daemon.daemon.relay import Relay
from broker_daemon.daemon.waits import Waits
from broker_daemon.model.errors import BrokerError, Code, own_fault
from broker_daemon.model.principals import Caller, Principal
from broker_daemon.protocol import agents, jobs
from broker_daemon.protocol.envelope import Operation
from broker_daemon.protocol.peers import CALL_GRANTED
from broker_daemon.protocol.reservations import LIST_RESERVATIONS
from broker_daemon.protocol.site import AUDIT
from broker_daemon.store.database import Store

MAX_SEARCHES = 64  # at once, for one login

log = logging.getLogger(__name__)
Search = Callable[[Caller, Any], Awaitable[Any]]


class Reads:
    def __init__(
        self, store: Store, outbox: Outbox, site: Callable[[], Site], watch: Watch, peers: PeerLinks
    ) -> None:
        self._outbox = outbox
        queries = self.queries = Queries(store, site)
        self.waits = Waits(queries, outbox, lambda: site().state.ledger)
        relay = Relay(
            queries, store.lookups, outbox, peers, lambda host: site().roster.is_out_of_contact(host)
        )
        self.handlers: dict[Operation[Any, Any], Callable[[Address, Caller, Any], None]] = {
            jobs.SHOW_JOB: lambda address, caller, request: outbox.reply(
                address, queries.show(caller, request)
            ),
            jobs.WAIT: self.waits.add,
            jobs.LIST_JOBS: partial(self._search, queries.list_jobs),
            jobs.USAGE: partial(self._search, queries.usage),
            LIST_RESERVATIONS: partial(
                self._search, lambda _, request: store.searches.reservations(request, now_ms())
            ),
            AUDIT: partial(self._search, queries.audit),
            **{operation: partial(self._search, search) for operation, search in watch.searches().items()},
            agents.CALL: relay.call,
            CALL_GRANTED: relay.call,
            agents.CALL_RESULT: relay.result,
        }
        self._searches: set[asyncio.Task[None]] = set()
        self._searching: Counter[Principal] = Counter()
        self._one_each: dict[Principal, asyncio.Lock] = {}

    def serve(self, address: Address, caller: Caller, operation: Operation[Any, Any], request: Any) -> None:
        try:
            self.handlers[operation](address, caller, request)
        except Exception as error:
            self._refuse(address, error)

    def stop(self) -> None:
        for search in self._searches:
            search.cancel()

    def _search(self, search: Search, address: Address, caller: Caller, request: Any) -> None:
        if self._searching[caller.principal] >= MAX_SEARCHES:
            raise BrokerError("Too many of your listings are waiting.", Code.BUSY)
        self._searching[caller.principal] += 1
        task = asyncio.create_task(self._run_search(search, address, caller, request))
        self._searches.add(task)
        task.add_done_callback(self._searches.discard)

    async def _run_search(self, search: Search, address: Address, caller: Caller, request: Any) -> None:
        try:
            # One at a time for each login, so that nobody queues behind another's pile of searches.
            async with self._one_each.setdefault(caller.principal, asyncio.Lock()):
                self._outbox.reply(address, await search(caller, request))
        except Exception as error:
            self._refuse(address, error)
        finally:
            self._searching[caller.principal] -= 1

    def _refuse(self, address: Address, error: Exception) -> None:
        if not isinstance(error, BrokerError):
            log.error("A fault in a request from %s", address.principal, exc_info=error)
            error = own_fault()
        self._outbox.refuse(address, error)
