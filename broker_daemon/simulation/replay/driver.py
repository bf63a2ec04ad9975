"""Feeds recorded jobs to the cores of one or more sites, on one virtual clock."""

import heapq
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from broker_daemon.core.delegation.settings import ANY_SITE
from broker_daemon.core.events import Outgoing, Request, Turn
from broker_daemon.core.records import Snapshot
from broker_daemon.core.settings import SiteSettings
from broker_daemon.core.site import Site
from broker_daemon.formats.workload import RecordedJob, Workload
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.protocol.agents import Start
from broker_daemon.protocol.jobs import OFFER, Offer
from broker_daemon.protocol.peers import ASK, TELL
from broker_daemon.simulation.replay.hosts import SimulatedHost
from broker_daemon.simulation.replay.results import Run, SiteResult
from broker_daemon.simulation.replay.settings import for_replay

JOBS_PER_PROGRESS = 200
_COMMAND = ("replay",)


def replay(
    sites: Sequence[tuple[Workload, SiteSettings]],
    on_progress: Callable[[int], None] = lambda jobs: None,
    *,
    alone: bool = False,
) -> list[SiteResult]:
    """`on_progress` is told now and then how many more jobs have started."""
    workloads = [] if alone else [workload for workload, _ in sites]
    members = [
        (workload, for_replay(settings, workload.name, [each for each in workloads if each is not workload]))
        for workload, settings in sites
    ]
    return _Replay(members, on_progress).run()


class _Phase(IntEnum):
    """The order of what happens at one instant. Each event gets a planning pass of its own."""

    AT_LIMIT = 0  # but a job that reaches its limit is gone before any of them, as the site foresaw
    ARRIVAL = 1
    END = 2
    WAKE = 3


class _Member:
    """One site: its core, its hosts, and the jobs that are submitted to it."""

    def __init__(self, workload: Workload, settings: SiteSettings, first_ticket: int, now_ms: int) -> None:
        self.workload = workload
        self.caller = Caller(Principal(Kind.SITE, workload.name))
        self.sites = (ANY_SITE,) if settings.peers else ()  # where its jobs may go
        self.tickets = range(first_ticket, first_ticket + len(workload.jobs))
        self.core = Site(settings, Snapshot(), now_ms)
        self.hosts = {name: SimulatedHost(name, capacity) for name, capacity in workload.hosts.items()}
        self.inbox = [request for host in self.hosts.values() for request in host.join(now_ms)]
        self.wake_ms: int | None = None
        self.is_connected = False
        self.refusals: list[str] = []


class _Event(NamedTuple):
    at_ms: int
    phase: _Phase
    serial: int  # ties go in the order that they were foreseen
    member: _Member
    subject: int = 0  # a ticket that arrives, or an attempt that ends
    host: SimulatedHost | None = None


class _Replay:
    """A job's name is its ticket: its place among the jobs of all sites. No core is told more of its run."""

    def __init__(
        self, sites: Sequence[tuple[Workload, SiteSettings]], on_progress: Callable[[int], None]
    ) -> None:
        self._on_progress = on_progress
        self._now_ms = self._began_ms = min(workload.jobs[0].submitted_ms for workload, _ in sites)
        self._jobs: list[RecordedJob] = []
        self._members: list[_Member] = []
        for workload, settings in sites:
            self._members.append(_Member(workload, settings, len(self._jobs), self._now_ms))
            self._jobs += workload.jobs
        self._started_ms: dict[int, int] = {}  # by ticket
        self._events: list[_Event] = []  # a heap
        self._work_left = 0  # events other than wake-ups, of which there is always another
        self._serials = count()
        self._by_name = {member.workload.name: member for member in self._members}
        self._ready = dict.fromkeys(self._members)  # those that are due a turn, in order

    def run(self) -> list[SiteResult]:
        self._settle()
        for member in self._members:
            self._foresee_arrival(member, member.tickets[0])
        while self._work_left:
            self._happen(heapq.heappop(self._events))
            self._settle()
        self._on_progress(len(self._started_ms) % JOBS_PER_PROGRESS)
        return [self._result(member) for member in self._members]

    def _foresee(
        self, at_ms: int, phase: _Phase, member: _Member, subject: int = 0, host: SimulatedHost | None = None
    ) -> None:
        self._work_left += phase is not _Phase.WAKE
        heapq.heappush(self._events, _Event(at_ms, phase, next(self._serials), member, subject, host))

    def _foresee_arrival(self, member: _Member, ticket: int) -> None:
        if ticket in member.tickets:
            self._foresee(self._jobs[ticket].submitted_ms, _Phase.ARRIVAL, member, ticket)

    def _happen(self, event: _Event) -> None:
        self._now_ms, phase, _, member, subject, host = event
        self._work_left -= phase is not _Phase.WAKE
        if phase is _Phase.WAKE:
            if member.wake_ms != self._now_ms:
                return
            member.wake_ms = None
        elif phase is _Phase.ARRIVAL:
            member.inbox.append(_submission(self._jobs[subject], subject, member.sites))
            self._foresee_arrival(member, subject + 1)
        elif host:
            member.inbox.append(host.finish(subject, self._now_ms))
        if phase is not _Phase.AT_LIMIT:
            self._ready[member] = None

    def _settle(self) -> None:
        """Messages take no time, so pass them on until all is quiet."""
        while self._ready:
            member = next(iter(self._ready))
            del self._ready[member]
            self._take_turn(member)

    def _take_turn(self, member: _Member) -> None:
        requests, member.inbox = member.inbox, []
        turn = Turn(
            self._now_ms, self._now_ms - self._began_ms, requests, reconnected=not member.is_connected
        )
        effects, member.is_connected = member.core.handle(turn), True
        for answered in effects.answers:
            if answered.error:
                self._note_refusal(member, answered.request, answered.error, effects.notices)
        for outgoing in effects.messages:
            self._deliver(member, outgoing)
        if member.inbox or effects.wake_ms <= self._now_ms:
            self._ready[member] = None
        elif member.wake_ms is None or effects.wake_ms < member.wake_ms:
            member.wake_ms = effects.wake_ms
            self._foresee(effects.wake_ms, _Phase.WAKE, member)

    def _note_refusal(self, member: _Member, request: Request, error: BrokerError, log: list[str]) -> None:
        """A policy may refuse a job. Anything else would make the figures wrong."""
        if request.operation is not OFFER or error.code is Code.FAILED:
            raise BrokerError("\n".join([f"The simulated site failed: {error}", *log]), Code.FAILED)
        member.refusals.append(f"job {self._jobs[int(request.body.name)].id}: {error}")

    def _deliver(self, member: _Member, outgoing: Outgoing) -> None:
        if outgoing.receiver.kind is Kind.SITE:
            peer, operation = (
                self._by_name[outgoing.receiver.name],
                ASK if outgoing.channel == ASK.name else TELL,
            )
            peer.inbox.append(Request(member.caller, operation, outgoing.message))
            self._ready[peer] = None
            return
        host = member.hosts[outgoing.receiver.name]
        if report := host.obey(outgoing.message, self._now_ms):
            member.inbox.append(report)
        for start in outgoing.message.start:
            if start.grants[0].host == host.name:
                self._start(member, host, start)

    def _start(self, member: _Member, host: SimulatedHost, start: Start) -> None:
        ticket = int(start.name)
        self._started_ms[ticket] = self._now_ms
        run_ms = self._jobs[ticket].run_ms
        if start.time_limit_s is not None and run_ms >= 1000 * start.time_limit_s:
            self._foresee(self._now_ms + run_ms, _Phase.AT_LIMIT, member, start.attempt, host)
            self._foresee(self._now_ms + run_ms, _Phase.END, member)
        else:
            self._foresee(self._now_ms + run_ms, _Phase.END, member, start.attempt, host)
        if not len(self._started_ms) % JOBS_PER_PROGRESS:
            self._on_progress(JOBS_PER_PROGRESS)

    def _result(self, member: _Member) -> SiteResult:
        name, refusals = member.workload.name, member.refusals
        for job in member.core.state.ledger.jobs.values():  # taken in the hope that a peer could hold it
            if reason := member.core.planner.never_fits(job.spec.needs, job.owner, self._now_ms, job.groups):
                refusals.append(f"job {self._jobs[int(job.spec.name)].id}: {reason}")
        runs = [
            Run(self._jobs[each], self._started_ms[each])
            for each in member.tickets
            if each in self._started_ms
        ]
        if stuck := len(member.tickets) - len(runs) - len(refusals):
            raise BrokerError(
                f"{stuck:,} jobs of {name} never started, though its hosts fell idle.", Code.FAILED
            )
        if not runs:
            raise BrokerError(f"{name} refused every job. The first was {refusals[0]}", Code.REFUSED)
        return SiteResult(name, runs, refusals)


@lru_cache(maxsize=4096)
def _caller(user: str, group: str | None) -> Caller:
    return Caller(Principal(Kind.USER, user), groups=(group,) if group else ())


def _submission(job: RecordedJob, ticket: int, sites: tuple[str, ...]) -> Request:
    offer = Offer(command=_COMMAND, name=str(ticket), time=job.time_limit_s, sites=sites, notify=False)
    if job.hosts == 1:
        offer.cpus, offer.memory, offer.gpus = job.cpus, job.memory_mb, job.gpus or None
    else:
        cores, uneven = divmod(job.cpus, job.hosts)
        offer.resources = (f"/core={job.cpus}" if uneven else f"/host={job.hosts}/core={cores}",)
        offer.memory_per_cpu = (job.memory_mb or 0) // job.cpus or None
        offer.gpus = job.gpus // job.hosts
    return Request(_caller(job.user, job.group), OFFER, offer)
