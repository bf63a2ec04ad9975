"""One pass over the queue: start jobs in order, plan the first that cannot start, and backfill."""

from collections.abc import Callable, Collection

from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.competition import Competition, may_plan
from broker_daemon.planner.capacity.limits import Level, Scope
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.placement.earliest import earliest
from broker_daemon.planner.placement.fitting import can_run, level_in_the_way, place_now
from broker_daemon.planner.placement.floors import Floor
from broker_daemon.planner.placement.shapes import Placement, Shape
from broker_daemon.planner.queueing.lanes import Lane
from broker_daemon.planner.queueing.plans import Plans
from broker_daemon.planner.queueing.queue import FEW_LANES, Key, Queue, entry_of, sorted_entries
from broker_daemon.planner.queueing.turns import Turns
from broker_daemon.planner.steps import Steps

MANY_LANES = 256

Start = Callable[[Waiting, Shape, Placement], None]


def _any_key(job: Waiting, now_ms: int) -> float:
    """For a lane that has no other to be compared with."""
    return 0.0


class PassRunner:
    """A planned start is searched for only when a later job is about to start, and could delay it."""

    def __init__(self, cluster: Cluster, queue: Queue, order: QueueOrder, plans: Plans, start: Start) -> None:
        self.cluster = cluster
        self.queue = queue
        self.order = order
        self.plans = plans
        self._on_start = start
        self._most_free = 0  # cores on any one host; the pass ends when there are none
        self._fewest_free = 0
        self.is_partial = False  # the last pass did not know all the lanes, so another must follow
        self.blocked: list[tuple[Waiting, Shape]] = []  # the tasks that hold a planned start
        self._planned = 0  # how many of those have been searched for
        self._competitions: list[Competition] = []  # of the same tasks
        # Those that may have another planned start, once some may not.
        self._plannable: set[Competition] | None = None
        self._no_room: set[Floor] = set()  # only a release changes that, and another pass follows it
        # Caps that hold back a job, by resource. Later jobs under them wait too, or a wide one would starve.
        self.capped: dict[tuple[Level, str], Waiting] = {}

    def run(self, is_thorough: bool = False) -> Steps[None]:
        """A thorough pass finds who holds the planned starts even when no core is free."""
        cluster = self.cluster
        self._fewest_free, self.is_partial = int(is_thorough), False
        self._count_free()
        if not self._most_free and len(self.queue.changed) <= FEW_LANES:
            return
        yield from self.queue.rank()
        before = self.blocked, self.capped
        self.blocked, self._planned, self.capped, self._no_room = [], 0, {}, set()
        self._competitions, self._plannable = [], None
        try:
            if (yield from self._start_in_order()):
                if (self.blocked, self.capped) != before:
                    cluster.openings += 1
                yield from self._backfill()
        finally:
            self.plans.end_pass()

    def _start_in_order(self) -> Steps[bool]:
        """Returns whether jobs are left that might be backfilled."""
        cluster, key = self.cluster, self.order.key
        turns, blocked_tasks = Turns(self.queue.ranked, self.queue.ranked_counts()), dict[Lane, int]()
        while self._most_free:
            if self._plannable is None and len(self.blocked) >= cluster.settings.planned_starts:
                self.is_partial = not (yield from self.queue.index.catch_up())
                self._keep_plannable(self.queue.index.competitions)
            if self._plannable is not None and not self._plannable:
                return True
            lane = turns.take()
            if lane is None:
                break
            placement = None
            if lane.head and lane not in blocked_tasks and self._is_hopeful(lane):
                placement = yield from self._place(lane)
                if placement and self.plans.might_upset(lane.shape, placement):
                    placement = self._sparing_later_plans(lane, placement)
                if placement and len(lane.shape.alternatives) > 1:
                    placement = yield from self._unless_worth_waiting(lane, placement)
            if placement:
                cluster.openings += 1  # the planned starts may move back, which leaves more to backfill
                self._start(lane, placement, turns, key)
            elif (
                self._is_plan_left_for(lane)
                and (job := lane.job_of_task(blocked_tasks.get(lane, 0)))
                and self._may_plan(lane, job)
            ):
                self._block(job, lane.shape)
                blocked_tasks[lane] = blocked_tasks.get(lane, 0) + 1
                if self._is_plan_left_for(lane) and (following := lane.job_of_task(blocked_tasks[lane])):
                    turns.put_back(entry_of(lane, following, key, cluster.now_ms))
            cluster.work_left -= 3
            if cluster.work_left < 0:
                yield
        return False

    def _is_plan_left_for(self, lane: Lane) -> bool:
        if self._plannable is None:
            return len(self.blocked) < self.cluster.settings.planned_starts
        self.queue.index.refresh(lane)
        return lane.competition in self._plannable

    def _block(self, job: Waiting, shape: Shape) -> None:
        self.blocked.append((job, shape))
        self._competitions.append(shape.competition(self.cluster))
        if self._plannable:
            self._keep_plannable(self._plannable)

    def _keep_plannable(self, competitions: Collection[Competition]) -> None:
        planned_starts = self.cluster.settings.planned_starts
        self._plannable = {
            competition
            for competition in competitions
            if may_plan(competition, self._competitions, planned_starts)
        }
        self.cluster.work_left -= len(competitions)

    def _backfill(self) -> Steps[None]:
        cluster, key = self.cluster, self.order.backfill_key
        hopeful = yield from self._hopeful_lanes()
        if not hopeful:
            return
        entries = yield from sorted_entries(cluster, hopeful, key)
        turns = Turns(entries, self.queue.counts_of(entries))
        while self._most_free and (lane := turns.take()):
            if lane.head and self._is_hopeful(lane) and (placement := (yield from self._place(lane))):
                self._start(lane, placement, turns, key)
            cluster.work_left -= 3
            if cluster.work_left < 0:
                yield

    def _hopeful_lanes(self) -> Steps[list[Lane]]:
        cluster, by_floor = self.cluster, self.queue.index.by_floor
        floors = [floor for floor in by_floor if floor.cores <= self._most_free]
        if sum(len(by_floor[floor]) for floor in floors) > MANY_LANES:
            # On a full site most fit nowhere, and it is quicker to find that out than to put them in order.
            yield from self._plan_blocked()
            for floor in floors:
                if not floor.has_room(cluster):
                    self._no_room.add(floor)
                if cluster.work_left < 0:
                    yield
        lanes = [lane for floor in floors if floor not in self._no_room for lane in by_floor.get(floor, ())]
        cluster.work_left -= (len(by_floor) + len(lanes)) // 5
        return [lane for lane in lanes if lane.failed_at != cluster.openings]

    def _place(self, lane: Lane) -> Steps[Placement | None]:
        """Where the lane's head can start now without delaying any planned start."""
        placement = self._place_under_caps(lane)
        if placement and self._planned < len(self.blocked):
            yield from self._plan_blocked()
            placement = self._place_under_caps(lane) if lane.head else None
        if placement is None:
            lane.failed_at = self.cluster.openings
            if lane.floor and len(self.queue.ranked) > FEW_LANES and not lane.floor.has_room(self.cluster):
                self._no_room.add(lane.floor)
        return placement

    def _is_hopeful(self, lane: Lane) -> bool:
        """A quick test that most lanes fail on a full site."""
        floor = lane.floor
        if floor is None or lane in self.queue.index.due:
            return True
        return floor.cores <= self._most_free and floor not in self._no_room

    def _sparing_later_plans(self, lane: Lane, placement: Placement) -> Placement | None:
        own = len(self.plans.booked)
        if not (lane.head and self.plans.protect_others(lane.head, lane.shape)):
            return placement
        sparing = self._place_under_caps(lane)
        self.plans.lift(own)
        return sparing

    def _place_under_caps(self, lane: Lane) -> Placement | None:
        placement = place_now(self.cluster, lane.shape)
        if placement and self.capped and self.ahead_under_cap(lane.shape, placement):
            return None
        return placement

    def ahead_under_cap(self, shape: Shape, placement: Placement) -> tuple[Level, Waiting] | None:
        totals = self.cluster.limits.totals(shape.needs, [amounts for _, amounts in placement.parts])
        for level in shape.levels:
            for resource in level.share_of(totals):
                if job := self.capped.get((level, resource)):
                    return level, job
        return None

    def _unless_worth_waiting(self, lane: Lane, placement: Placement) -> Steps[Placement | None]:
        """A moldable job waits for an alternative that starts later and ends sooner."""
        cluster, alternatives = self.cluster, lane.shape.alternatives
        if placement.alternative.duration_ms == min(other.duration_ms for other in alternatives):
            return placement
        later = yield from earliest(cluster, lane.shape, cluster.now_ms + 1)
        now = self._place_under_caps(lane) if lane.head else None  # the search may have paused
        if now and later:
            ends = [(option.end_ms, alternatives.index(option.alternative)) for option in (now, later)]
            return None if ends[1] < ends[0] else now
        return now

    def _may_plan(self, lane: Lane, job: Waiting) -> bool:
        """A job that waits for a closed host or for its own cap must not keep others waiting."""
        shape = lane.shape
        if not can_run(self.cluster, shape):
            return False
        shortage = level_in_the_way(self.cluster, shape) if shape.levels else None
        if shortage and shortage.level.scope is Scope.CAP:
            self.capped.setdefault((shortage.level, shortage.resource), job)
            return False
        if self.capped and (placement := place_now(self.cluster, shape)):
            return not self.ahead_under_cap(shape, placement)
        return True

    def _plan_blocked(self) -> Steps[None]:
        while self._planned < len(self.blocked):
            yield from self.plans.add(*self.blocked[self._planned])
            self._planned += 1

    def _count_free(self) -> None:
        self._most_free = self.cluster.hosts.most_free_cpus() or self._fewest_free

    def _start(self, lane: Lane, placement: Placement, turns: Turns, key: Key) -> None:
        cluster, job = self.cluster, lane.head
        assert job
        self.queue.take(lane, job)
        if self.plans.remembered:
            self.plans.forget(job, lane.shape)
        self._on_start(job, lane.shape, placement)
        self._count_free()
        cluster.work_left -= 15 + 10 * len(placement.parts)
        if lane.head and self._most_free:
            if len(self.queue.ranked) == 1:
                key = _any_key
            turns.put_back(entry_of(lane, lane.head, key, cluster.now_ms))
