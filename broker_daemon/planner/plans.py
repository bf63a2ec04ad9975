"""Planned starts: the promises that backfill must keep."""

from typing import NamedTuple

from broker_daemon.planner.cluster import Cluster
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.ledger import Ledger
from broker_daemon.planner.search import Steps, earliest, still_fits
from broker_daemon.planner.shapes import Placement, Shape

_QUICK_SEARCH = 500  # units of work
_PAUSE_MS_PER_WORK = 0.1  # so that looking for a better start takes about 1% of the time


class Plan(NamedTuple):
    job: Waiting
    shape: Shape
    placement: Placement
    version: int  # of the cluster when it was found, as is the count of openings
    openings: int
    keep_until_ms: int  # it may no longer be the earliest, but searching again costs too much


class Plans:
    """They lie on the timelines only during a pass, and are remembered for the next."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self.booked: list[Plan] = []
        self.latest: list[Plan] = []  # of the last pass that needed any
        self._is_as_before = True  # whether those booked so far are the first of the latest

    def add(self, job: Waiting, shape: Shape) -> Steps[Plan | None]:
        self._is_as_before |= not self.booked
        plan = self._remembered(job, shape)
        if plan is None:
            self._is_as_before = False
            plan = yield from self._search(job, shape)
        if plan:
            self.book(plan)
        return plan

    def book(self, plan: Plan) -> None:
        self._ledger.book(plan.shape, plan.placement)
        self.booked.append(plan)

    def lift(self) -> list[Plan]:
        lifted, self.booked = self.booked, []
        for plan in lifted:
            self._ledger.book(plan.shape, plan.placement, -1)
        return lifted

    def _remembered(self, job: Waiting, shape: Shape) -> Plan | None:
        cluster, position = self._cluster, len(self.booked)
        if position >= len(self.latest):
            return None
        plan = self.latest[position]
        if plan.shape is not shape or plan.version != cluster.version:
            return None
        if plan.placement.start_ms <= cluster.now_ms:
            return None
        is_earliest = self._is_as_before and plan.openings == cluster.openings
        if not is_earliest and not (
            cluster.now_ms < plan.keep_until_ms and still_fits(cluster, shape, plan.placement)
        ):
            return None
        return plan if plan.job is job else plan._replace(job=job)

    def _search(self, job: Waiting, shape: Shape) -> Steps[Plan | None]:
        cluster = self._cluster
        version, openings, work = cluster.version, cluster.openings, cluster.work_done
        placement = yield from earliest(cluster, shape, cluster.now_ms + 1)
        if placement is None:
            return None
        work = cluster.work_done - work
        pause_ms = int(work * _PAUSE_MS_PER_WORK) if work > _QUICK_SEARCH else 0
        return Plan(job, shape, placement, version, openings, cluster.now_ms + pause_ms)
