"""The jobs and tasks that have not ended, and every change to their states."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from broker_daemon.core.records import Changes, History
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import ENDED, Attempt, Job, Outcome, State, Task

EARLIER_ATTEMPTS_KEPT = 9
WAITING = frozenset({State.PENDING, State.HELD})
_NO_TASKS: Mapping[int, Task] = {}


class Ending(NamedTuple):
    job: Job
    tasks: Indices
    state: State
    is_last: bool  # of the job


class Ledger:
    def __init__(self, jobs: Iterable[Job], tasks: Iterable[Task]) -> None:
        self.jobs = {job.id: job for job in jobs}
        self._tasks: dict[int, dict[int, Task]] = {}
        for task in tasks:
            self._tasks.setdefault(task.job_id, {})[task.index] = task
        self.unfinished_by_owner = Counter(job.owner for job in self.jobs.values())
        self._counts = Counter((self.jobs[task.job_id].owner, task.state) for task in self.all_live_tasks())
        alike = Counter((job.owner, job.held, job.unstarted) for job in self.jobs.values())
        for (owner, held, unstarted), times in alike.items():
            self._counts[owner, State.HELD if held else State.PENDING] += times * indices.count(unstarted)
        self.history = History()
        self.endings: deque[Ending] = deque()  # that dependent jobs have not yet been told of
        self.changed_jobs: dict[int, Job] = {}  # in this turn
        self.changed_tasks: dict[tuple[int, int], Task] = {}
        self.change_count = 0
        self._new_jobs: list[Job] = []

    def find(self, job_id: int) -> Job:
        """A job, unfinished or recalled for this turn."""
        job = self.jobs.get(job_id) or self.changed_jobs.get(job_id) or self.history.jobs.get(job_id)
        if job is None:
            raise BrokerError(f"There is no job {job_id}.", Code.NOT_FOUND)
        return job

    def live_tasks(self, job_id: int) -> Mapping[int, Task]:
        """The unfinished tasks that have a record."""
        return self._tasks.get(job_id, _NO_TASKS)

    def all_live_tasks(self) -> Iterator[Task]:
        return (task for tasks in self._tasks.values() for task in tasks.values())

    def tasks_by_owner(self) -> dict[str, Counter[State]]:
        """How many unfinished tasks each owner has in each state."""
        by_owner: dict[str, Counter[State]] = {}
        for (owner, state), tasks in self._counts.items():
            if tasks:
                by_owner.setdefault(owner, Counter())[state] = tasks
        return by_owner

    def live_among(self, job: Job, chosen: Indices | None) -> list[Task]:
        live = self.live_tasks(job.id)
        if chosen is None:
            return list(live.values())
        if indices.count(chosen) < len(live):
            return [live[index] for index in indices.members(chosen) if index in live]
        return [task for task in live.values() if indices.contains(chosen, task.index)]

    def ended_tasks(self, job_id: int) -> dict[int, Task]:
        """Those recalled for this turn, brought up to date with it."""
        tasks = dict(self.history.tasks.get(job_id, _NO_TASKS))
        if job_id in self.changed_jobs:
            tasks.update((key[1], task) for key, task in self.changed_tasks.items() if key[0] == job_id)
        return {index: task for index, task in tasks.items() if task.state in ENDED}

    def is_unfinished(self, job_id: int, index: int | None) -> bool:
        job = self.jobs.get(job_id)
        if job is None:
            return False
        return index is None or index in self.live_tasks(job_id) or indices.contains(job.unstarted, index)

    def add(self, job: Job) -> None:
        self._new_jobs.append(job)
        self._count_unstarted(job, indices.count(job.unstarted))
        self._open(job)

    def touch(self, job: Job, task: Task | None = None) -> None:
        self.change_count += 1
        self.changed_jobs[job.id] = job
        if task is not None:
            self.changed_tasks[job.id, task.index] = task

    def record_first(self, job: Job) -> Task:
        """Give the first unstarted task a record."""
        index, job.unstarted = job.unstarted[0][0], indices.without_first(job.unstarted)
        self._count_unstarted(job, -1)
        return self._record(job, Task(job.id, index, State.PENDING))

    def record(self, job: Job, chosen: Indices) -> list[Task]:
        """Give a record to those of the chosen tasks that are unstarted."""
        taken, job.unstarted = indices.split(job.unstarted, chosen)
        self._count_unstarted(job, -indices.count(taken))
        state = State.HELD if job.held else State.PENDING
        return [self._record(job, Task(job.id, index, state)) for index in indices.members(taken)]

    def set_held(self, job: Job, held: bool) -> None:
        """Of the unstarted tasks, and of those that come back to wait."""
        unstarted = indices.count(job.unstarted)
        self._count_unstarted(job, -unstarted)
        job.held, job.note = held, None
        self._count_unstarted(job, unstarted)
        self.touch(job)

    def start(self, job: Job, task: Task, attempt: Attempt) -> None:
        if task.attempt:
            task.earlier = (*task.earlier, task.attempt)[-EARLIER_ATTEMPTS_KEPT:]
        task.attempt, task.loan = attempt, None
        if job.started_ms is None:
            job.started_ms = attempt.started_ms
        self.move(job, task, State.RUNNING)

    def move(self, job: Job, task: Task, state: State) -> None:
        job.running += (state is State.RUNNING) - (task.state is State.RUNNING)
        job.delegated += (state is State.DELEGATED) - (task.state is State.DELEGATED)
        self._counts[job.owner, task.state] -= 1
        if state not in ENDED:
            self._counts[job.owner, state] += 1
        task.state = state
        self.touch(job, task)

    def end(self, job: Job, task: Task, state: State, outcome: Outcome, at_ms: int) -> None:
        self.move(job, task, state)
        task.outcome, task.ended_ms = outcome, at_ms
        live = self._tasks[job.id]
        del live[task.index]
        if not live:
            del self._tasks[job.id]
        self._count_ending(job, ((task.index, task.index, 1),), state, outcome, at_ms)

    def skip(self, job: Job, chosen: Indices | None, outcome: Outcome, at_ms: int) -> bool:
        """Cancel unstarted tasks without giving them records."""
        taken, job.unstarted = indices.split(job.unstarted, chosen) if chosen else (job.unstarted, ())
        if taken:
            self._count_unstarted(job, -indices.count(taken))
            job.skipped = indices.union(job.skipped, taken)
            self.touch(job)
            self._count_ending(job, taken, State.CANCELLED, outcome, at_ms)
        return bool(taken)

    def reopen(self, job: Job, tasks: Iterable[Task], skipped: Indices) -> None:
        """Put ended tasks back in the queue."""
        if job.id not in self.jobs:
            job.held, job.ended_ms, job.state = False, None, State.PENDING
            self._open(job)
        job.skipped = indices.without(job.skipped, skipped)
        job.unstarted = indices.union(job.unstarted, skipped)
        self._count_unstarted(job, indices.count(skipped))
        self._tally(job, State.CANCELLED, -indices.count(skipped))
        for task in tasks:
            self._tally(job, task.state, -1)
            if job.spec.array and task.outcome:
                job.cpu_ms -= task.outcome.cpu_ms
            task.state, task.outcome, task.ended_ms, task.retries_used = State.PENDING, None, None, 0
            task.not_before_ms = 0
            self._record(job, task)
        if not job.failed and not job.cancelled:
            job.outcome = None
        self.touch(job)

    def flush(self, changes: Changes) -> list[Job]:
        """Hand over this turn's changes, and return the jobs that ended in it."""
        ended = []
        for job in self.changed_jobs.values():
            if job.id in self.jobs:
                job.state = self.state_of(job)
            else:
                ended.append(job)
        changes.new_jobs, changes.jobs = self._new_jobs, list(self.changed_jobs.values())
        changes.tasks = list(self.changed_tasks.values())
        self._new_jobs, self.changed_jobs, self.changed_tasks = [], {}, {}
        return ended

    def state_of(self, job: Job) -> State:
        """The state of an unfinished job, which `Job.state` shows from the end of the turn."""
        if job.running:
            return State.RUNNING
        if job.delegated:
            return State.DELEGATED
        if job.unstarted and not job.held:
            return State.PENDING
        waits = any(task.state is State.PENDING for task in self.live_tasks(job.id).values())
        return State.PENDING if waits else State.HELD

    def _open(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.unfinished_by_owner[job.owner] += 1
        self.touch(job)

    def _record(self, job: Job, task: Task) -> Task:
        self._tasks.setdefault(job.id, {})[task.index] = task
        self._counts[job.owner, task.state] += 1
        self.touch(job, task)
        return task

    def _count_unstarted(self, job: Job, change: int) -> None:
        self._counts[job.owner, State.HELD if job.held else State.PENDING] += change

    def _count_ending(self, job: Job, tasks: Indices, state: State, outcome: Outcome, at_ms: int) -> None:
        if not job.failed and (state is State.FAILED or not job.cancelled):
            job.outcome = outcome
        self._tally(job, state, indices.count(tasks))
        if job.spec.array:
            job.cpu_ms += outcome.cpu_ms
            job.peak_memory_kb = max(job.peak_memory_kb, outcome.peak_memory_kb)
        is_last = not job.unstarted and job.id not in self._tasks
        self.endings.append(Ending(job, tasks, state, is_last))
        if not is_last:
            return
        job.state = State.FAILED if job.failed else State.CANCELLED if job.cancelled else State.SUCCEEDED
        job.ended_ms = at_ms
        del self.jobs[job.id]
        self.unfinished_by_owner[job.owner] -= 1

    @staticmethod
    def _tally(job: Job, state: State, tasks: int) -> None:
        if state is State.SUCCEEDED:
            job.succeeded += tasks
        elif state is State.FAILED:
            job.failed += tasks
        else:
            job.cancelled += tasks
