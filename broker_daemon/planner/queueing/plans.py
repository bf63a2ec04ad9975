"""Planned starts: the promises that backfill must keep."""

from collections.abc import Container
from typing import NamedTuple

from broker_daemon.model.bitsets import set_of
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.competition import Competition, may_plan
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.placement.earliest import earliest
from broker_daemon.planner.placement.holds import Holds
from broker_daemon.planner.placement.lookahead import still_fits
from broker_daemon.planner.placement.shapes import Placement, Shape
from broker_daemon.planner.steps import Steps

_QUICK_SEARCH = 500  # units of work
_PAUSE_MS_PER_WORK = 0.1  # so that looking for a better start takes about 1% of the time


class Plan(NamedTuple):
    job_id: int
    shape: Shape
    placement: Placement
    hosts: int  # of the placement
    version: int  # of the cluster when it was found, as is the count of openings
    openings: int
    keep_until_ms: int  # it may no longer be the earliest, but searching again costs too much


class Plans:
    """They lie on the timelines only during a pass, and are remembered for the next."""

    def __init__(self, cluster: Cluster, holds: Holds, waiting: Container[int]) -> None:
        self._cluster = cluster
        self.holds = holds
        self._waiting = waiting
        self.booked: list[Plan] = []
        self.remembered: list[Plan] = []  # in order; a pass uses them up
        self._is_as_before = True  # whether this pass has so far booked just what the last one did

    def add(self, job: Waiting, shape: Shape) -> Steps[Plan | None]:
        plan = self._reusable(job, shape)
        if plan is None:
            self._is_as_before = False
            own = len(self.booked)
            self.protect_others(job, shape)
            try:
                plan = yield from self._search(job, shape)
            finally:
                self.lift(own)
        self.forget(job, shape)
        if plan:
            self.book(plan)
        return plan

    def might_upset(self, shape: Shape, placement: Placement) -> bool:
        """A quick test, for the plans that have yet to get their turn."""
        for plan in self.remembered:
            if shape.levels and plan.shape.levels:
                return True
            for host, _ in placement.parts:
                if plan.hosts & host.bit:
                    return True
        return False

    def protect_others(self, job: Waiting, shape: Shape) -> bool:
        """Book the plans that have yet to get their turn and that this job must not upset.

        Those are the plans of other competitions, and those that came after its own. The latter count
        for nothing if its own no longer holds, as when a job from behind has overtaken it.
        """
        position, before = self._position(job), len(self.booked)
        protected = [plan for plan in self.remembered if not self._may_overtake(job, shape, plan)]
        own = None
        if position is not None and position + 1 < len(self.remembered):
            mine, *behind = self.remembered[position:]
            if mine.shape is shape and self._is_valid(mine):
                own = mine
                protected = [plan for plan in self.remembered[:position] if plan in protected] + behind
                self.holds.book(shape, own.placement)
        for plan in protected:
            if self._is_valid(plan):
                self.book(plan)
        if own:
            self.holds.book(shape, own.placement, -1)
        return len(self.booked) > before

    def forget(self, job: Waiting, shape: Shape) -> None:
        """A task has had its turn. It has overtaken the earlier plans of its competition."""
        if (position := self._position(job)) is not None:
            earlier = self.remembered[:position]
            self.remembered[: position + 1] = [
                plan for plan in earlier if not self._may_overtake(job, shape, plan)
            ]

    def book(self, plan: Plan) -> None:
        self.holds.book(plan.shape, plan.placement)
        self.booked.append(plan)

    def lift(self, first: int = 0) -> list[Plan]:
        lifted = self.booked[first:]
        del self.booked[first:]
        for plan in lifted:
            self.holds.book(plan.shape, plan.placement, -1)
        return lifted

    def end_pass(self) -> None:
        if self.booked:
            plans, self.remembered = self.lift() + self.remembered, []
            competitions: list[Competition] = []
            planned_starts = self._cluster.settings.planned_starts
            for plan in plans:
                competition = plan.shape.competition(self._cluster)
                if may_plan(competition, competitions, planned_starts) and plan.job_id in self._waiting:
                    self.remembered.append(plan)
                    competitions.append(competition)
        self._is_as_before = True

    def _may_overtake(self, job: Waiting, shape: Shape, plan: Plan) -> bool:
        """Or a backlog would keep putting off a plan for which other hosts stand idle."""
        if plan.job_id == job.job_id or (job.by_admin and job.priority > 0):
            return True
        return shape.competition(self._cluster).covers(plan.shape.competition(self._cluster))

    def _position(self, job: Waiting) -> int | None:
        for position, plan in enumerate(self.remembered):
            if plan.job_id == job.job_id:
                return position
        return None

    def _is_valid(self, plan: Plan) -> bool:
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
        return plan if cluster.now_ms < plan.keep_until_ms and self._is_valid(plan) else None

    def _search(self, job: Waiting, shape: Shape) -> Steps[Plan | None]:
        cluster = self._cluster
        version, openings, work = cluster.version, cluster.openings, cluster.work_done
        placement = yield from earliest(cluster, shape, cluster.now_ms + 1)
        if placement is None:
            return None
        work = cluster.work_done - work
        pause_ms = int(work * _PAUSE_MS_PER_WORK) if work > _QUICK_SEARCH else 0
        hosts = set_of(host.number for host, _ in placement.parts)
        return Plan(job.job_id, shape, placement, hosts, version, openings, cluster.now_ms + pause_ms)
