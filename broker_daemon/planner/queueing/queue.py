"""The waiting jobs, in lanes of like jobs, and the order in which the lanes get their turns."""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from broker_daemon.model.needs import Needs
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.competition import Competition
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.placement.shapes import Shape
from broker_daemon.planner.steps import Steps

FEW_LANES = 64  # so many are sorted anew for every pass
_LANES_SORTED_PER_MS = 10  # more are sorted so seldom that it takes about 1% of the time
RUN_LENGTH = 2000  # lanes sorted without a pause

_job_id = attrgetter("job_id")
LaneKey = tuple[Needs, str, tuple[str, ...], int, bool]
Entry = tuple[int, float, int, "Lane"]  # sorts by an admin's priority, the order's key, the job id
Key = Callable[[Waiting, int], float]


class Lane:
    """Jobs of one user that are alike to the planner. They start in the order of their ids."""

    __slots__ = (
        *("_first", "_jobs", "competition", "entry", "failed_at", "free_cores_needed"),
        *("head", "key", "least", "owner", "priority", "shape", "tier"),
    )

    def __init__(self, key: LaneKey, shape: Shape, job: Waiting) -> None:
        self.key = key
        self.shape = shape
        self.owner = job.owner
        self.tier = -job.priority if job.by_admin else 0
        self.priority = 0 if job.by_admin else job.priority  # among the owner's lanes
        self.head: Waiting | None = job
        self._jobs = [job]
        self._first = 0  # taking jobs off the front of a long list one at a time would be slow
        self.entry: Entry | None = None
        self.failed_at = -1  # the cluster's count of openings when the lane last did not fit
        # What some host must have free, once that is worked out, and the cores among it.
        self.least: tuple[tuple[str, int], ...] | None = None
        self.free_cores_needed = 0
        self.competition: Competition | None = None

    def __lt__(self, other: "Lane") -> bool:
        """A job that moves to another lane has an entry in both for a moment. Their order does not matter."""
        return False

    def __iter__(self) -> Iterator[Waiting]:
        return (self._jobs[index] for index in range(self._first, len(self._jobs)))

    def add(self, job: Waiting) -> None:
        if self.head and job.job_id < self._jobs[-1].job_id:
            insort(self._jobs, job, self._first, key=_job_id)
        else:
            self._jobs.append(job)
        self.head = self._jobs[self._first]

    def remove(self, job: Waiting) -> None:
        if job is not self.head:
            del self._jobs[self._first + self.jobs_before(job.job_id)]
            return
        self._first += 1
        if 2 * self._first >= len(self._jobs):
            del self._jobs[: self._first]
            self._first = 0
        self.head = self._jobs[self._first] if self._jobs else None

    def jobs_before(self, job_id: int) -> int:
        return bisect_left(self._jobs, job_id, self._first, key=_job_id) - self._first

    def job_of_task(self, position: int) -> Waiting | None:
        for job in self:
            position -= job.count
            if position < 0:
                return job
        return None


def lane_key(job: Waiting) -> LaneKey:
    return job.needs, job.owner, job.groups, job.priority, job.by_admin and job.priority != 0


class Queue:
    """Changes only mark a lane. `rank` alone touches `ranked`, so a pass can pause while walking it."""

    def __init__(self, cluster: Cluster, order: QueueOrder) -> None:
        self._cluster = cluster
        self._order = order
        self.jobs: dict[int, Waiting] = {}
        self.lanes: dict[LaneKey, Lane] = {}
        self.ranked: list[Entry] = []
        self.changed: dict[Lane, None] = {}  # since they were ranked
        self.with_priorities: Counter[str] = Counter()  # lanes that have one, by owner
        self.cores = 0  # that all the waiting tasks ask for
        self._ranked_ms = 0
        self._version = -1

    def add(self, job: Waiting, shape: Shape) -> None:
        self.jobs[job.job_id] = job
        self.cores += job.count * job.cores
        key = lane_key(job)
        if lane := self.lanes.get(key):
            lane.add(job)
        else:
            lane = self.lanes[key] = Lane(key, shape, job)
            if lane.priority:
                self.with_priorities[lane.owner] += 1
        if lane.head is job:
            self.changed[lane] = None

    def remove(self, job: Waiting, lane: Lane) -> None:
        del self.jobs[job.job_id]
        self.cores -= job.count * job.cores
        if lane.head is job:
            self.changed[lane] = None
        lane.remove(job)
        if lane.head is None:
            del self.lanes[lane.key]
            if lane.entry is None:
                del self.changed[lane]
            if lane.priority:
                self.with_priorities[lane.owner] -= 1
                if not self.with_priorities[lane.owner]:
                    del self.with_priorities[lane.owner]

    def take(self, lane: Lane, job: Waiting) -> None:
        """One task of the job starts."""
        job.count -= 1
        self.cores -= job.cores
        if not job.count:
            self.remove(job, lane)

    def rank(self) -> Steps[None]:
        cluster, key = self._cluster, self._order.key
        if self._version != cluster.version:
            self._version = cluster.version
            for lane in self.lanes.values():
                lane.least, lane.free_cores_needed, lane.competition = None, 0, None
        changed, self.changed = self.changed, {}
        if self._is_stale() or len(changed) > max(len(self.lanes) // 8, 4):
            self._ranked_ms = cluster.now_ms
            for lane in changed:
                lane.entry = lane.entry if lane.head else None  # or only a full collection would free it
            self.ranked = yield from sorted_entries(cluster, list(self.lanes.values()), key, remember=True)
            return
        for lane in changed:
            if lane.entry:
                index = bisect_left(self.ranked, lane.entry)
                while self.ranked[index] is not lane.entry:
                    index += 1
                del self.ranked[index]
            lane.entry = entry_of(lane, lane.head, key, cluster.now_ms) if lane.head else None
            if lane.entry:
                insort(self.ranked, lane.entry)
            cluster.work_left -= 5 + len(self.ranked) // 2000
            if cluster.work_left < 0:
                yield

    def competitions(self) -> Steps[set[Competition]]:
        """Of the ranked lanes."""
        cluster = self._cluster
        for lane in [lane for _, _, _, lane in self.ranked if lane.competition is None]:
            lane.competition = lane.shape.competition(cluster)
            cluster.work_left -= 5
            if cluster.work_left < 0:
                yield
        cluster.work_left -= len(self.ranked) // 10
        return {lane.competition for _, _, _, lane in self.ranked if lane.head and lane.competition}

    def rank_at_once(self) -> None:
        for _ in self.rank():
            pass

    def _is_stale(self) -> bool:
        if self._order.is_steady:
            return False
        age_ms = abs(self._cluster.now_ms - self._ranked_ms)
        return len(self.lanes) <= FEW_LANES or age_ms * _LANES_SORTED_PER_MS >= len(self.lanes)


def entry_of(lane: Lane, job: Waiting, key: Key, now_ms: int) -> Entry:
    return lane.tier, key(job, now_ms), job.job_id, lane


def sorted_entries(
    cluster: Cluster, lanes: list[Lane], key: Key, remember: bool = False
) -> Steps[list[Entry]]:
    runs, now_ms = [], cluster.now_ms
    for first in range(0, len(lanes), RUN_LENGTH):
        if first and cluster.work_left < 0:
            yield
        run = [
            (lane.tier, key(job, now_ms), job.job_id, lane)
            for lane in lanes[first : first + RUN_LENGTH]
            if (job := lane.head)
        ]
        if remember:
            for entry in run:
                entry[3].entry = entry
        run.sort()
        runs.append(run)
        cluster.work_left -= 3 * len(run)
    if len(runs) == 1:
        return runs[0]
    merged, entries = heapq.merge(*runs), []
    while run := list(islice(merged, RUN_LENGTH)):
        entries += run
        cluster.work_left -= 3 * len(run)
        if cluster.work_left < 0:
            yield
    return entries


def jobs_in_order(queue: Queue, key: Key, now_ms: int) -> Iterator[tuple[Waiting, Lane]]:
    """The jobs as they would get their turns, going by the last ranking."""
    turns, remaining = Turns(queue, queue.ranked), dict[Lane, Iterator[Waiting]]()
    following: dict[Lane, Waiting | None] = {}
    while lane := turns.take():
        jobs = remaining.setdefault(lane, iter(lane))
        if job := following.get(lane) or next(jobs, None):
            yield job, lane
            following[lane] = after = next(jobs, None)
            if after:
                turns.put_back(entry_of(lane, after, key, now_ms))


class Turns:
    """Hands out lanes in order. A lane has one turn, unless it is put back for its next job.

    A lane waits until its owner's lanes of higher priority have had theirs. So a priority
    can only move a user's own jobs back, and never gains anything against other users.
    """

    def __init__(self, queue: Queue, entries: list[Entry]) -> None:
        self._entries = entries
        self._next = 0
        self._put_back: list[Entry] = []  # a heap
        self._current: Lane | None = None
        self._unserved: Counter[tuple[str, int]] | None = None  # lanes, by owner and priority
        if queue.with_priorities:
            self._track(lane for _, _, _, lane in entries if lane.owner in queue.with_priorities)

    def take(self) -> Lane | None:
        if self._unserved is None:
            entry = self._pop()
            return entry[3] if entry else None
        if self._current:
            self._served(self._current)
        while entry := self._pop():
            lane = entry[3]
            if lane.tier or lane.owner not in self._priorities:
                self._current = None
                return lane
            if lane.priority == self._priorities[lane.owner][-1]:
                self._current = lane
                return lane
            self._deferred.setdefault((lane.owner, lane.priority), []).append(entry)
        self._current = None
        return None

    def put_back(self, entry: Entry) -> None:
        self._current = None
        heapq.heappush(self._put_back, entry)

    def _pop(self) -> Entry | None:
        entries, put_back = self._entries, self._put_back
        if self._next < len(entries) and not (put_back and put_back[0] < entries[self._next]):
            self._next += 1
            return entries[self._next - 1]
        return heapq.heappop(put_back) if put_back else None

    def _track(self, lanes: Iterable[Lane]) -> None:
        self._unserved = Counter((lane.owner, lane.priority) for lane in lanes if not lane.tier)
        self._deferred: dict[tuple[str, int], list[Entry]] = {}
        self._priorities: dict[str, list[int]] = {}  # that have unserved lanes, rising
        for owner, priority in sorted(self._unserved):
            self._priorities.setdefault(owner, []).append(priority)

    def _served(self, lane: Lane) -> None:
        assert self._unserved is not None
        self._unserved[lane.owner, lane.priority] -= 1
        if not self._unserved[lane.owner, lane.priority]:
            priorities = self._priorities[lane.owner]
            priorities.pop()
            for entry in self._deferred.pop((lane.owner, priorities[-1]), ()) if priorities else ():
                heapq.heappush(self._put_back, entry)
