"""Runs a real pass over a copy of the front of the queue, and undoes it: what would happen if...?"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from msgspec.structs import replace

from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.placement.holds import Hold
from broker_daemon.planner.placement.shapes import Placement, Shape
from broker_daemon.planner.queueing.lanes import lane_key
from broker_daemon.planner.queueing.passes import PassRunner
from broker_daemon.planner.queueing.plans import Plan, Plans
from broker_daemon.planner.queueing.queue import Queue
from broker_daemon.planner.queueing.turns import jobs_in_order
from broker_daemon.planner.steps import within_budget

FRONT_JOBS = 100
TRIAL_BUDGET = 6000

Subject = tuple[Waiting, Shape]


class Trial:
    def __init__(self, real: PassRunner) -> None:
        self._cluster, self._holds, self._order = real.cluster, real.plans.holds, real.order
        self.queue = Queue(self._cluster, self._order)
        self.plans = Plans(self._cluster, self._holds, self.queue.jobs)
        self.plans.remembered = list(real.plans.remembered)
        self.runner = PassRunner(self._cluster, self.queue, self._order, self.plans, self._start)
        self.runner.blocked, self.runner.capped = real.blocked, real.capped
        self.started: dict[int, Placement] = {}  # by job id, its first task
        self._held: list[Hold] = []

    def book_plans(self, until_job_id: int | None = None) -> Iterator[Plan]:
        """Put the planned starts on the timelines one by one, or only those that rank above a job."""
        for job, shape in self.runner.blocked:
            if job.job_id == until_job_id or self._cluster.work_left < 0:
                break
            if plan := within_budget(self.plans.add(job, shape)):
                yield plan

    def waiting_in_order(self) -> Iterator[Subject]:
        self.queue.rank_at_once()
        in_order = jobs_in_order(self.queue, self._order.key, self._cluster.now_ms)
        return ((job, lane.shape) for job, lane in in_order)

    def undo(self) -> None:
        self.plans.lift()
        for hold in self._held:
            self._holds.release(hold)

    def _start(self, job: Waiting, shape: Shape, placement: Placement) -> None:
        limit_s = placement.alternative.needs.time_limit_s
        self._held.append(self._holds.hold(shape, placement.parts, placement.start_ms, limit_s))
        self.started.setdefault(job.job_id, placement)


class Trials:
    """`runner` is the real one. Each trial takes up where its last pass left off."""

    def __init__(self, runner: PassRunner, subject: Waiting | None) -> None:
        self._real = runner
        self._cluster, self._queue = runner.cluster, runner.queue
        others = (
            (job, lane.shape)
            for job, lane in jobs_in_order(self._queue, runner.order.key, self._cluster.now_ms)
            if subject is None or job.job_id != subject.job_id
        )
        self._front = {job.job_id: (job, shape) for job, shape in islice(others, FRONT_JOBS)}
        self.is_whole_queue = next(others, None) is None
        for job, shape in runner.blocked:  # one of another competition may be far back
            if self._queue.jobs.get(job.job_id) is job and not (subject and subject.job_id == job.job_id):
                self._front[job.job_id] = job, shape

    def like_jobs_before(self, job: Waiting) -> int:
        lane = self._queue.lanes.get(lane_key(job))
        return lane.jobs_before(job.job_id) if lane else 0

    @contextmanager
    def run(self, subject: Subject | None) -> Iterator[Trial]:
        """While this lasts, the jobs that the pass started are on the timelines."""
        trial, jobs = Trial(self._real), dict(self._front)
        if subject:
            lane = self._queue.lanes.get(lane_key(subject[0]))
            if lane and lane.head:
                jobs[lane.head.job_id] = lane.head, lane.shape
            jobs[subject[0].job_id] = subject
        for job, shape in jobs.values():
            trial.queue.add(replace(job, cores=shape.fewest_cores), shape)
        openings = self._cluster.openings
        self._cluster.grant(TRIAL_BUDGET)
        try:
            within_budget(trial.runner.run(is_thorough=True))
            yield trial
        finally:
            trial.undo()
            self._cluster.openings = openings
