"""The planner as the rest of the broker sees it."""

from broker_daemon.model.needs import CPUS, Grant, Needs, Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.timeline import SOMEDAY
from broker_daemon.planner.explaining.explainer import Explainer
from broker_daemon.planner.explaining.refusals import check_limits, never_fits
from broker_daemon.planner.jobs import Booking, Pass, PlannedStart, Waiting
from broker_daemon.planner.matcher import Matcher
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.placement.earliest import earliest
from broker_daemon.planner.placement.fitting import place_now
from broker_daemon.planner.placement.holds import Hold, Holds
from broker_daemon.planner.placement.shapes import Placement, Shape, with_slots
from broker_daemon.planner.queueing.lanes import lane_key
from broker_daemon.planner.queueing.pacing import Pacing
from broker_daemon.planner.queueing.passes import PassRunner
from broker_daemon.planner.queueing.plans import Plans
from broker_daemon.planner.queueing.queue import Queue
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.planner.steps import within_budget
from broker_daemon.protocol.why import Explanation

DEFAULT_BUDGET = 8000  # units of work, each about a microsecond
_MOST_SHAPES = 20_000

Promise = Hold
ShapeKey = tuple[Needs, str, tuple[str, ...]]


class Planner:
    def __init__(self, settings: PlannerSettings, order: QueueOrder, matcher: Matcher) -> None:
        self._order = order
        self._cluster = cluster = Cluster(settings, matcher)
        self._holds = Holds(cluster)
        self._queue = Queue(cluster, order)
        plans = Plans(cluster, self._holds, self._queue.jobs)
        self._pacing = Pacing(PassRunner(cluster, self._queue, order, plans, self._start))
        self._shapes: dict[ShapeKey, Shape] = {}
        self._hold_of: dict[Booking, Hold] = {}
        self._started: list[Booking] = []
        self._slots = {pool.slot for pool in cluster.limits.pools if pool.settings.slots_per_host is not None}
        self._is_resized = False

    def set_host(self, number: int, name: str, capacity: Resources, is_open: bool) -> None:
        """Add or change a host. A closed one is down or drained. Capacity may fall below what is in use."""
        self._is_resized |= self._cluster.set_host(number, name, capacity, is_open)

    def remove_host(self, number: int) -> None:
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
            self._pacing.has_news = True

    def dequeue(self, job_id: int) -> None:
        if job := self._queue.jobs.get(job_id):
            self._queue.remove(job, self._queue.lanes[lane_key(job)])
            self._order.queued(job, -job.count)
            self._pacing.has_news = True

    def plan(self, now_ms: int, budget: int = DEFAULT_BUDGET) -> Pass:
        """Start what can start. Nearly free when nothing has changed."""
        self._advance(now_ms, budget)
        self._pacing.carry_on()
        started, self._started = self._started, []
        return Pass(started, not self._pacing.is_settled, self._pacing.wake_ms)

    def explain(self, job: Waiting, now_ms: int, is_own: bool = True) -> Explanation:
        """Why a job waits, or for one that is not queued, what would become of it."""
        self._advance(now_ms)
        shape = self._shape(job.needs, job.owner, job.groups)
        with self._pacing.trials(job) as trials:
            explanation = Explainer(self._cluster, trials, job, shape).explain(is_own, self._reserved)
        self._pacing.has_news |= explanation.starts_now and job.job_id in self._queue.jobs
        return explanation

    def planned_starts(self, now_ms: int) -> list[PlannedStart]:
        """In queue order. Those behind running jobs that have no time limit are left out."""
        self._advance(now_ms)
        with self._pacing.trials(None) as trials, trials.run(None) as trial:
            plans = [(plan.job_id, plan.placement) for plan in trial.book_plans()]
        return [
            PlannedStart(job_id, at.start_ms, at.alternative.needs.time_limit_s, self._grants(at))
            for job_id, at in plans
            if at.start_ms < SOMEDAY
        ]

    def promise(self, job: Waiting, now_ms: int) -> Promise | None:
        """Keep room for one task of a job that is not queued, if it fits now and delays no planned start."""
        cluster, shape = self._cluster, self._shape(job.needs, job.owner, job.groups)
        self._advance(now_ms)
        if place_now(cluster, shape) is None:
            return None
        with self._pacing.waiting_jobs_booked():
            is_certain = cluster.work_left >= 0  # else a planned start may be missing
            placement = place_now(cluster, shape) if is_certain else None
        if placement is None:
            return None
        cluster.openings += not self._pacing.is_settled  # the starts that it respects were only rehearsed
        return self._holds.hold(shape, placement.parts, now_ms, placement.alternative.needs.time_limit_s)

    def withdraw(self, promise: Promise) -> None:
        self._holds.release(promise)
        self._cluster.openings += 1

    def estimated_start_ms(self, job: Waiting, now_ms: int) -> int | None:
        """The earliest fit around running jobs and planned starts, leaving out the rest of the queue."""
        cluster, shape = self._cluster, self._shape(job.needs, job.owner, job.groups)
        self._advance(now_ms)
        with self._pacing.waiting_jobs_booked():
            cluster.grant(DEFAULT_BUDGET)
            placement = place_now(cluster, shape) or within_budget(earliest(cluster, shape, now_ms + 1))
        return placement.start_ms if placement and placement.start_ms < SOMEDAY else None

    def fewest_cores(self, needs: Needs, owner: str, groups: tuple[str, ...]) -> int:
        return self._shape(needs, owner, groups).fewest_cores

    def open_cores(self) -> int:
        return self._cluster.hosts.open_cores

    def free_cores(self) -> int:
        """Of the open hosts."""
        return self._cluster.hosts.free_cores

    def used_on(self, hosts: int) -> Resources:
        """The sum over a set of host numbers."""
        return self._without_slots(self._cluster.hosts.used_on(hosts))

    def busy_hosts(self) -> int:
        return self._cluster.hosts.busy

    def hosts_with_free_cores(self) -> int:
        return self._cluster.hosts.free(CPUS).at_least(1)

    def queued_cores(self) -> int:
        return self._queue.cores

    def resume(self, booking: Booking) -> None:
        """Book a task that is already running, as after a restart. Its hosts must have been set first."""
        shape = self._shape(booking.needs, booking.owner, booking.groups)
        parts = [
            (host, with_slots(amounts, shape.pools, booking.needs.exclusive))
            for host, amounts in self._cluster.hosts.parts_of(booking.grants)
        ]
        self._hold_of[booking] = self._holds.hold(shape, parts, booking.start_ms, booking.time_limit_s)
        self._cluster.openings += 1
        self._tell_size(booking.start_ms)
        self._order.started(booking, booking.start_ms)

    def release(self, booking: Booking, now_ms: int) -> None:
        self._holds.release(self._hold_of.pop(booking))
        self._cluster.openings += 1
        self._order.ended(booking, now_ms)

    def set_limit(self, booking: Booking, time_limit_s: int | None) -> None:
        booking.time_limit_s = time_limit_s
        self._holds.set_limit(self._hold_of[booking], booking.start_ms, time_limit_s)
        self._cluster.openings += 1

    def _reserved(self, shape: Shape) -> str | None:
        """This planner has no reservations; `ReservingPlanner` has."""
        return None

    def _advance(self, now_ms: int, budget: int = DEFAULT_BUDGET) -> None:
        self._cluster.advance(now_ms)
        self._cluster.grant(budget)
        self._holds.extend_overruns()
        self._tell_size(now_ms)

    def _tell_size(self, now_ms: int) -> None:
        if self._is_resized:
            self._is_resized = False
            self._order.resized(
                self._without_slots(self._cluster.hosts.totals_of(self._cluster.hosts.open)), now_ms
            )

    def _start(self, job: Waiting, shape: Shape, placement: Placement) -> None:
        now_ms, limit_s = placement.start_ms, placement.alternative.needs.time_limit_s
        grants = self._grants(placement)
        booking = Booking(
            job.job_id, job.owner, job.groups, job.needs, grants, now_ms, limit_s, placement.weight
        )
        self._hold_of[booking] = self._holds.hold(shape, placement.parts, now_ms, limit_s)
        self._started.append(booking)
        self._order.queued(job, -1)
        self._order.started(booking, now_ms)

    def _grants(self, placement: Placement) -> tuple[Grant, ...]:
        if not self._slots:
            return tuple([Grant(host.name, amounts) for host, amounts in placement.parts])
        return tuple(Grant(host.name, self._without_slots(amounts)) for host, amounts in placement.parts)

    def _without_slots(self, amounts: Resources) -> Resources:
        return {resource: amount for resource, amount in amounts.items() if resource not in self._slots}

    def _shape(self, needs: Needs, owner: str, groups: tuple[str, ...]) -> Shape:
        shape = self._shapes.get((needs, owner, groups))
        if shape is None:
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes.clear()
            shape = self._shapes[needs, owner, groups] = Shape(self._cluster, needs, owner, groups)
        return shape
