"""Keeps the planner's queue equal to what the ledger says may start."""

import heapq
from collections.abc import Iterable

from msgspec.structs import replace

from broker_daemon.core.dependencies import Dependencies
from broker_daemon.core.matching import AdMatcher
from broker_daemon.core.state import SiteState
from broker_daemon.model import indices
from broker_daemon.model.jobs import Job, State, Task
from broker_daemon.model.needs import Needs
from broker_daemon.planner.jobs import Booking, Waiting
from broker_daemon.planner.planner import Planner
from broker_daemon.policies.verdicts import Candidate

LONGEST_BACK_OFF_MS = 600_000


def needs_of(job: Job, task: Task | None) -> Needs:
    if task is None or task.memory_mb is None:
        return job.spec.needs
    return replace(job.spec.needs, memory_mb=task.memory_mb, memory_per_cpu_mb=None)


def waiting_of(job: Job, needs: Needs, count: int) -> Waiting:
    priority, by_admin = job.spec.priority, job.priority_by_admin
    return Waiting(job.id, job.owner, job.groups, needs, priority, by_admin, job.submitted_ms, count)


class Scheduler:
    def __init__(
        self, state: SiteState, planner: Planner, matcher: AdMatcher, dependencies: Dependencies
    ) -> None:
        self._state = state
        self._planner = planner
        self._matcher = matcher
        self._dependencies = dependencies
        self._ready: dict[int, dict[int, Task]] = {}  # by job: tasks with a record that may start now
        # A heap of (end, job id, index, the task's `not_before_ms`). The end is in listening time,
        # so that a clock that is set back by a day does not make a retry wait for a day.
        self._backing_off: list[tuple[int, int, int, int]] = []

    def check(self, job: Candidate) -> None:
        self._matcher.check(job.needs, job.owner, self._state.now_ms)
        self._planner.check(job.needs, job.owner, job.groups)

    def never_fits(self, job: Candidate) -> str | None:
        return self._planner.never_fits(job.needs, job.owner, self._state.now_ms, job.groups)

    def update(self, jobs: Iterable[Job], tasks: Iterable[Task]) -> None:
        """Take in what changed."""
        for task in tasks:
            self._sort(task)
        for job in jobs:
            self._queue(job)

    def requeue_uneven(self, started: Iterable[Booking]) -> bool:
        """Queue the next task of jobs whose tasks are queued one at a time. True if there were any."""
        jobs = [self._state.ledger.jobs[booking.job_id] for booking in started]
        uneven = [job for job in jobs if job.spec.retry_memory_factor > 1]
        self.update(uneven, ())
        return bool(uneven)

    def end_back_offs(self) -> None:
        ledger = self._state.ledger
        while self._backing_off and self._backing_off[0][0] <= self._state.listened_ms:
            _, job_id, index, not_before_ms = heapq.heappop(self._backing_off)
            task = ledger.live_tasks(job_id).get(index)
            if task and task.not_before_ms == not_before_ms:
                task.not_before_ms = 0
                self.update([ledger.jobs[job_id]], [task])

    def next_back_off_ms(self) -> int | None:
        return self._state.when_listened(self._backing_off[0][0]) if self._backing_off else None

    def waiting(self, job: Job) -> Waiting | None:
        """The job's entry in the planner's queue, if any of its tasks may start."""
        if job.id not in self._state.ledger.jobs or self._dependencies.blockers(job):
            return None
        ready = self._ready.get(job.id)
        first = next(iter(ready.values())) if ready else None
        count = len(ready or ())
        if ready and job.spec.retry_memory_factor > 1:
            count = 1  # each of them may need its own amount of memory
        elif not job.held and not self._dependencies.followed(job):
            count += indices.count(job.unstarted)
        if job.spec.max_running:
            count = min(count, job.spec.max_running - job.running - job.delegated)
        return waiting_of(job, needs_of(job, first), count) if count > 0 else None

    def take_task(self, job: Job) -> Task:
        """The task that the planner's next start of this job is for."""
        ready = self._ready.get(job.id)
        if not ready:
            return self._state.ledger.record_first(job)
        task = ready.pop(next(iter(ready)))
        if not ready:
            del self._ready[job.id]
        return task

    def _sort(self, task: Task) -> None:
        may_start = task.state is State.PENDING and self._dependencies.is_cleared(task.job_id, task.index)
        if may_start and task.not_before_ms > self._state.now_ms:
            end_ms = self._state.listened_ms + min(
                task.not_before_ms - self._state.now_ms, LONGEST_BACK_OFF_MS
            )
            heapq.heappush(self._backing_off, (end_ms, task.job_id, task.index, task.not_before_ms))
        elif may_start:
            self._ready.setdefault(task.job_id, {})[task.index] = task
            return
        if (ready := self._ready.get(task.job_id)) and ready.pop(task.index, None) and not ready:
            del self._ready[task.job_id]

    def _queue(self, job: Job) -> None:
        waiting = self.waiting(job)
        if waiting is None:
            self._planner.dequeue(job.id)
        else:
            self._planner.enqueue(waiting)
