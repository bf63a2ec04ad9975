"""Requests about reservations, and what the end of one does to its jobs."""

from collections.abc import Iterable

from msgspec.structs import replace

from broker_daemon.core.attempts import Attempts
from broker_daemon.core.dependencies import Dependencies
from broker_daemon.core.events import Handlers
from broker_daemon.core.ledger import WAITING
from broker_daemon.core.matching import AdMatcher
from broker_daemon.core.reservations.definitions import definition_from
from broker_daemon.core.reservations.views import status_of
from broker_daemon.core.roster import Roster
from broker_daemon.core.settings import SiteSettings
from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import Job, Outcome, State, Stopping
from broker_daemon.model.principals import Caller, checked_name
from broker_daemon.model.reservations import Definition, Repeat, Reservation, ReservationState
from broker_daemon.model.spelling import listed
from broker_daemon.model.units import format_duration, parse_duration_s
from broker_daemon.planner.reservations.planner import ReservingPlanner
from broker_daemon.planner.reservations.registry import Remarks, Rules
from broker_daemon.policies.order import FirstComeFirstServed
from broker_daemon.policies.quotas import build_quota
from broker_daemon.protocol import reservations as messages
from broker_daemon.protocol.reservations import OneReservation, ReservationStatus, Reserve, UpdateReservation

MAX_WINDOWS_OF_A_USER = 20_000


def build_planner(settings: SiteSettings, matcher: AdMatcher) -> ReservingPlanner:
    rules = Rules(build_quota(settings.reservations), 1000 * parse_duration_s(settings.reservations.horizon))
    return ReservingPlanner(settings.planner, settings.order, matcher, rules, FirstComeFirstServed)


class Reservations:
    def __init__(
        self,
        state: SiteState,
        planner: ReservingPlanner,
        matcher: AdMatcher,
        roster: Roster,
        attempts: Attempts,
        dependencies: Dependencies,
    ) -> None:
        self._state = state
        self._planner = planner
        self._registry = planner.registry
        self._matcher = matcher
        self._roster = roster
        self._attempts = attempts
        self._dependencies = dependencies
        self._has_heard_hosts = False
        self._degraded: set[int] = set()

    def handlers(self) -> Handlers:
        return {
            messages.ADD_RESERVATION: self._add,
            messages.UPDATE_RESERVATION: self._update,
            messages.REMOVE_RESERVATION: self._remove,
        }

    def tend(self) -> None:
        """Once a turn, before the queue is planned."""
        now_ms, orphans = self._state.now_ms, self._planner.reserved_jobs.orphans
        if ended := self._registry.tend(now_ms, self._may_rebind()):
            # What still runs is ended by its own time limit, or has ended and is yet to be reported.
            for job in self._jobs_of({reservation.id for reservation in ended}):
                self._cancel(job, f"Reservation {job.spec.needs.reservation} ended.")
        while orphans:
            job_id, reservation_id = orphans.popitem()
            orphan = self._state.ledger.jobs.get(job_id)
            if orphan and orphan.spec.needs.reservation == reservation_id:
                is_live = reservation_id in self._registry.live
                cause = f"no longer admits {orphan.owner}" if is_live else "is over"
                self._cancel(orphan, f"Reservation {reservation_id} {cause}.")
        if self._state.ledger.endings:
            self._dependencies.settle(now_ms)
        if self._registry.changed:
            self._save()

    def wake_ms(self) -> int:
        return self._registry.wake_ms(self._state.now_ms, self._has_heard_hosts)

    def _may_rebind(self) -> bool:
        """After a restart every host seems down until it has had time to report."""
        if not self._has_heard_hosts and self._registry.live:
            has_waited = self._state.listened_ms > 1000 * self._state.settings.silence_s
            self._has_heard_hosts = has_waited or all(host.is_up for host in self._roster.hosts.values())
        return self._has_heard_hosts

    def _add(self, caller: Caller, request: Reserve, now_ms: int) -> ReservationStatus:
        counters, owner = self._state.counters, caller.principal.name
        definition = definition_from(request, None, now_ms, self._horizon_ms())
        reservation = _described(
            Reservation(counters.next_reservation_id, owner, definition, now_ms, caller.groups), request
        )
        self._check(caller, reservation)
        remarks = self._registry.add(reservation, now_ms)
        counters.next_reservation_id += 1
        self._state.changes.counters = counters
        return self._answer(reservation, remarks)

    def _update(self, caller: Caller, request: UpdateReservation, now_ms: int) -> ReservationStatus:
        old = self._steerable(caller, request.id)
        base = _as_it_lies(old, request, now_ms)
        definition = definition_from(request, base, now_ms, self._horizon_ms())
        new = _described(replace(old, definition=definition, accepted_ms=now_ms), request)
        compared = replace(definition, zone=base.zone) if base.repeat is Repeat.NEVER else definition
        if compared == base:
            old.name, old.allow, old.deny = new.name, new.allow, new.deny
            new = self._registry.changed[old.id] = old
            remarks = Remarks(has_skipped=False, moved=[])
        else:
            self._check(caller, new)
            remarks = self._registry.swap(new, now_ms)
        if request.allow is not None or request.deny is not None:
            for job in self._jobs_of({new.id}):
                if not new.admits(job.owner, job.groups):
                    self._cancel(job, f"User {job.owner} may no longer use reservation {new.id}.")
        return self._answer(new, remarks)

    def _remove(self, caller: Caller, request: OneReservation, now_ms: int) -> ReservationStatus:
        reservation = self._steerable(caller, request.id)
        self._registry.remove(reservation, now_ms)
        reservation.removed_by = caller.principal.name
        for job in self._jobs_of({reservation.id}):
            for task in list(self._state.ledger.live_tasks(job.id).values()):
                if task.state is State.RUNNING:
                    self._attempts.stop(job, task, Stopping.CANCEL)
            self._cancel(job, f"Reservation {reservation.id} was removed by {reservation.removed_by}.")
        return status_of(reservation, now_ms)

    def _steerable(self, caller: Caller, reservation_id: int) -> Reservation:
        self.tend()  # it may have ended since the last turn
        reservation = self._registry.live.get(reservation_id)
        if reservation is None:
            raise BrokerError(f"There is no reservation {reservation_id}, or it is over.", Code.NOT_FOUND)
        if not caller.may_steer(reservation.owner):
            raise BrokerError(f"Reservation {reservation_id} belongs to {reservation.owner}.", Code.FORBIDDEN)
        return reservation

    def _check(self, caller: Caller, reservation: Reservation) -> None:
        definition, owner = reservation.definition, reservation.owner
        if definition.hosts and not caller.is_admin:
            raise BrokerError(
                "Only admins can reserve hosts by name. Ask for resources, and narrow them with --require.",
                Code.FORBIDDEN,
            )
        for name in definition.hosts:
            if not self._roster.find(name).record.capacity:
                raise BrokerError(
                    f"Host {name} has not yet said what it has. Start its agent.", Code.CONFLICT
                )
        for stage in definition.stages:
            self._matcher.check(stage.needs, owner, self._state.now_ms)
        if len(self._planner.schedule.windows) >= MAX_WINDOWS_OF_A_USER:
            held = (
                len(slots)
                for each, slots in self._planner.schedule.booked.items()
                if self._registry.live[each].owner == owner
            )
            if sum(held) >= MAX_WINDOWS_OF_A_USER:
                raise BrokerError(
                    f"User {owner} holds {MAX_WINDOWS_OF_A_USER:,} windows, which is the limit. Remove some.",
                    Code.TOO_LARGE,
                )

    def _answer(self, reservation: Reservation, remarks: Remarks) -> ReservationStatus:
        settings, status = self._state.settings, status_of(reservation, self._state.now_ms)
        offset_s, notes = settings.planner.kill_after_s, []
        last = reservation.windows[-1]
        if not reservation.definition.hosts and last.end_ms - last.start_ms <= 1000 * offset_s:
            notes.append(
                f"No job can run in so short a window: its last {format_duration(offset_s)} are kept "
                "for jobs to stop."
            )
        if not settings.jobs.impose_limits and status.state is ReservationState.PENDING:
            notes.append(
                "Until it has ended, other jobs can start on what it holds only if they have a --time."
            )
        if remarks.has_skipped:
            notes.append("So much is booked that not every start was tried. A better time may be free.")
        if remarks.moved:
            notes.append(f"Reservations moved to other hosts: {listed(list(map(str, remarks.moved)))}.")
        status.notes = tuple(notes)
        return status

    def _jobs_of(self, reservation_ids: set[int]) -> Iterable[Job]:
        """Newest first, so that a pipeline's later jobs are cancelled and not set off by the earlier ones."""
        jobs = reversed(self._state.ledger.jobs.values())
        return [job for job in jobs if job.spec.needs.reservation in reservation_ids]

    def _cancel(self, job: Job, cause: str) -> None:
        """All of it that does not run."""
        ledger, outcome, now_ms = self._state.ledger, Outcome(message=cause), self._state.now_ms
        for task in list(ledger.live_tasks(job.id).values()):
            if task.state in WAITING:
                ledger.end(job, task, State.CANCELLED, outcome, now_ms)
        ledger.skip(job, None, outcome, now_ms)

    def _save(self) -> None:
        state = self._state
        for reservation in self._registry.changed.values():
            state.changes.reservations[reservation.id] = reservation
            is_degraded = reservation.state(state.now_ms) is ReservationState.DEGRADED
            if is_degraded != (reservation.id in self._degraded):
                self._degraded ^= {reservation.id}
                news = "degraded" if is_degraded else "no longer degraded"
                state.notices.append(f"Reservation {reservation.id} of {reservation.owner} is {news}")
        self._registry.changed.clear()

    def _horizon_ms(self) -> int:
        return self._state.now_ms + self._registry.rules.horizon_ms


def _described(reservation: Reservation, request: Reserve) -> Reservation:
    for name in (*(request.allow or ()), *(request.deny or ())):
        checked_name(name.removeprefix("@"), "user or group")
    return replace(
        reservation,
        name=request.name or reservation.name,
        allow=reservation.allow if request.allow is None else request.allow,
        deny=reservation.deny if request.deny is None else request.deny,
    )


def _as_it_lies(reservation: Reservation, request: UpdateReservation, now_ms: int) -> Definition:
    """A simple reservation that has begun, or is given an end, counts from the start that it was granted."""
    definition, first = reservation.definition, reservation.windows[0]
    fixed = replace(
        definition, is_fixed=True, arrival_ms=first.start_ms, deadline_ms=reservation.windows[-1].end_ms
    )
    is_simple = not definition.is_fixed and fixed.is_pinned and definition.repeat is Repeat.NEVER
    return fixed if is_simple and (first.start_ms <= now_ms or request.end_ms is not None) else definition
