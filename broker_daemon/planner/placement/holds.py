"""Puts running jobs and promises on the timelines, and takes them off again."""

import heapq
from collections.abc import Iterable

from msgspec import Struct

from broker_daemon.model.needs import Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.hosts import Parts
from broker_daemon.planner.capacity.limits import Level, Scope
from broker_daemon.planner.capacity.timeline import NEVER, SOMEDAY
from broker_daemon.planner.placement.shapes import Placement, Shape

OVERRUN_GRACE_MS = 1000


class Hold(Struct, eq=False, gc=False):
    """What one running task takes, on every level."""

    on_hosts: Parts
    on_levels: Iterable[tuple[Level, Resources]]
    due_ms: int
    end_ms: int  # later than that once the task has overrun


class Holds:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._endless_starts = 0
        self._endless = 0  # that still run
        self._ending: dict[int, set[Hold]] = {}  # by the second after the end
        self._seconds: list[int] = []  # a heap of those, and of some that have gone

    def hold(self, shape: Shape, parts: Parts, start_ms: int, time_limit_s: int | None) -> Hold:
        end_ms = self._end_ms(start_ms, time_limit_s)
        hold = Hold(parts, self._on_levels(shape, parts) if shape.levels else (), end_ms, end_ms)
        self._count(hold, 1)
        return hold

    def release(self, hold: Hold) -> None:
        self._count(hold, -1)

    def reinstate(self, hold: Hold) -> None:
        """Undo a release."""
        self._count(hold, 1)

    def busy_until_ms(self) -> int:
        """A time by which every running task is due to have ended."""
        return NEVER if self._endless else max(self._ending, default=0) * 1000

    def set_limit(self, hold: Hold, start_ms: int, time_limit_s: int | None) -> None:
        hold.due_ms = self._end_ms(start_ms, time_limit_s)
        self._move_end(hold, hold.due_ms)

    def book(self, shape: Shape, placement: Placement, sign: int = 1) -> None:
        """Promise a placement, or with a sign of -1 take the promise back."""
        start_ms, end_ms = placement.start_ms, placement.end_ms
        for host, amounts in placement.parts:
            self._cluster.hosts.book(host, amounts, start_ms, end_ms, sign)
        if shape.levels:
            for level, amounts in self._on_levels(shape, placement.parts):
                level.book(amounts, start_ms, end_ms, sign)
        self._cluster.work_left -= 3 * len(placement.parts)

    def extend_overruns(self) -> None:
        """Assume that an overdue task lasts as long again as it is overdue, so that others can fill in."""
        cluster = self._cluster
        while self._seconds and self._seconds[0] * 1000 < cluster.now_ms and cluster.work_left > 0:
            overdue = self._ending.get(self._seconds[0])
            if not overdue:
                self._ending.pop(heapq.heappop(self._seconds), None)
                continue
            hold = overdue.pop()
            self._move_end(hold, cluster.now_ms + max(OVERRUN_GRACE_MS, cluster.now_ms - hold.due_ms))
            cluster.openings += 1
            cluster.work_left -= 8 * len(hold.on_hosts)

    def _end_ms(self, start_ms: int, time_limit_s: int | None) -> int:
        if time_limit_s is None:
            self._endless_starts += 1
            return SOMEDAY + self._endless_starts
        return start_ms + (time_limit_s + self._cluster.settings.kill_after_s) * 1000

    def _move_end(self, hold: Hold, end_ms: int) -> None:
        self._count(hold, -1)
        hold.end_ms = end_ms
        self._count(hold, 1)

    def _count(self, hold: Hold, sign: int) -> None:
        end_ms = hold.end_ms
        for host, amounts in hold.on_hosts:
            self._cluster.hosts.hold(host, amounts, end_ms, sign)
        for level, amounts in hold.on_levels:
            level.hold(amounts, end_ms, sign)
        if end_ms >= SOMEDAY:
            self._endless += sign
            return
        second = end_ms // 1000 + 1
        if sign < 0:
            self._ending[second].discard(hold)
            if not self._ending[second]:
                self._forget(second)
        elif second in self._ending:
            self._ending[second].add(hold)
        else:
            self._ending[second] = {hold}
            heapq.heappush(self._seconds, second)

    def _forget(self, second: int) -> None:
        """Or jobs that end long before their limits would each leave something behind."""
        del self._ending[second]
        if len(self._seconds) > 2 * len(self._ending) + 100:
            self._seconds = sorted(self._ending)

    def _on_levels(self, shape: Shape, parts: Parts) -> list[tuple[Level, Resources]]:
        totals = self._cluster.limits.totals(shape.needs, [amounts for _, amounts in parts])
        return [
            (level, level.share_of(totals)) for level in shape.levels if level.scope is not Scope.EACH_JOB
        ]
