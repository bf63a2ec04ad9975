"""At the origin: the waiting jobs that may leave.

Like jobs of one user form a lane and are offered together, so a burst costs one offer, not one each.
"""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.descriptions import wants_of
from broker_daemon.core.scheduling import Scheduler
from broker_daemon.core.site_view import PolicyView
from broker_daemon.model.jobs import Job
from broker_daemon.model.needs import Needs
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.jobs import Wants

LANES_AT_ONCE = 200

LaneKey = tuple[Needs, str, tuple[str, ...], tuple[str, ...]]  # with owner, groups and sites


class Declined(NamedTuple):
    reason: str
    never_fits: bool = False
    is_lasting: bool = False  # room would not help, so only the next heartbeat asks again


@dataclass(slots=True, eq=False)
class Lane:
    key: LaneKey
    candidate: Candidate
    wants: Wants
    cores: int
    links: list[Link]  # that its owner allows
    jobs: dict[int, None] = field(default_factory=dict)  # ordered sets, as are the next two
    fresh: dict[int, None] = field(default_factory=dict)  # in their first round of the peers
    withheld: dict[int, None] = field(default_factory=dict)  # from the planner, as a peer may be preferred
    to_ask: deque[Link] = field(default_factory=deque)
    session: int | None = None
    declined: dict[str, Declined] = field(default_factory=dict)
    kept_by: str | None = None


class Lanes:
    def __init__(self, scheduler: Scheduler, view: PolicyView, links: Links) -> None:
        self._scheduler = scheduler
        self._view = view
        self._links = links
        self._lanes: dict[LaneKey, Lane] = {}  # oldest first
        self._widths: Counter[int] = Counter()
        self._swept = 0
        self.of_job: dict[int, Lane] = {}

    def place(self, job: Job) -> Lane | None:
        """Bring the lanes up to date with a job that changed. Returns its lane if it has just joined it."""
        sites, lane = self._links.sites_of(job), self.of_job.get(job.id)
        waiting = self._scheduler.waiting(job) if sites else None
        key = (waiting.needs, job.owner, job.groups, sites) if waiting else None
        if lane and lane.key == key:
            return None
        if lane:
            self._leave(lane, job.id)
        if key is None:
            return None
        lane = self.of_job[job.id] = self._lanes.get(key) or self._open(key)
        lane.jobs[job.id] = None
        return lane

    def oldest(self) -> Iterable[Lane]:
        return islice(self._lanes.values(), LANES_AT_ONCE)

    def sweep(self) -> list[Lane]:
        """Each call goes on where the last one stopped, so that every lane has its turn."""
        first = self._swept if self._swept < len(self._lanes) else 0
        self._swept = first + LANES_AT_ONCE
        return list(islice(self._lanes.values(), first, self._swept))

    def _open(self, key: LaneKey) -> Lane:
        needs, owner, groups, sites = key
        candidate = Candidate(owner, groups, needs, 1, sites)
        cores = self._view.cores(candidate)
        lane = self._lanes[key] = Lane(key, candidate, wants_of(needs), cores, self._links.allowed(sites))
        self._count(lane, 1)
        return lane

    def _leave(self, lane: Lane, job_id: int) -> None:
        del self.of_job[job_id], lane.jobs[job_id]
        lane.fresh.pop(job_id, None)
        lane.withheld.pop(job_id, None)
        if not lane.jobs:
            del self._lanes[lane.key]
            self._count(lane, -1)

    def _count(self, lane: Lane, change: int) -> None:
        self._widths[lane.cores] += change
        if not self._widths[lane.cores]:
            del self._widths[lane.cores]
        self._links.wanted_cpus = min(self._widths, default=None)
