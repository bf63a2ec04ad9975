"""The planner as the rest of the broker sees it."""

from collections.abc import Iterator
from contextlib import contextmanager

from broker_daemon.model.needs import Grant, Needs, Resources
from broker_daemon.planner.cluster import Cluster
from broker_daemon.planner.explaining import Explainer
from broker_daemon.planner.jobs import Booking, Pass, PlannedStart, Waiting
from broker_daemon.planner.ledger import OVERRUN_GRACE_MS, Hold, Ledger
from broker_daemon.planner.matcher import Matcher
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.passes import Scheduler
from broker_daemon.planner.plans import Plans
from broker_daemon.planner.queue import RUN_LENGTH, Queue, lane_key
from broker_daemon.planner.refusals import check_limits, never_fits
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.planner.shapes import Placement, Shape, with_slots
from broker_daemon.planner.steps import Steps
from broker_daemon.planner.timeline import SOMEDAY
from broker_daemon.planner.trials import Trials
from broker_daemon.protocol.why import Explanation

DEFAULT_BUDGET = 8000  # units of work, each about a microsecond
REORDER_MS = 5000  # the order can change with time alone, and bring a job that fits to the front
_MOST_SHAPES = 20_000

ShapeKey = tuple[Needs, str, tuple[str, ...]]


class Planner:
    def __init__(self, settings: PlannerSettings, order: QueueOrder, matcher: Matcher) -> None:
        self._order = order
        self._cluster = cluster = Cluster(settings, matcher)
        self._ledger = Ledger(cluster)
        self._queue = Queue(cluster, order)
        self._plans = Plans(cluster, self._ledger, self._queue.jobs)
        self._scheduler = Scheduler(cluster, self._queue, order, self._plans, self._start)
        self._shapes: dict[ShapeKey, Shape] = {}
        self._holds: dict[Booking, Hold] = {}
        self._started: list[Booking] = []
        self._slots = {pool.slot for pool in cluster.limits.pools if pool.settings.slots_per_host is not None}
        self._pass: Steps[None] | None = None  # one that has paused
        self._passed_at = -1  # the count of openings that the last pass saw
        self._passed_ms = 0
        self._has_news = False  # the queue has changed since the last pass began
        self._is_resized = False
        self._wake_ms: int | None = None

    def set_host(self, number: int, name: str, capacity: Resources, is_open: bool, now_ms: int) -> None:
        """Add or change a host. A closed one is down or drained. Capacity may fall below what is in use."""
        self._is_resized |= self._cluster.set_host(number, name, capacity, is_open)

    def remove_host(self, number: int, now_ms: int) -> None:
        self._cluster.remove_host(number)
        self._is_resized = True

    def used(self, number: int) -> Resources:
        host = self._cluster.hosts.by_number.get(number)
        diagrams = host.diagrams.items() if host else ()
        return self._without_slots({name: diagram.used for name, diagram in diagrams if diagram.used})

    def check(self, needs: Needs, owner: str, groups: tuple[str, ...]) -> None:
        """Raises unless the request is well formed, and within what its queue and the caps allow."""
        shape = self._shape(needs, owner, groups)
        if shape.pools or shape.levels:
            check_limits(self._cluster, shape, owner, groups)

    def longest_time_s(self, needs: Needs) -> int | None:
        """The longest time limit that the job's queue and parallel environment allow."""
        pools = self._cluster.limits.pools_of(needs)
        return min((pool.max_time_s for pool in pools if pool.max_time_s is not None), default=None)

    def never_fits(self, needs: Needs, owner: str, now_ms: int, groups: tuple[str, ...] = ()) -> str | None:
        """Why the known hosts, open or closed, could never hold the job."""
        self._cluster.advance(now_ms)
        return never_fits(self._cluster, self._shape(needs, owner, groups))

    def enqueue(self, job: Waiting) -> None:
        """Again with the same id, it replaces the job, which keeps its place. The planner keeps `job`."""
        shape = self._shape(job.needs, job.owner, job.groups)
        if job.job_id in self._queue.jobs:
            self.dequeue(job.job_id)
        if job.count > 0:
            job.cores = shape.fewest_cores
            self._queue.add(job, shape)
            self._order.queued(job, job.count)
            self._has_news = True

    def dequeue(self, job_id: int) -> None:
        if job := self._queue.jobs.get(job_id):
            self._queue.remove(job, self._queue.lanes[lane_key(job)])
            self._order.queued(job, -job.count)
            self._has_news = True

    def plan(self, now_ms: int, budget: int = DEFAULT_BUDGET) -> Pass:
        """Start what can start. Nearly free when nothing has changed."""
        cluster = self._cluster
        self._advance(now_ms, budget)
        self._ledger.extend_overruns()
        if self._wake_ms is not None and now_ms >= self._wake_ms:
            self._wake_ms = None
            cluster.openings += 1
        if abs(now_ms - self._passed_ms) >= REORDER_MS and self._queue.jobs and not self._order.is_steady:
            self._has_news, self._passed_ms = True, now_ms
        if self._pass is None and (self._has_news or self._passed_at != cluster.openings):
            self._pass, self._has_news, self._passed_ms = self._scheduler.run(), False, now_ms
        elif self._pass and self._passed_at != cluster.openings:
            self._has_news = True  # what the pass has already been through deserves another look
        if self._pass and next(self._pass, True):
            self._pass, self._wake_ms = None, self._next_wake_ms()
        self._passed_at = cluster.openings
        started, self._started = self._started, []
        return Pass(started, self._pass is not None or self._has_news, self._wake_ms)

    def explain(self, job: Waiting, now_ms: int, is_own: bool = True) -> Explanation:
        """Why a job waits, or for one that is not queued, what would become of it."""
        with self._pass_set_aside(now_ms):
            shape = self._shape(job.needs, job.owner, job.groups)
            explanation = Explainer(self._cluster, self._trials(job), job, shape).explain(is_own)
        self._has_news |= explanation.starts_now and job.job_id in self._queue.jobs
        return explanation

    def planned_starts(self, now_ms: int) -> list[PlannedStart]:
        """In queue order. Those behind running jobs that have no time limit are left out."""
        with self._pass_set_aside(now_ms), self._trials(None).run(None) as trial:
            plans = [(plan.job_id, plan.placement) for plan in trial.book_plans()]
        return [
            PlannedStart(job_id, at.start_ms, at.alternative.needs.time_limit_s, self._grants(at))
            for job_id, at in plans
            if at.start_ms < SOMEDAY
        ]

    def restore(
        self,
        job_id: int,
        owner: str,
        groups: tuple[str, ...],
        needs: Needs,
        grants: tuple[Grant, ...],
        start_ms: int,
        time_limit_s: int | None,
        weight: float,
    ) -> Booking:
        """Book a task that was running before a restart. Its hosts must have been set first."""
        shape, hosts = self._shape(needs, owner, groups), self._cluster.hosts.by_name
        parts = [
            (hosts[grant.host], with_slots(grant.resources, shape.pools, needs.exclusive))
            for grant in grants
            if grant.host in hosts
        ]
        booking = Booking(job_id, owner, groups, needs, grants, start_ms, time_limit_s, weight)
        self._holds[booking] = self._ledger.hold(shape, parts, start_ms, time_limit_s)
        self._cluster.openings += 1
        self._tell_size(start_ms)
        self._order.started(booking, start_ms)
        return booking

    def release(self, booking: Booking, now_ms: int) -> None:
        self._ledger.release(self._holds.pop(booking))
        self._cluster.openings += 1
        self._order.ended(booking, now_ms)

    def set_limit(self, booking: Booking, time_limit_s: int | None, now_ms: int) -> None:
        booking.time_limit_s = time_limit_s
        self._ledger.set_limit(self._holds[booking], booking.start_ms, time_limit_s)
        self._cluster.openings += 1

    def _trials(self, job: Waiting | None) -> Trials:
        if self._pass is None and len(self._queue.lanes) <= RUN_LENGTH:
            self._queue.rank_at_once()
        return Trials(self._scheduler, job)

    @contextmanager
    def _pass_set_aside(self, now_ms: int) -> Iterator[None]:
        """A pass that has paused has left its planned starts on the timelines."""
        self._advance(now_ms, DEFAULT_BUDGET)
        self._ledger.extend_overruns()
        lifted = self._plans.lift()
        try:
            yield
        finally:
            for plan in lifted:
                self._plans.book(plan)

    def _advance(self, now_ms: int, budget: int) -> None:
        self._cluster.advance(now_ms)
        self._cluster.grant(budget)
        if self._is_resized:
            self._tell_size(now_ms)

    def _tell_size(self, now_ms: int) -> None:
        if self._is_resized:
            self._is_resized = False
            self._order.resized(self._without_slots(self._cluster.hosts.open_totals()), now_ms)

    def _start(self, job: Waiting, shape: Shape, placement: Placement) -> None:
        now_ms, limit_s = placement.start_ms, placement.alternative.needs.time_limit_s
        grants = self._grants(placement)
        booking = Booking(
            job.job_id, job.owner, job.groups, job.needs, grants, now_ms, limit_s, placement.weight
        )
        self._holds[booking] = self._ledger.hold(shape, placement.parts, now_ms, limit_s)
        self._started.append(booking)
        self._order.queued(job, -1)
        self._order.started(booking, now_ms)

    def _grants(self, placement: Placement) -> tuple[Grant, ...]:
        if not self._slots:
            return tuple([Grant(host.name, amounts) for host, amounts in placement.parts])
        return tuple(Grant(host.name, self._without_slots(amounts)) for host, amounts in placement.parts)

    def _without_slots(self, amounts: Resources) -> Resources:
        return {resource: amount for resource, amount in amounts.items() if resource not in self._slots}

    def _next_wake_ms(self) -> int | None:
        """A planned start that comes without a release means an overrun, around which more may fit."""
        if not self._queue.jobs:
            return None
        now_ms, starts = self._cluster.now_ms, [plan.placement.start_ms for plan in self._plans.remembered]
        times = [start_ms + 2 * OVERRUN_GRACE_MS for start_ms in starts if now_ms < start_ms < SOMEDAY]
        if (stale_ms := self._cluster.matcher.stale_at_ms()) is not None:
            times.append(stale_ms)
        return min(times, default=None)

    def _shape(self, needs: Needs, owner: str, groups: tuple[str, ...]) -> Shape:
        shape = self._shapes.get((needs, owner, groups))
        if shape is None:
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes.clear()
            shape = self._shapes[needs, owner, groups] = Shape(self._cluster, needs, owner, groups)
        return shape
