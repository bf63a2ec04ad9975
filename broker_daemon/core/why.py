"""Says why a job waits. The planner speaks for the jobs in its queue, and the ledger for all others."""

from msgspec.structs import replace

from broker_daemon.core.dependencies import Dependencies
from broker_daemon.core.events import Handlers
from broker_daemon.core.offers import Offers
from broker_daemon.core.records import Recall, Which
from broker_daemon.core.scheduling import Scheduler, waiting_of
from broker_daemon.core.state import SiteState
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector, task_id
from broker_daemon.model.jobs import ENDED, Condition, Dependency, Job, State, Task
from broker_daemon.model.principals import Caller
from broker_daemon.model.spelling import counted, listed
from broker_daemon.model.units import format_duration
from broker_daemon.planner.planner import Planner
from broker_daemon.protocol.jobs import Offer, OneJob
from broker_daemon.protocol.why import DRY_RUN, WHY, Explanation

_ENDINGS = {State.SUCCEEDED: "succeeded", State.FAILED: "failed", State.CANCELLED: "been cancelled"}
_AWAITED = {Condition.SUCCESS: "succeed", Condition.FAILURE: "fail", Condition.ANY: "end"}


def recalls(request: OneJob) -> list[Recall]:
    job_id, tasks = Selector.parse(request.id)
    return [Recall(job_id, Which.ALL, tasks) if tasks and indices.count(tasks) == 1 else Recall(job_id)]


class Why:
    def __init__(
        self,
        state: SiteState,
        planner: Planner,
        scheduler: Scheduler,
        dependencies: Dependencies,
        offers: Offers,
    ) -> None:
        self._state = state
        self._planner = planner
        self._scheduler = scheduler
        self._dependencies = dependencies
        self._offers = offers

    def handlers(self) -> Handlers:
        return {WHY: self._why, DRY_RUN: self._dry_run}

    def _why(self, caller: Caller, request: OneJob, now_ms: int) -> Explanation:
        selector = Selector.parse(request.id)
        job, index = self._state.ledger.find(selector.job_id), selector.only_index
        if selector.tasks and not indices.common(job.spec.array or (), selector.tasks):
            raise BrokerError(f"There is no task {selector}.", Code.NOT_FOUND)
        state, task = self._state_of(job, index)
        is_own = caller.may_steer(job.owner)
        waiting = self._scheduler.waiting(job) if index is None or state is State.PENDING else None
        is_backing_off = task is not None and task.not_before_ms > now_ms
        is_following = index is not None and not self._dependencies.is_cleared(job.id, index)
        if waiting and not (is_backing_off or is_following):
            answer = self._planner.explain(waiting, now_ms, is_own)
            if job.spec.array:
                self._add_progress(answer, job, index)
        else:
            answer = Explanation(reasons=[self._outside_queue(job, task, state, is_own)])
        answer.id, answer.state = task_id(job.id, index), state
        return answer

    def _dry_run(self, caller: Caller, offer: Offer, now_ms: int) -> Explanation:
        job, notes, _ = self._offers.draft(caller, offer, now_ms)
        answer = self._planner.explain(waiting_of(job, job.spec.needs, 1), now_ms)
        answer.notes = notes
        awaited = [
            each for each in job.spec.after if self._state.ledger.is_unfinished(each.job_id, each.index)
        ]
        if not awaited and not job.held:
            return answer
        first = "It would be held until `broker release`." if job.held else _awaiting(awaited)
        reasons = [first, *(f"Apart from that: {reason}" for reason in answer.reasons)]
        return replace(
            answer, reasons=reasons, starts_now=False, estimated_start_ms=None, is_planned=False, changes=[]
        )

    def _state_of(self, job: Job, index: int | None) -> tuple[State, Task | None]:
        ledger = self._state.ledger
        if index is None:
            state = ledger.state_of(job) if job.id in ledger.jobs else job.state
            return state, None if job.spec.array else ledger.live_tasks(job.id).get(0)
        if task := ledger.live_tasks(job.id).get(index) or ledger.ended_tasks(job.id).get(index):
            return task.state, task
        if indices.contains(job.unstarted, index):
            return State.HELD if job.held else State.PENDING, None
        return State.CANCELLED, None

    def _add_progress(self, answer: Explanation, job: Job, index: int | None) -> None:
        waiting = indices.count(job.unstarted)
        if index is not None and indices.contains(job.unstarted, index) and index != job.unstarted[0][0]:
            answer.reasons.insert(0, f"Task {job.id_of(job.unstarted[0][0])} goes first. As for that one:")
            answer.starts_now, answer.is_planned, answer.is_lower_bound = False, False, True
        elif index is None:
            progress = f"Its tasks: {job.running:,} running, {waiting:,} yet to start."
            answer.reasons.insert(0, f"{progress} As for the next:")

    def _outside_queue(self, job: Job, task: Task | None, state: State, is_own: bool) -> str:
        if state in ENDED:
            return f"It does not wait: it has {_ENDINGS[state]}. See `broker show {job.id}`."
        if state is State.HELD:
            note = f" {job.note}" if job.note and is_own else ""
            return f"It is held.{note} `broker release {job.id}` lets it start."
        if state is State.DELEGATED:
            return "It has been handed to another site."
        if task and task.attempt and state is State.RUNNING:
            return f"It does not wait: it runs on {listed([grant.host for grant in task.attempt.grants])}."
        return self._kept_back(job, task)

    def _kept_back(self, job: Job, task: Task | None) -> str:
        now_ms, live = self._state.now_ms, self._state.ledger.live_tasks(job.id).values()
        if blockers := list(self._dependencies.blockers(job)):
            return _awaiting(blockers)
        pending = [task] if task else [each for each in live if each.state is State.PENDING]
        if not pending and not job.unstarted:
            return f"It does not wait: all that is left of it runs, {counted(job.running, 'task')}."
        if job.spec.max_running and job.running >= job.spec.max_running:
            return f"The array may run {counted(job.spec.max_running, 'task')} at once, and does."
        if retry_ms := min(
            (each.not_before_ms for each in pending if each.not_before_ms > now_ms), default=0
        ):
            return f"An attempt failed. The next may start in {format_duration((retry_ms - now_ms) / 1000)}."
        if followed := sorted(self._dependencies.followed(job)):
            return _awaiting([Dependency(Condition.EACH, parent) for parent in followed])
        return f"Its remaining tasks are held. `broker release {job.id}` lets them start."


def _awaiting(dependencies: list[Dependency]) -> str:
    events = [
        f"the same task of job {each.job_id} to succeed"
        if each.condition is Condition.EACH
        else f"job {task_id(each.job_id, each.index)} to {_AWAITED[each.condition]}"
        for each in dependencies
    ]
    return f"It waits for {listed(events)}."
