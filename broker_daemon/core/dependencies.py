"""Jobs that wait for other jobs."""

from collections.abc import Iterable

from broker_daemon.core.ledger import WAITING, Ending, Ledger
from broker_daemon.core.records import Recall, Which
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector, task_id
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Condition, Dependency, Job, JobSpec, Outcome, Reason, State
from broker_daemon.model.spelling import quoted

_PAST_TENSE = {State.SUCCEEDED: "succeeded", State.FAILED: "failed", State.CANCELLED: "was cancelled"}


def parse_dependency(text: str | int) -> Dependency:
    word, _, target = str(text).strip().lower().rpartition(":")
    if word and word not in list(Condition):
        raise BrokerError(f"{quoted(word)} is not a condition. Use one of {', '.join(Condition)}.")
    condition, selector = Condition(word or Condition.SUCCESS), Selector.parse(target)
    if selector.tasks and (selector.only_index is None or condition is Condition.EACH):
        raise BrokerError(f"Cannot depend on {quoted(str(text))}. Name a whole job, or a single task.")
    return Dependency(condition, selector.job_id, selector.only_index)


def recall_for(dependency: Dependency) -> Recall:
    """A task that has ended and is not among the unsuccessful ones succeeded, so only those are read."""
    if dependency.index is not None:
        return Recall(dependency.job_id, Which.UNSUCCESSFUL, ((dependency.index, dependency.index, 1),))
    return Recall(
        dependency.job_id, Which.UNSUCCESSFUL if dependency.condition is Condition.EACH else Which.NONE
    )


class Dependencies:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._blockers: dict[int, dict[Dependency, None]] = {}  # by waiting job; holds back all its tasks
        self._waiters: dict[int, dict[int | None, dict[tuple[int, Dependency], None]]] = {}  # by awaited job
        self._parents: dict[int, set[int]] = {}  # arrays that an array follows task by task
        self._followers: dict[int, dict[int, None]] = {}
        for job in ledger.jobs.values():
            for dependency in job.awaited:
                if ledger.is_unfinished(dependency.job_id, dependency.index):
                    self._register(job, dependency)

    def check(self, spec: JobSpec) -> None:
        for dependency in spec.after:
            parent = self._ledger.find(dependency.job_id)
            if dependency.index is not None and not indices.contains(
                parent.spec.array or (), dependency.index
            ):
                raise BrokerError(f"Job {parent.id} has no task {dependency.index}.", Code.NOT_FOUND)
            if dependency.condition is Condition.EACH:
                if not spec.array or not parent.spec.array:
                    raise BrokerError(f"{dependency} works task by task, so both jobs must be arrays.")
                if lacking := indices.without(spec.array, parent.spec.array):
                    raise BrokerError(
                        f"Job {parent.id} has no task {lacking[0][0]} for {dependency} to follow."
                    )

    def admit(self, job: Job, now_ms: int) -> None:
        """Judge the dependencies of a job that is new or was requeued."""
        job.awaited = tuple(
            dependency
            for dependency in job.spec.after
            if self._ledger.is_unfinished(dependency.job_id, dependency.index)
        )
        for dependency in job.awaited:
            self._register(job, dependency)
        awaited = set(job.awaited)
        for dependency in job.spec.after:
            parent = self._ledger.find(dependency.job_id)
            if dependency.condition is Condition.EACH:
                self._cancel_followers(job, parent, self._unsuccessful(parent), now_ms)
            elif dependency not in awaited:
                self._judge(job, dependency, self._end_state(parent, dependency.index), now_ms)
        if job.id in self._parents:
            self._ledger.record(job, self._not_followed(job))

    def blockers(self, job: Job) -> Iterable[Dependency]:
        return self._blockers.get(job.id, ())

    def followed(self, job: Job) -> Iterable[int]:
        """While there are any, only tasks with a record may start."""
        return self._parents.get(job.id, ())

    def is_cleared(self, job_id: int, index: int) -> bool:
        return not any(self._ledger.is_unfinished(parent, index) for parent in self._parents.get(job_id, ()))

    def settle(self, now_ms: int) -> None:
        """Pass on what has ended. A queue, not recursion, since a chain may be thousands long."""
        while self._ledger.endings:
            ending = self._ledger.endings.popleft()
            job = ending.job
            for follower in list(self._followers.get(job.id, ())):
                self._pass_on(ending, follower, now_ms)
            if waiters := self._waiters.get(job.id):
                for index in self._awaited_indices(ending):
                    self._wake(waiters.pop(index), ending.state, now_ms)
            if ending.is_last:
                self._job_ended(job, now_ms)

    def _register(self, job: Job, dependency: Dependency) -> None:
        if dependency.condition is Condition.EACH:
            self._parents.setdefault(job.id, set()).add(dependency.job_id)
            self._followers.setdefault(dependency.job_id, {})[job.id] = None
        else:
            self._blockers.setdefault(job.id, {})[dependency] = None
            waiters = self._waiters.setdefault(dependency.job_id, {})
            waiters.setdefault(dependency.index, {})[job.id, dependency] = None

    def _awaited_indices(self, ending: Ending) -> list[int]:
        waiters = self._waiters[ending.job.id]
        if indices.count(ending.tasks) < len(waiters):
            return [index for index in indices.members(ending.tasks) if index in waiters]
        return [index for index in waiters if index is not None and indices.contains(ending.tasks, index)]

    def _job_ended(self, job: Job, now_ms: int) -> None:
        self._blockers.pop(job.id, None)
        # Its own followers stay, since they wait for it again if it is requeued.
        for parent_id in self._parents.pop(job.id, ()):
            del self._followers[parent_id][job.id]
            if not self._followers[parent_id]:
                del self._followers[parent_id]
        if waiters := self._waiters.pop(job.id, None):
            self._wake(waiters.get(None, {}), job.state, now_ms)

    def _wake(self, waiters: Iterable[tuple[int, Dependency]], state: State, now_ms: int) -> None:
        for job_id, dependency in waiters:
            job, blockers = self._ledger.jobs.get(job_id), self._blockers.get(job_id)
            if job is None or blockers is None or dependency not in blockers:
                continue
            del blockers[dependency]
            if not blockers:
                del self._blockers[job_id]
                job.awaited = tuple(each for each in job.awaited if each.condition is Condition.EACH)
                self._ledger.touch(job)
            self._judge(job, dependency, state, now_ms)

    def _judge(self, job: Job, dependency: Dependency, state: State, now_ms: int) -> None:
        wants_success = dependency.condition is Condition.SUCCESS
        if dependency.condition is Condition.ANY or wants_success == (state is State.SUCCEEDED):
            return
        parent = task_id(dependency.job_id, dependency.index)
        wanted = "succeed" if wants_success else "fail"
        self._cancel(
            job, None, f"It waited for job {parent} to {wanted}, which {_PAST_TENSE[state]}.", now_ms
        )

    def _pass_on(self, ending: Ending, follower_id: int, now_ms: int) -> None:
        job = self._ledger.jobs.get(follower_id)
        if job is None:
            return
        if ending.state is not State.SUCCEEDED:
            self._cancel_followers(job, ending.job, ending.tasks, now_ms)
        elif self.is_cleared(job.id, ending.tasks[0][0]):
            self._ledger.record(job, ending.tasks)
            for task in self._ledger.live_among(job, ending.tasks):
                self._ledger.touch(job, task)

    def _cancel_followers(self, job: Job, parent: Job, tasks: Indices, now_ms: int) -> None:
        if not tasks:
            return
        if indices.count(tasks) == 1:
            self._ledger.record(job, tasks)  # so that the task keeps its own cause
            cause = f"It waited for task {parent.id_of(tasks[0][0])}, which did not succeed."
        else:
            cause = f"It waited for the same task of job {parent.id}, which did not succeed."
        self._cancel(job, tasks, cause, now_ms)

    def _cancel(self, job: Job, chosen: Indices | None, cause: str, now_ms: int) -> None:
        outcome = Outcome(Reason.DEPENDENCY, message=cause)
        for task in self._ledger.live_among(job, chosen):
            if task.state in WAITING:
                self._ledger.end(job, task, State.CANCELLED, outcome, now_ms)
        self._ledger.skip(job, chosen, outcome, now_ms)

    def _end_state(self, parent: Job, index: int | None) -> State:
        if index is None:
            return parent.state
        if indices.contains(parent.skipped, index):
            return State.CANCELLED
        task = self._ledger.changed_tasks.get((parent.id, index))
        task = task or self._ledger.history.tasks.get(parent.id, {}).get(index)
        return task.state if task else State.SUCCEEDED

    def _unsuccessful(self, parent: Job) -> Indices:
        ended = self._ledger.ended_tasks(parent.id).values()
        recorded = sorted(task.index for task in ended if task.state is not State.SUCCEEDED)
        return indices.union(parent.skipped, indices.from_sorted(recorded))

    def _not_followed(self, job: Job) -> Indices:
        """The unstarted tasks whose counterparts have all ended."""
        cleared = job.unstarted
        for parent_id in self._parents[job.id]:
            if parent := self._ledger.jobs.get(parent_id):
                cleared = indices.without(cleared, parent.unstarted)
                live = indices.from_sorted(sorted(self._ledger.live_tasks(parent_id)))
                cleared = indices.without(cleared, live)
        return cleared
