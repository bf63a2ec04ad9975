"""One count of every host and job. It is costly on a large site, so all who watch share it.

It is taken in slices, between which the site goes on. So it is not of one instant, and a host that it
lists may have been forgotten since.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from broker_daemon.core.roster import Host
from broker_daemon.core.site import Site
from broker_daemon.model.jobs import State
from broker_daemon.model.needs import CPUS
from broker_daemon.model.reservations import ReservationState
from broker_daemon.protocol.overview import LongestWait, Overview
from broker_daemon.protocol.peers import PeerState
from broker_daemon.protocol.site import HostState

USERS_LISTED = 12
HOSTS_LISTED = 5
HOSTS_AT_ONCE = 500
_JOBS_AT_ONCE = 10_000
_UNAVAILABLE = (HostState.DOWN, HostState.DRAINING, HostState.DRAINED)
_CLOSED = (PeerState.UNREACHABLE, PeerState.REFUSING)
_NUMBER = re.compile(r"[0-9]+")

T = TypeVar("T")
Sliced = Generator[None, None, T]  # work that yields every few milliseconds, and at last returns its result


def slices(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[first : first + size] for first in range(0, len(items), size))


class CountedHost(NamedTuple):
    order: str
    name: str
    number: int
    state: HostState
    cpus: int
    cpus_used: int


@lru_cache(maxsize=2**17)
def natural_order(name: str) -> str:
    """A key that puts n2 before n10."""
    return _NUMBER.sub(lambda digits: digits[0].zfill(12), name)


def take_census(site: Site) -> Sliced["Census"]:
    census = Census(site)
    yield from census.count_hosts()
    yield from census.find_longest_wait()
    return census


class Census:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.hosts: list[CountedHost] = []  # in natural order
        self.host_states = Counter(site.hosts.count_by_state())
        self.total, self.used = site.hosts.capacity(), site.hosts.used()  # of the hosts that are up
        self.free_cpus = site.planner.free_cores()  # of the hosts that take jobs
        self.unheard: set[int] = set()  # attempts on hosts that are out of contact
        self.longest_wait: LongestWait | None = None
        self._by_owner = site.state.ledger.tasks_by_owner()
        self.tasks: Counter[State] = Counter()
        for tasks in self._by_owner.values():
            self.tasks.update(tasks)
        self.reservations = Counter(
            each.state(site.state.now_ms) for each in site.planner.registry.live.values()
        )
        self.delegation = site.delegation.reporting.peers()

    def overview(self, you: str, now_ms: int) -> Overview:
        busiest = sorted(self._by_owner.items(), key=lambda each: (-each[1].total(), each[0]))
        known = self.site.roster.hosts
        unavailable = [
            known[host.name]
            for state in _UNAVAILABLE
            if self.host_states[state]
            for host in self.hosts
            if host.state is state and host.name in known
        ]
        return Overview(
            site=self.site.state.settings.name,
            you=you,
            now_ms=now_ms,
            hosts=dict(self.host_states),
            total=self.total,
            used=self.used,
            tasks=dict(self.tasks),
            users={owner: dict(tasks) for owner, tasks in busiest[:USERS_LISTED]},
            unavailable=[self.site.hosts.describe(host, ()) for host in unavailable[:HOSTS_LISTED]],
            out_of_contact=len(self.unheard),
            longest_wait=self.longest_wait,
            degraded_reservations=self.reservations[ReservationState.DEGRADED],
            closed_peers=[peer for peer in self.delegation.peers if peer.state in _CLOSED],
        )

    def count_hosts(self) -> Sliced[None]:
        for some in slices(list(self.site.roster.hosts.values()), HOSTS_AT_ONCE):
            for host in some:
                if host.record.capacity:
                    self._count(host)
            yield
        self.hosts.sort(key=lambda host: host.order)

    def find_longest_wait(self) -> Sliced[None]:
        """Of the jobs that have never started, and that wait for no other job and no reservation."""
        jobs = list(self.site.state.ledger.jobs.values()) if self.tasks[State.PENDING] else []
        for some in slices(jobs, _JOBS_AT_ONCE):
            yield
            for job in some:
                is_queued = job.started_ms is None and job.state is State.PENDING
                if is_queued and not job.awaited and job.spec.needs.reservation is None:
                    self.longest_wait = LongestWait(str(job.id), job.spec.name, job.owner, job.submitted_ms)
                    return

    def _count(self, host: Host) -> None:
        state, capacity = self.site.hosts.state_of(host), host.record.capacity
        in_use = {} if state is HostState.IDLE else self.site.planner.used(host.number)
        cpus, cpus_used = capacity.get(CPUS, 0), in_use.get(CPUS, 0)
        self.hosts.append(
            CountedHost(natural_order(host.name), host.name, host.number, state, cpus, cpus_used)
        )
        if not host.in_contact:
            self.unheard.update(host.tasks)
