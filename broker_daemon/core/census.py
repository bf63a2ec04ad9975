"""One count of every host and job. It is costly on a large site, so all who watch share it."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from broker_daemon.core.site import Site
from broker_daemon.model.jobs import State
from broker_daemon.model.needs import CPUS
from broker_daemon.model.reservations import ReservationState
from broker_daemon.protocol.overview import LongestWait, Overview
from broker_daemon.protocol.peers import PeerState
from broker_daemon.protocol.site import HostState

USERS_LISTED = 12
HOSTS_LISTED = 5
_UNAVAILABLE = (HostState.DOWN, HostState.DRAINING, HostState.DRAINED)
_CLOSED = (PeerState.UNREACHABLE, PeerState.REFUSING)
_NUMBER = re.compile(r"[0-9]+")


class CountedHost(NamedTuple):
    name: str
    number: int
    state: HostState
    cpus: int
    cpus_used: int


@lru_cache(maxsize=2**17)
def natural_order(name: str) -> str:
    """A key that puts n2 before n10."""
    return _NUMBER.sub(lambda digits: digits[0].zfill(12), name)


class Census:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.hosts: list[CountedHost] = []  # in natural order
        self.total: dict[str, int] = {}  # of the hosts that are up
        self.used: dict[str, int] = {}
        self.out_of_contact = 0
        self._count_hosts()
        self.host_states = Counter(host.state for host in self.hosts)
        self._by_owner = site.state.ledger.tasks_by_owner()
        self.tasks: Counter[State] = Counter()
        for tasks in self._by_owner.values():
            self.tasks.update(tasks)
        self.longest_wait = self._longest_wait()
        self.reservations = Counter(each.state(site.state.now_ms) for each in site.planner.desk.live.values())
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
            out_of_contact=self.out_of_contact,
            longest_wait=self.longest_wait,
            degraded_reservations=self.reservations[ReservationState.DEGRADED],
            closed_peers=[peer for peer in self.delegation.peers if peer.state in _CLOSED],
        )

    def _count_hosts(self) -> None:
        site, total, used = self.site, self.total, self.used
        unheard: set[int] = set()
        for name in sorted(site.roster.hosts, key=natural_order):
            host = site.roster.hosts[name]
            if not (capacity := host.record.capacity):
                continue
            state = site.hosts.state_of(host)
            in_use = {} if state is HostState.IDLE else site.planner.used(host.number)
            self.hosts.append(
                CountedHost(name, host.number, state, capacity.get(CPUS, 0), in_use.get(CPUS, 0))
            )
            if state is not HostState.DOWN:
                for resource, amount in capacity.items():
                    total[resource] = total.get(resource, 0) + amount
                for resource, amount in in_use.items():
                    used[resource] = used.get(resource, 0) + amount
            elif not host.in_contact:
                unheard.update(host.tasks)
        self.out_of_contact = len(unheard)

    def _longest_wait(self) -> LongestWait | None:
        """Of the jobs that have never started, and that wait for no other job."""
        if self.tasks[State.PENDING]:
            for job in self.site.state.ledger.jobs.values():
                if job.started_ms is None and job.state is State.PENDING and not job.awaited:
                    return LongestWait(str(job.id), job.spec.name, job.owner, job.submitted_ms)
        return None
