"""Planned starts: the promises that backfill must keep."""

from collections.abc import Container
from typing import NamedTuple

from broker_daemon.planner.cluster import Cluster
from broker_daemon.planner.future import still_fits
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.ledger import Ledger
from broker_daemon.planner.search import earliest
from broker_daemon.planner.shapes import Placement, Shape
from broker_daemon.planner.steps import Steps

_QUICK_SEARCH = 500  # units of work
_PAUSE_MS_PER_WORK = 0.1  # so that looking for a better start takes about 1% of the time


class Plan(NamedTuple):
    job_id: int
    shape: Shape
    placement: Placement
    version: int  # of the cluster when it was found, as is the count of openings
    openings: int
    keep_until_ms: int  # it may no longer be the earliest, but searching again costs too much


class Plans:
    """They lie on the timelines only during a pass, and are remembered for the next."""

    def __init__(self, cluster: Cluster, ledger: Ledger, waiting: Container[int]) -> None:
        self._cluster = cluster
        self.ledger = ledger
        self._waiting = waiting
        self.booked: list[Plan] = []
        self.remembered: list[Plan] = []  # in order; a pass uses them up
        self._is_as_before = True  # whether this pass has so far booked just what the last one did

    def add(self, job: Waiting, shape: Shape) -> Steps[Plan | None]:
        plan = self._reusable(job, shape)
        if plan is None:
            self._is_as_before = False
            own = len(self.booked)
            self.protect_those_behind(job, shape)
            try:
                plan = yield from self._search(job, shape)
            finally:
                self.lift(own)
        self.forget(job)
        if plan:
            self.book(plan)
        return plan

    def protect_those_behind(self, job: Waiting, shape: Shape) -> bool:
        """Book the plans that came after this job's, so that it moves only to where it does not upset them.

        They count for nothing if its own no longer holds, as when a job from behind has overtaken it.
        """
        position = self._position(job)
        if position is None or position + 1 == len(self.remembered):
            return False
        own, *behind = self.remembered[position:]
        if own.shape is not shape or not self._holds(own):
            return False
        self.ledger.book(shape, own.placement)
        for plan in behind:
            if self._holds(plan):
                self.book(plan)
        self.ledger.book(shape, own.placement, -1)
        return True

    def forget(self, job: Waiting) -> None:
        """A task has had its turn. Those that were planned before it have been overtaken."""
        if (position := self._position(job)) is not None:
            del self.remembered[: position + 1]

    def book(self, plan: Plan) -> None:
        self.ledger.book(plan.shape, plan.placement)
        self.booked.append(plan)

    def lift(self, first: int = 0) -> list[Plan]:
        lifted = self.booked[first:]
        del self.booked[first:]
        for plan in lifted:
            self.ledger.book(plan.shape, plan.placement, -1)
        return lifted

    def end_pass(self) -> None:
        if self.booked:
            self.remembered = (self.lift() + self.remembered)[: self._cluster.settings.planned_starts]
        self._is_as_before = True

    def _position(self, job: Waiting) -> int | None:
        for position, plan in enumerate(self.remembered):
            if plan.job_id == job.job_id:
                return position
        return None

    def _holds(self, plan: Plan) -> bool:
        cluster = self._cluster
        is_current = plan.version == cluster.version and plan.placement.start_ms >= cluster.now_ms
        return is_current and plan.job_id in self._waiting and still_fits(cluster, plan.shape, plan.placement)

    def _reusable(self, job: Waiting, shape: Shape) -> Plan | None:
        cluster, position = self._cluster, self._position(job)
        if position is None:
            return None
        plan = self.remembered[position]
        if plan.shape is not shape or plan.placement.start_ms <= cluster.now_ms:
            return None
        if self._is_as_before and position == 0 and plan.openings == cluster.openings:
            return plan
        self._is_as_before = False
        return plan if cluster.now_ms < plan.keep_until_ms and self._holds(plan) else None

    def _search(self, job: Waiting, shape: Shape) -> Steps[Plan | None]:
        cluster = self._cluster
        version, openings, work = cluster.version, cluster.openings, cluster.work_done
        placement = yield from earliest(cluster, shape, cluster.now_ms + 1)
        if placement is None:
            return None
        work = cluster.work_done - work
        pause_ms = int(work * _PAUSE_MS_PER_WORK) if work > _QUICK_SEARCH else 0
        return Plan(job.job_id, shape, placement, version, openings, cluster.now_ms + pause_ms)
