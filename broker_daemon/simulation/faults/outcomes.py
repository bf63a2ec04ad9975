"""The promises about when a task may start, and about the state that it ends in."""

from collections import Counter, defaultdict
from typing import Any

from broker_daemon.core.events import Effects
from broker_daemon.model import indices
from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import ENDED, Attempt, Condition, Dependency, Job, Reason, State, Task
from broker_daemon.protocol.agents import REPORT, Orders, Start
from broker_daemon.protocol.envelope import Operation
from broker_daemon.protocol.jobs import CANCEL, OFFER, RELEASE, REQUEUE
from broker_daemon.simulation.faults.clients import Call
from broker_daemon.simulation.faults.hosts import Process
from broker_daemon.simulation.faults.invariants import Invariant, require
from broker_daemon.simulation.faults.sites import LEASE_S, SimulatedSite
from broker_daemon.simulation.faults.world import SECOND

_EVERY_JOB = 0
_MEETING = {
    Condition.SUCCESS: {State.SUCCEEDED},
    Condition.EACH: {State.SUCCEEDED},
    Condition.FAILURE: {State.FAILED, State.CANCELLED},
    Condition.ANY: ENDED,
}


class _Witness(Invariant):
    """Remembers what was asked for, and what ran."""

    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self.processes: dict[tuple[int, int], list[Process]] = defaultdict(list)  # by task
        self.in_doubt: set[int] = set()  # jobs that were there at a restore
        self._states: dict[tuple[int, int | None], set[State]] = defaultdict(set)  # all ever committed
        self._unseen: set[int] = set()
        self._asked: set[tuple[Operation[Any, Any], int]] = set()

    def requested(self, call: Call) -> None:
        job_ids = [Selector.parse(text).job_id for text in getattr(call.request, "ids", ())]
        self._asked.update((call.operation, job_id) for job_id in job_ids or [_EVERY_JOB])

    def spawning(self, process: Process) -> None:
        self.processes[process.task].append(process)

    def restored(self) -> None:
        self.in_doubt = {job.id for job in self.site.disk.jobs()}

    def was_asked(self, operation: Operation[Any, Any], job_id: int) -> bool:
        return not self._asked.isdisjoint([(operation, job_id), (operation, _EVERY_JOB)])

    def job(self, job_id: int) -> Job:
        job = self.site.disk.lookups.job(job_id)
        assert job, f"job {job_id} is lost"
        return job

    def committed(self, effects: Effects) -> None:
        for job in effects.changes.jobs:
            self._states[job.id, None].add(job.state)
            for index in indices.members(job.skipped):
                self._states[job.id, index].add(State.CANCELLED)
        for task in effects.changes.tasks:
            self._states[task.job_id, task.index].add(task.state)
        for request, _, _ in effects.answers[1:]:
            if request.operation is REQUEUE:  # it may have undone an end that no commit shows
                self._unseen.update(Selector.parse(text).job_id for text in request.body.ids)

    def awaited_ends(self, dependency: Dependency, index: int) -> frozenset[State]:
        """How the awaited job or task has ended: in several ways, if it was requeued."""
        job_id = dependency.job_id
        awaited_index = index if dependency.condition is Condition.EACH else dependency.index
        if job_id in self._unseen:
            return ENDED
        if self.was_asked(REQUEUE, job_id):
            return ENDED & self._states[job_id, awaited_index]
        return ENDED & {self.site.disk.state_of(self.job(job_id), awaited_index)}


class StartsAreDue(_Witness):
    """A task starts after its dependencies, never while held or cancelled, and only as often as asked."""

    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._ordered: set[int] = set()
        self._cancelled: set[int] = set()
        self._offered_held: set[str] = set()

    def requested(self, call: Call) -> None:
        super().requested(call)
        if call.operation is OFFER and call.request.hold:
            self._offered_held.add(call.request.name)

    def acknowledged(self, call: Call, answer: Any) -> None:
        if call.operation is CANCEL and not answer.problems:
            selectors = map(Selector.parse, call.request.ids)
            self._cancelled.update(each.job_id for each in selectors if each.tasks is None)

    def restored(self) -> None:
        super().restored()
        self._cancelled.clear()

    def committed(self, effects: Effects) -> None:
        super().committed(effects)
        for _, _, message in effects.messages:
            for start in message.start if isinstance(message, Orders) else ():
                if start.attempt not in self._ordered:
                    self._ordered.add(start.attempt)
                    self._check_start(self.job(start.job_id), start)

    def _check_start(self, job: Job, start: Start) -> None:
        index, name = start.index or 0, f"task {job.id_of(start.index or 0)}"
        for dependency in job.spec.after:
            is_met = self.awaited_ends(dependency, index) & _MEETING[dependency.condition]
            require(is_met, f"{name} started before {dependency} held")
        if job.spec.max_running and job.id not in self.in_doubt:
            require(job.running <= job.spec.max_running, f"job {job.id} runs too many tasks at once")
        is_released = self.was_asked(RELEASE, job.id)
        if self.was_asked(REQUEUE, job.id) or (is_released and job.id in self.in_doubt):
            return
        require(job.id not in self.in_doubt, f"{name} started after a restore, and nobody released it")
        require(job.id not in self._cancelled, f"{name} started after it was cancelled")
        require(is_released or job.spec.name not in self._offered_held, f"{name} started while held")
        if not job.spec.retries and len(start.grants) == 1:
            ran = [each for each in self.processes[job.id, index] if not each.failed_to_launch]
            require(not ran, f"{name} has no retries, and started again")


class EndsAreTrue(_Witness):
    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._heard_ms: dict[str, int] = {}
        self._host_clocks_ms: dict[str, int] = {}
        self._ended: set[int] = set()  # attempts

    def restored(self) -> None:
        super().restored()
        self._ended.clear()

    def spawning(self, process: Process) -> None:
        super().spawning(process)
        attempt = process.start.attempt
        require(attempt not in self._ended, f"attempt {attempt} started after the daemon took it for ended")

    def committed(self, effects: Effects) -> None:
        super().committed(effects)
        self._ended.update(attempt.id for _, attempt in effects.changes.ended_attempts)
        for task in effects.changes.tasks:
            if task.state in ENDED:
                self._check_task(self.job(task.job_id), task)
        for job in effects.ended:
            self._check_job(job)
        for request, _, _ in effects.answers:
            if request.operation is REPORT:
                self._hear(request.caller.principal.name, request.body.clock_ms)

    def _hear(self, host: str, clock_ms: int) -> None:
        if clock_ms >= self._host_clocks_ms.get(host, 0):  # a report that was overtaken is no sign of life
            self._host_clocks_ms[host], self._heard_ms[host] = clock_ms, self.site.world.now_ms

    def _check_job(self, job: Job) -> None:
        states = {index: self.site.disk.state_of(job, index) for index in indices.members(job.indices)}
        counted = Counter(succeeded=job.succeeded, failed=job.failed, cancelled=job.cancelled)
        require(Counter(states.values()) == counted, f"job {job.id} counts {counted}, and has {states}")
        worst = next(state for state in (State.FAILED, State.CANCELLED, State.SUCCEEDED) if counted[state])
        require(job.state is worst, f"job {job.id} is {job.state}, and has {states}")
        for index in indices.members(job.skipped):
            self._check_cancelled(job, index)

    def _check_task(self, job: Job, task: Task) -> None:
        processes, attempt = self.processes[job.id, task.index], task.attempt
        claim = f"task {job.id_of(task.index)} is {task.state} with {task.outcome}"
        parts = [each for each in processes if attempt and each.start.attempt == attempt.id]
        alive = [each for each in (parts if job.id in self.in_doubt else processes) if each.is_alive]
        require(not alive, f"{claim}, and still runs")
        if task.state is State.CANCELLED:
            self._check_cancelled(job, task.index)
            return
        assert attempt and task.outcome, claim
        command = next((each for each in parts if each.is_command), None)
        if task.state is State.SUCCEEDED:
            is_true = bool(command and command.succeeded)
        elif task.outcome.reason is Reason.HOST_LOST:
            is_true = self._has_lost_a_host(attempt)
        elif task.outcome.reason is Reason.TIMEOUT:
            is_true = any(each.was_stopped for each in parts) and not (
                command and command.succeeded and not self._has_lost_a_host(attempt)
            )
        elif task.outcome.reason is Reason.LAUNCH_FAILED:
            is_true = any(each.failed_to_launch for each in parts)
        else:
            is_true = bool(command and not command.was_stopped and command.outcome == task.outcome)
        require(is_true, f"{claim}, which is not what happened")

    def _has_lost_a_host(self, attempt: Attempt) -> bool:
        names, now_ms = {grant.host for grant in attempt.grants}, self.site.world.now_ms
        return any(
            host.has_crashed or now_ms - self._heard_ms.get(host.name, 0) > LEASE_S * SECOND
            for host in self.site.hosts
            if host.name in names
        )

    def _check_cancelled(self, job: Job, index: int) -> None:
        has_cause = self.was_asked(CANCEL, job.id) or any(
            self.awaited_ends(dependency, index) - _MEETING[dependency.condition]
            for dependency in job.spec.after
        )
        require(has_cause, f"task {job.id_of(index)} was cancelled for no cause")
