"""The waiting jobs, in lanes of like jobs, and the order in which the lanes get their turns."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable
from itertools import islice

from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.placement.shapes import Shape
from broker_daemon.planner.queueing.lanes import Entry, Lane, LaneIndex, LaneKey, lane_key
from broker_daemon.planner.steps import Steps

FEW_LANES = 64  # so many are sorted anew for every pass
_LANES_SORTED_PER_MS = 10  # more are sorted so seldom that it takes about 1% of the time
RUN_LENGTH = 2000  # lanes sorted without a pause

LaneCounts = dict[str, dict[int, int]]  # by owner and then by priority, but for lanes that an admin moved
Key = Callable[[Waiting, int], float]


class Queue:
    """Changes only mark a lane. `rank` alone touches `ranked`, so a pass can pause while walking it."""

    def __init__(self, cluster: Cluster, order: QueueOrder) -> None:
        self._cluster = cluster
        self._order = order
        self.jobs: dict[int, Waiting] = {}
        self.lanes: dict[LaneKey, Lane] = {}
        self.index = LaneIndex(cluster)
        self.ranked: list[Entry] = []
        self.changed: dict[Lane, None] = {}  # since they were ranked
        self._with_priority = 0  # lanes
        self._counts: LaneCounts | None = None  # of `ranked`, once they have been asked for
        self.cores = 0  # that all the waiting tasks ask for
        self._ranked_ms = 0
        self._version = -1

    def add(self, job: Waiting, shape: Shape) -> None:
        self.jobs[job.job_id] = job
        self.cores += job.count * job.cores
        if lane := self.lanes.get(key := lane_key(job)):
            lane.add(job)
        else:
            lane = self.lanes[key] = Lane(key, shape, job)
            self.index.due[lane] = None
            self._with_priority += bool(lane.priority)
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
            self.index.remove(lane)
            if lane.entry is None:
                del self.changed[lane]
            self._with_priority -= bool(lane.priority)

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
            self.index.outdate(self.lanes.values())
        changed, self.changed = self.changed, {}
        if self._is_stale() or len(changed) > max(len(self.lanes) // 8, 4):
            self._ranked_ms = cluster.now_ms
            for lane in changed:
                lane.entry = lane.entry if lane.head else None  # or only a full collection would free it
            self.ranked = yield from sorted_entries(cluster, list(self.lanes.values()), key, remember=True)
            self._counts = None
            return
        for lane in changed:
            if lane.entry:
                index = bisect_left(self.ranked, lane.entry)
                while self.ranked[index] is not lane.entry:
                    index += 1
                del self.ranked[index]
            if self._counts is not None:
                _count(self._counts, lane, bool(lane.head) - bool(lane.entry))
            lane.entry = entry_of(lane, lane.head, key, cluster.now_ms) if lane.head else None
            if lane.entry:
                insort(self.ranked, lane.entry)
            cluster.work_left -= 5 + len(self.ranked) // 2000
            if cluster.work_left < 0:
                yield

    def counts_of(self, entries: list[Entry]) -> LaneCounts | None:
        """None if no job has a priority."""
        if not self._with_priority:
            return None
        counts: LaneCounts = {}
        for _, _, _, lane in entries:
            _count(counts, lane, 1)
        self._cluster.work_left -= len(entries) // 3
        return counts

    def ranked_counts(self) -> LaneCounts | None:
        if self._counts is None or not self._with_priority:
            self._counts = self.counts_of(self.ranked)
        return self._counts

    def rank_at_once(self) -> None:
        for _ in self.rank():
            pass

    def _is_stale(self) -> bool:
        if self._order.is_steady:
            return False
        age_ms = abs(self._cluster.now_ms - self._ranked_ms)
        return len(self.lanes) <= FEW_LANES or age_ms * _LANES_SORTED_PER_MS >= len(self.lanes)


def _count(counts: LaneCounts, lane: Lane, change: int) -> None:
    if change and not lane.tier:
        by_priority = counts.setdefault(lane.owner, {})
        if count := by_priority.pop(lane.priority, 0) + change:
            by_priority[lane.priority] = count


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
