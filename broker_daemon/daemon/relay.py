"""Calls from a user to a job's host, and their results. The daemon checks who may call."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from broker_daemon.core.views import output_paths
from broker_daemon.daemon.outbox import Address, Outbox
from broker_daemon.daemon.peers import PeerLinks
from broker_daemon.daemon.queries import Queries
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector, task_id
from broker_daemon.model.jobs import ENDED, Job, Loan, State, Task
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.agents import CALLS_CHANNEL, CallResult, JobCall, RelayedCall
from broker_daemon.protocol.calls import ReadOutput
from broker_daemon.protocol.peers import GrantCall
from broker_daemon.store.lookups import Lookups

RESULT_TIMEOUT_S = 10
MAX_OPEN_CALLS = 5000  # for one login
_READ_OUTPUT = ReadOutput.__struct_config__.tag


class _OpenCall(NamedTuple):
    address: Address
    host: Principal
    timer: asyncio.TimerHandle


class Relay:
    def __init__(
        self,
        queries: Queries,
        lookups: Lookups,
        outbox: Outbox,
        peers: PeerLinks,
        is_away: Callable[[str], bool],
    ) -> None:
        self._queries = queries
        self._lookups = lookups
        self._outbox = outbox
        self._peers = peers
        self._is_away = is_away
        self._forwarded: set[asyncio.Task[None]] = set()
        self._open: dict[str, _OpenCall] = {}
        self._counts: Counter[Principal] = Counter()

    def call(self, address: Address, caller: Caller, request: JobCall) -> None:
        if self._counts[caller.principal] >= MAX_OPEN_CALLS:
            raise BrokerError("Too many of your calls to hosts are unanswered.", Code.BUSY)
        job, index, task = self._permitted(caller, request)
        if task and task.loan:
            self._forward(address, task.loan, index if job.spec.array else None, request)
            return
        relayed = self._prepare(job, index, task, request)
        if self._is_away(relayed.host):
            raise BrokerError(f"Host {relayed.host}, which has the job, is out of contact.", Code.UNREACHABLE)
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

    def _permitted(self, caller: Caller, request: JobCall) -> tuple[Job, int, Task | None]:
        job, index, task = self._queries.find(Selector.parse(request.id))
        kind, name = caller.principal
        holds_part = kind is Kind.HOST and task and task.attempt and name in task.attempt.hosts_left
        if kind is Kind.SITE:
            number = request.number if isinstance(request, GrantCall) else None
            if not job.origin or (job.origin.site, job.origin.number) != (name, number):
                raise BrokerError(f"Job {job.id} did not come with that grant.", Code.FORBIDDEN)
        elif not (caller.may_steer(job.owner) or holds_part):
            raise BrokerError(f"Job {job.id} belongs to {job.owner}.", Code.FORBIDDEN)
        elif kind is Kind.USER and name != job.owner and request.call.get("type") != _READ_OUTPUT:
            raise BrokerError(
                f"Only {job.owner} may run commands in job {job.id}, since they run as {job.owner}.",
                Code.FORBIDDEN,
            )
        if index is None:
            raise BrokerError(
                f"Job {job.id} is an array. Name one task, such as {job.id_of(job.indices[0][0])}."
            )
        return job, index, task

    def _forward(self, address: Address, loan: Loan, index: int | None, request: JobCall) -> None:
        if loan.job_id is None:
            raise BrokerError(f"The job is on its way to site {loan.site}.", Code.NOT_STARTED)
        call = GrantCall(task_id(loan.job_id, index), request.call, request.host, number=loan.number)

        async def forward() -> None:
            try:
                self._outbox.reply(address, await self._peers.call(loan.site, call))
            except BrokerError as error:
                self._outbox.refuse(address, error)
            finally:
                self._counts[address.principal] -= 1

        self._counts[address.principal] += 1
        forwarding = asyncio.create_task(forward())
        self._forwarded.add(forwarding)
        forwarding.add_done_callback(self._forwarded.discard)

    def _prepare(self, job: Job, index: int, task: Task | None, request: JobCall) -> RelayedCall:
        attempt = task.attempt if task else None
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
