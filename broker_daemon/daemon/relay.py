"""Calls from a user to a job's host, and their results. The daemon checks who may call."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from broker_daemon.core.views import output_paths
from broker_daemon.daemon.outbox import Address, Outbox
from broker_daemon.daemon.queries import Queries
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import ENDED, State
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.agents import CALLS_CHANNEL, CallResult, JobCall, RelayedCall
from broker_daemon.store.lookups import Lookups

RESULT_TIMEOUT_S = 10
MAX_OPEN_CALLS = 5000  # for one login


class _OpenCall(NamedTuple):
    address: Address
    host: Principal
    timer: asyncio.TimerHandle


class Relay:
    def __init__(
        self, queries: Queries, lookups: Lookups, outbox: Outbox, is_away: Callable[[str], bool]
    ) -> None:
        self._queries = queries
        self._lookups = lookups
        self._outbox = outbox
        self._is_away = is_away
        self._open: dict[str, _OpenCall] = {}
        self._counts: Counter[Principal] = Counter()

    def call(self, address: Address, caller: Caller, request: JobCall) -> None:
        relayed = self._prepare(caller, request)
        if self._is_away(relayed.host):
            raise BrokerError(f"Host {relayed.host}, which has the job, is out of contact.", Code.UNREACHABLE)
        if self._counts[caller.principal] >= MAX_OPEN_CALLS:
            raise BrokerError("Too many of your calls to hosts are unanswered.", Code.BUSY)
        host = Principal(Kind.HOST, relayed.host)
        timer = asyncio.get_running_loop().call_later(RESULT_TIMEOUT_S, self._give_up, relayed.token)
        self._open[relayed.token] = _OpenCall(address, host, timer)
        self._counts[caller.principal] += 1
        self._outbox.send(host, CALLS_CHANNEL, relayed)

    def result(self, _: Address, caller: Caller, result: CallResult) -> None:
        if result.token not in self._open or self._open[result.token].host != caller.principal:
            return  # late, or not this host's to answer
        call = self._close(result.token)
        if result.error:
            self._outbox.refuse(call.address, BrokerError(result.error.message, result.error.code))
        else:
            self._outbox.reply(call.address, result.result or {})

    def _prepare(self, caller: Caller, request: JobCall) -> RelayedCall:
        job, index, task = self._queries.find(Selector.parse(request.id))
        attempt = task.attempt if task else None
        holds_part = (
            caller.principal.kind is Kind.HOST and attempt and caller.principal.name in attempt.hosts_left
        )
        if not caller.may_steer(job.owner) and not holds_part:
            raise BrokerError(f"Job {job.id} belongs to {job.owner}.", Code.FORBIDDEN)
        if index is None:
            raise BrokerError(
                f"Job {job.id} is an array. Name one task, such as {job.id_of(job.indices[0][0])}."
            )
        if task is None or attempt is None:
            if job.state in ENDED or (task and task.state in ENDED):
                raise BrokerError(f"Job {job.id_of(index)} was cancelled before it started.", Code.CONFLICT)
            raise BrokerError(f"Job {job.id_of(index)} has not started.", Code.NOT_STARTED)
        hosts = [grant.host for grant in attempt.grants]
        if request.host is not None and request.host not in hosts:
            raise BrokerError(
                f"Job {job.id_of(index)} holds no part of {quoted(request.host)}.", Code.FORBIDDEN
            )
        launch, is_over = job.spec.launch, task.state is not State.RUNNING
        paths = output_paths(job, task, self._lookups.item(launch.items, index))
        token, host = secrets.token_hex(8), request.host or hosts[0]
        return RelayedCall(
            token, attempt.id, job.owner, host, is_over, launch.directory, *paths, request.call
        )

    def _give_up(self, token: str) -> None:
        call = self._close(token)
        self._outbox.refuse(
            call.address, BrokerError(f"Host {call.host.name} did not answer.", Code.UNREACHABLE)
        )

    def _close(self, token: str) -> _OpenCall:
        call = self._open.pop(token)
        call.timer.cancel()
        self._counts[call.address.principal] -= 1
        return call
