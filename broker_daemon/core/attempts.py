"""An attempt from its order to its end, and what then becomes of its task."""

import math

from msgspec.structs import replace

from broker_daemon.core.roster import Host, Roster
from broker_daemon.core.scheduling import LONGEST_BACK_OFF_MS, Scheduler, needs_of
from broker_daemon.core.state import SiteState
from broker_daemon.model.jobs import Attempt, Job, Outcome, Reason, State, Stopping, Task
from broker_daemon.model.needs import MEMORY
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.jobs import Booking
from broker_daemon.planner.reservations.planner import ReservingPlanner
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.agents import Exit, Start, Stop

FAULTS_BEFORE_DRAIN = 3
# A job that no host can launch must end some time, even if each blames itself.
MAX_FREE_LAUNCHES = 20
DYING_S = 3  # from KILL until a keeper has seen the last process go
RESTORED = "It was unfinished in the backup that was restored, and may have run since. Release or cancel it."
STOP_CAUSES = {
    Stopping.CANCEL: "cancelled",
    Stopping.REQUEUE: "requeued",
    None: "ended on another of its hosts",
}


def attempt_of(task: Task) -> Attempt:
    assert task.attempt is not None
    return task.attempt


def _is_own_success(report: Exit) -> bool:
    return report.outcome.reason is Reason.EXIT and report.outcome.exit_code == 0 and not report.stopped


class Attempts:
    def __init__(
        self, state: SiteState, planner: ReservingPlanner, roster: Roster, scheduler: Scheduler
    ) -> None:
        self._state = state
        self._ledger = state.ledger
        self._planner = planner
        self._roster = roster
        self._scheduler = scheduler
        self._bookings: dict[int, Booking] = {}

    def start(self, booking: Booking) -> None:
        job = self._ledger.jobs[booking.job_id]
        task = self._scheduler.take_task(job)
        attempt = Attempt(
            self._state.take_attempt_id(),
            task.attempt.number + 1 if task.attempt else 1,
            booking.grants,
            self._state.now_ms,
            booking.time_limit_s,
            booking.weight,
            tuple([grant.host for grant in booking.grants]),
        )
        self._ledger.start(job, task, attempt)
        self._track(task, booking)
        for name in attempt.hosts_left:
            self.order(self._roster.hosts[name], task)

    def resume(self, task: Task) -> None:
        """Follow an attempt that is already running."""
        job, attempt = self._ledger.jobs[task.job_id], attempt_of(task)
        booking = Booking(
            job.id,
            job.owner,
            job.groups,
            needs_of(job, task),
            attempt.grants,
            attempt.started_ms,
            attempt.time_limit_s,
            attempt.weight,
        )
        self._planner.resume(booking)
        self._track(task, booking)

    def order(self, host: Host, task: Task) -> None:
        """Tell the host what it should be doing about this attempt."""
        job, attempt = self._ledger.jobs[task.job_id], attempt_of(task)
        if attempt.stopping or attempt.outcome:
            self._roster.orders(host).stop.append(Stop(attempt.id, STOP_CAUSES[attempt.stopping]))
            return
        spec, needs = job.spec, job.spec.needs
        names_memory = needs.memory_mb is not None or needs.memory_per_cpu_mb is not None
        start = Start(
            attempt.id,
            attempt.number,
            job.id,
            task.index if spec.array else None,
            spec.name,
            job.owner,
            spec.launch,
            attempt.grants,
            attempt.time_limit_s,
            enforce_memory=names_memory or self._state.settings.jobs.impose_limits,
            leased=spec.retries > 0,
            origin_job_id=job.origin.job_id if job.origin else None,
        )
        self._roster.orders(host).start.append(start)

    def stop(self, job: Job, task: Task, stopping: Stopping) -> None:
        attempt = attempt_of(task)
        if attempt.stopping is not Stopping.CANCEL:
            attempt.stopping = stopping
        self._ledger.touch(job, task)
        self._order_everywhere(task)

    def check_limit(self, tasks: list[Task], limit_s: int) -> None:
        """Raises if a reservation stands in the way of running them for so long."""
        bookings = [self._bookings[attempt_of(task).id] for task in tasks]
        self._planner.check_limit(bookings, limit_s, self._state.now_ms)

    def set_limit(self, job: Job, task: Task, limit_s: int) -> None:
        attempt = attempt_of(task)
        self._planner.set_limit(self._bookings[attempt.id], limit_s)
        attempt.time_limit_s = limit_s
        self._ledger.touch(job, task)
        for name in attempt.hosts_left:
            self._roster.orders(self._roster.hosts[name]).limits.append((attempt.id, limit_s))

    def exited(self, host: Host, report: Exit) -> None:
        task = host.tasks[report.attempt]
        attempt = attempt_of(task)
        if report.stopped and attempt.unconfirmed and not attempt.stopping and not attempt.outcome:
            self.lose(host, task, RESTORED)  # it was stopped after the backup, and nobody knows why
            return
        if attempt.outcome and host.name == attempt.grants[0].host and _is_own_success(report):
            # The command had finished before the trouble on another host, whose news came sooner.
            attempt.outcome = replace(
                attempt.outcome, reason=Reason.EXIT, exit_code=0, signal=None, message=None
            )
            attempt.excused = False
        excused = report.lease_ended or (report.host_fault and attempt.number < MAX_FREE_LAUNCHES)
        self._note_health(host, report)
        self._leave(host, task, report.outcome, excused, self._state.now_ms - report.ago_ms)

    def lose(self, host: Host, task: Task, cause: str, *, excused: bool = False) -> None:
        self._state.notices.append(f"Job {self._ledger.jobs[task.job_id].id_of(task.index)}: {cause}")
        self._leave(host, task, Outcome(Reason.HOST_LOST, message=cause), excused, self._state.now_ms)

    def lose_overdue(self, host: Host) -> None:
        """Give up on what cannot still be running on a host that has been silent for a whole lease."""
        settings = self._state.settings
        grace_s = settings.planner.kill_after_s + DYING_S
        # An order can be late, but a host starts nothing once its lease has run out.
        last_chance_ms = host.heard_listened_ms + 1000 * parse_duration_s(settings.jobs.lease)
        for task in list(host.tasks.values()):
            attempt = attempt_of(task)
            ran_s = (self._state.listened_ms - host.seen_listened_ms.get(attempt.id, last_chance_ms)) / 1000
            if self._ledger.jobs[task.job_id].spec.retries:
                self.lose(host, task, f"Host {host.name} was silent past the job's lease.", excused=True)
            elif attempt.time_limit_s is not None and ran_s > attempt.time_limit_s + grace_s:
                self.lose(host, task, f"Host {host.name} was silent past the job's time limit.")

    def _track(self, task: Task, booking: Booking) -> None:
        attempt = attempt_of(task)
        self._bookings[attempt.id] = booking
        for name in attempt.hosts_left:
            self._roster.hosts[name].tasks[attempt.id] = task

    def _order_everywhere(self, task: Task) -> None:
        for name in attempt_of(task).hosts_left:
            self.order(self._roster.hosts[name], task)

    def _note_health(self, host: Host, report: Exit) -> None:
        if not report.host_fault:
            if report.outcome.reason not in (Reason.LAUNCH_FAILED, None):
                host.launch_faults = 0
            return
        host.launch_faults += 1
        if host.launch_faults >= FAULTS_BEFORE_DRAIN and host.record.drained is None:
            host.record.drained = (
                f"{host.launch_faults} jobs in a row failed to launch: {report.outcome.message}"
            )
            self._state.notices.append(f"Drained host {host.name}, as {host.record.drained}")
            self._roster.save(host)

    def _leave(self, host: Host, task: Task, outcome: Outcome, excused: bool, at_ms: int) -> None:
        """The attempt has gone from one host. The first to go decides the outcome."""
        job, attempt = self._ledger.jobs[task.job_id], attempt_of(task)
        del host.tasks[attempt.id]
        host.seen_listened_ms.pop(attempt.id, None)
        attempt.hosts_left = tuple([name for name in attempt.hosts_left if name != host.name])
        is_first = attempt.outcome is None
        if attempt.outcome is None:
            attempt.outcome, attempt.excused = outcome, excused
        else:
            attempt.outcome = replace(
                attempt.outcome,
                cpu_ms=attempt.outcome.cpu_ms + outcome.cpu_ms,
                peak_memory_kb=max(attempt.outcome.peak_memory_kb, outcome.peak_memory_kb),
            )
        if not attempt.hosts_left:
            attempt.ended_ms = max(at_ms, attempt.started_ms)
            self._state.changes.ended_attempts.append((job.owner, attempt))
            self._planner.release(self._bookings.pop(attempt.id), self._state.now_ms)
            self._conclude(job, task, attempt.outcome, attempt.ended_ms)
            return
        self._ledger.touch(job, task)
        if is_first:
            self._order_everywhere(task)

    def _conclude(self, job: Job, task: Task, outcome: Outcome, at_ms: int) -> None:
        attempt = attempt_of(task)
        again = State.HELD if job.held else State.PENDING
        if attempt.stopping is Stopping.CANCEL:
            self._ledger.end(job, task, State.CANCELLED, outcome, at_ms)
        elif attempt.unconfirmed and outcome.reason is Reason.HOST_LOST:
            job.note = RESTORED
            self._ledger.move(job, task, State.HELD)
        elif attempt.stopping is Stopping.REQUEUE or attempt.excused:
            self._ledger.move(job, task, again)
        elif outcome.reason is Reason.EXIT and outcome.exit_code == 0:
            self._ledger.end(job, task, State.SUCCEEDED, outcome, at_ms)
        elif task.retries_used < job.spec.retries and self._grow_memory(job, task, outcome):
            delay_ms = 1000 * parse_duration_s(self._state.settings.jobs.retry_delay) << task.retries_used
            task.not_before_ms = self._state.now_ms + min(delay_ms, LONGEST_BACK_OFF_MS)
            task.retries_used += 1
            self._ledger.move(job, task, again)
        else:
            self._ledger.end(job, task, State.FAILED, outcome, at_ms)

    def _grow_memory(self, job: Job, task: Task, outcome: Outcome) -> bool:
        """False when a retry would need more than any host has."""
        if outcome.reason is not Reason.OUT_OF_MEMORY or job.spec.retry_memory_factor == 1:
            return True
        had_mb = max(grant.resources.get(MEMORY, 0) for grant in attempt_of(task).grants)
        grown = replace(task, memory_mb=math.ceil(had_mb * job.spec.retry_memory_factor))
        if self._scheduler.never_fits(Candidate(job.owner, job.groups, needs_of(job, grown), 1)):
            return False
        task.memory_mb = grown.memory_mb
        return True
