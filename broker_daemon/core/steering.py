"""What owners and admins do to jobs: cancel, hold, release, requeue, signal."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from operator import attrgetter

from broker_daemon.core.attempts import RESTORED, Attempts, attempt_of
from broker_daemon.core.delegation.roll_calls import RollCalls
from broker_daemon.core.dependencies import Dependencies, recall_for
from broker_daemon.core.events import Handlers
from broker_daemon.core.ledger import WAITING
from broker_daemon.core.offers import Offers
from broker_daemon.core.records import History, Recall, Which
from broker_daemon.core.restoring import Doubts
from broker_daemon.core.roster import Roster
from broker_daemon.core.state import SiteState
from broker_daemon.core.targets import refuse_if_delegated, running_tasks, steerable
from broker_daemon.core.updating import Updating
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Job, Outcome, State, Stopping, Task
from broker_daemon.model.principals import Caller
from broker_daemon.protocol import jobs as messages
from broker_daemon.protocol.agents import Signal
from broker_daemon.protocol.jobs import Requeue, SendSignal, Steer, Steered, Update

# Holding part of an array gives each of those tasks a record.
MAX_TASKS_HELD_SINGLY = 100_000

Action = Callable[[Job, Indices | None], bool]  # whether it changed anything


def recalls(request: Steer | Requeue | SendSignal | Update, history: History) -> list[Recall]:
    selectors = [
        Selector.parse(text) for text in ([request.id] if isinstance(request, Update) else request.ids)
    ]
    if not isinstance(request, Requeue):
        return [Recall(selector.job_id) for selector in selectors]
    which = Which.UNSUCCESSFUL if request.only else Which.ALL
    known = [history.jobs[selector.job_id] for selector in selectors if selector.job_id in history.jobs]
    return [
        *(Recall(selector.job_id, which, selector.tasks) for selector in selectors),
        *(recall_for(dependency) for job in known for dependency in job.spec.after),
    ]


class Steering:
    def __init__(
        self,
        state: SiteState,
        roster: Roster,
        attempts: Attempts,
        dependencies: Dependencies,
        offers: Offers,
        roll_calls: RollCalls,
    ) -> None:
        self._state = state
        self._ledger = state.ledger
        self._roster = roster
        self._attempts = attempts
        self._dependencies = dependencies
        self._offers = offers
        self._roll_calls = roll_calls

    def handlers(self) -> Handlers:
        return {
            messages.CANCEL: self._on_cancel,
            messages.HOLD: self._on_hold,
            messages.RELEASE: self._on_release,
            messages.REQUEUE: self._on_requeue,
            messages.SIGNAL: self._on_signal,
            messages.UPDATE: Updating(self._ledger, self._attempts, self._offers).update,
        }

    def _on_cancel(self, caller: Caller, request: Steer, now_ms: int) -> Steered:
        # Newest first, so that a pipeline's later jobs are cancelled and not set off by the earlier ones.
        return self._matching(caller, request, partial(self._cancel, caller, request), newest_first=True)

    def _on_hold(self, caller: Caller, request: Steer, now_ms: int) -> Steered:
        return self._matching(caller, request, partial(self._set_held, request, True))

    def _on_release(self, caller: Caller, request: Steer, now_ms: int) -> Steered:
        return self._matching(caller, request, self._unless_in_doubt(partial(self._set_held, request, False)))

    def _on_requeue(self, caller: Caller, request: Requeue, now_ms: int) -> Steered:
        return self._each(caller, request.ids, self._unless_in_doubt(partial(self._requeue, request)))

    def _on_signal(self, caller: Caller, request: SendSignal, now_ms: int) -> Steered:
        return self._each(caller, request.ids, partial(self._signal, request))

    def _unless_in_doubt(self, action: Action) -> Action:
        """After a restore, a job that a host or a peer may still be running must not start again."""
        doubts = Doubts(host.record for host in self._roster.hosts.values())

        def checked(job: Job, chosen: Indices | None) -> bool:
            doubts.check(job.id)
            self._roll_calls.check(job)
            return action(job, chosen)

        return checked

    def _matching(
        self, caller: Caller, request: Steer, action: Action, newest_first: bool = False
    ) -> Steered:
        if request.ids:
            return self._each(
                caller, request.ids, lambda job, chosen: _matches(job, request) and action(job, chosen)
            )
        owner = request.owner or caller.principal.name
        if not caller.may_steer(owner):
            raise BrokerError(f"Only {owner} and admins may steer {owner}'s jobs.", Code.FORBIDDEN)
        owned = [job for job in self._ledger.jobs.values() if job.owner == owner]
        owned.sort(key=attrgetter("id"), reverse=newest_first)
        if (page := request.page) is not None:
            owned = [job for job in owned if (job.id <= page if newest_first else job.id >= page)]
        matching = (job for job in owned if _matches(job, request))
        steered = _trying_all(partial(action, job, None) for job in islice(matching, request.limit))
        steered.next_page = next((job.id for job in matching), None)
        return steered

    def _each(self, caller: Caller, ids: Iterable[str | int], action: Action) -> Steered:
        def steer(selector: Selector) -> bool:
            return action(steerable(self._ledger, caller, selector), selector.tasks)

        selectors = sorted(map(Selector.parse, ids), key=lambda each: each.job_id)  # pipelines in order
        return _trying_all(partial(steer, selector) for selector in selectors)

    def _cancel(self, caller: Caller, request: Steer, job: Job, chosen: Indices | None) -> bool:
        """Cancelling what has ended is no error: the caller has what they wanted."""
        outcome, now_ms = Outcome(message=f"Cancelled by {caller.principal.name}."), self._state.now_ms
        tasks = [task for task in self._ledger.live_among(job, chosen) if _in_states(task.state, request)]
        for task in tasks:
            if task.state in WAITING:
                self._ledger.end(job, task, State.CANCELLED, outcome, now_ms)
            else:
                self._stop(job, task, Stopping.CANCEL)
        if job.note == RESTORED and not chosen and _in_states(State.HELD, request):
            self._roster.cancelled_unseen.add(job.id)
        unstarted_too = _in_states(State.HELD if job.held else State.PENDING, request)
        return (unstarted_too and self._ledger.skip(job, chosen, outcome, now_ms)) or bool(tasks)

    def _stop(self, job: Job, task: Task, stopping: Stopping) -> None:
        if task.state is State.RUNNING:
            self._attempts.stop(job, task, stopping)
        elif task.loan and task.loan.stopping is not Stopping.CANCEL:
            task.loan.stopping = stopping
            self._ledger.touch(job, task)

    def _set_held(self, request: Steer, held: bool, job: Job, chosen: Indices | None) -> bool:
        old, new = (State.PENDING, State.HELD) if held else (State.HELD, State.PENDING)
        if not _in_states(old, request):
            return False
        if chosen:
            if indices.count(indices.common(job.unstarted, chosen)) > MAX_TASKS_HELD_SINGLY:
                raise BrokerError(
                    f"Name the whole of job {job.id}, or at most {MAX_TASKS_HELD_SINGLY:,} tasks."
                )
            self._ledger.record(job, chosen)
        waiting = [task for task in self._ledger.live_among(job, chosen) if task.state in WAITING]
        if not waiting and (chosen or not job.unstarted):
            if request.ids and (held or job.id not in self._ledger.jobs):
                raise BrokerError(f"Job {Selector(job.id, chosen)} is not waiting.", Code.CONFLICT)
            if not job.held:
                return False
        changed = [task for task in waiting if task.state is old]
        for task in changed:
            self._ledger.move(job, task, new)
        if chosen or (job.held == held and not changed):
            return bool(changed)
        self._ledger.set_held(job, held)
        return True

    def _requeue(self, request: Requeue, job: Job, chosen: Indices | None) -> bool:
        only_failed = request.only is not None
        if job.spec.launch.interactive:
            raise BrokerError(f"Job {job.id} is interactive, so it cannot run again.", Code.CONFLICT)
        ended = [
            task
            for task in self._ledger.ended_tasks(job.id).values()
            if (not chosen or indices.contains(chosen, task.index))
            and not (only_failed and task.state is State.SUCCEEDED)
        ]
        skipped = indices.common(job.skipped, chosen) if chosen else job.skipped
        live = [] if only_failed else self._ledger.live_among(job, chosen)
        running = [task for task in live if task.state not in WAITING]
        if ended or skipped:
            self._offers.judge(job, job.spec.needs)
            self._dependencies.check(job.spec)
        for task in running:
            self._stop(job, task, Stopping.REQUEUE)
        if ended or skipped:
            self._ledger.reopen(job, ended, skipped)
            self._dependencies.admit(job, self._state.now_ms)
        return bool(ended or skipped or running)

    def _signal(self, request: SendSignal, job: Job, chosen: Indices | None) -> bool:
        running = running_tasks(self._ledger, job, chosen)
        if not running:
            refuse_if_delegated(self._ledger, job, chosen)
            raise BrokerError(f"Job {Selector(job.id, chosen)} is not running.", Code.CONFLICT)
        for attempt in map(attempt_of, running):
            for name in attempt.hosts_left:
                orders = self._roster.orders(self._roster.hosts[name])
                orders.signal.append(Signal(attempt.id, request.signal, request.to_steps))
        return True


def _trying_all(changes: Iterable[Callable[[], bool]]) -> Steered:
    """One job that cannot be steered does not stop the others."""
    steered = Steered(0, [])
    for change in changes:
        try:
            steered.changed += change()
        except BrokerError as error:
            if len(steered.problems) < messages.MAX_IDS:
                steered.problems.append(str(error))
    return steered


def _in_states(state: State, request: Steer) -> bool:
    return not request.states or state in request.states


def _matches(job: Job, request: Steer) -> bool:
    return (
        request.owner in (None, job.owner)
        and request.queue in (None, job.spec.needs.queue)
        and (request.name is None or fnmatchcase(job.spec.name, request.name.replace("[", "[[]")))
    )
