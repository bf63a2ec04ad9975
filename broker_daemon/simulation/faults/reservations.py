"""Users book windows and run jobs in them, and the promises that go with that."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

from broker_daemon.core.events import Effects
from broker_daemon.model.jobs import Attempt, Job, State
from broker_daemon.model.needs import Grant
from broker_daemon.model.reservations import Arrangement, Reservation, Window
from broker_daemon.protocol.reservations import (
    ADD_RESERVATION,
    REMOVE_RESERVATION,
    UPDATE_RESERVATION,
    OneReservation,
    ReservationStatus,
    Reserve,
    StageWants,
    UpdateReservation,
)
from broker_daemon.simulation.faults.clients import Call
from broker_daemon.simulation.faults.invariants import Invariant, require
from broker_daemon.simulation.faults.outcomes import EndsAreTrue
from broker_daemon.simulation.faults.sites import USERS, SimulatedSite
from broker_daemon.simulation.faults.workloads import Jobs
from broker_daemon.simulation.faults.world import SECOND

_STAGES = (StageWants(cpus=1, duration=15), StageWants(cpus=2, duration=20))
_REQUESTS: list[dict[str, Any]] = [
    *({"cpus": 1}, {"cpus": 2}, {"cpus": 2}, {"count": 2, "gang": 1}),
    {"resources": ("/host=2/core=1",)},
    {"stages": _STAGES, "arrangement": Arrangement.ORDER_NO_GAP},
]


class JobsAndReservations(Jobs):
    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._held: list[ReservationStatus] = []

    def begin(self) -> None:
        super().begin()
        self._reserve()
        self.scatter(self.random.randint(2, 6), self._reserve)
        self.sometimes(6, self._change)
        self.sometimes(2, self._remove)
        self.sometimes(1, self._plan_maintenance)

    def tidy(self) -> None:
        """After the clock was set back by a day, a window would be that far off."""
        super().tidy()
        for reservation in self.site.disk.lookups.snapshot().reservations:
            if reservation.ended_ms is None and reservation.windows[-1].end_ms > self._in(120):
                self.site.admin.call(REMOVE_RESERVATION, OneReservation(reservation.id))

    def _in(self, seconds: int) -> int:
        return self.site.daemon.wall_clock_ms + seconds * SECOND

    def _reserve(self) -> None:
        soon_ms = self._in(self.random.randrange(30))
        timing = self.random.choice([{"start_ms": soon_ms}, {"deadline_ms": soon_ms + 200 * SECOND}])
        fields: dict[str, Any] = {**self.random.choice(_REQUESTS), **timing}
        request = Reserve(duration=self.random.choice([10, 30, 60]), allow=USERS, **fields)
        self.site.users[self.random.choice(USERS)].call(ADD_RESERVATION, request, self._on_reserved)

    def _on_reserved(self, status: ReservationStatus | None) -> None:
        if status:
            self._held.append(status)
            self._shapes.append({"reservation": status.id})
            for _ in range(0 if self.world.is_calm else self.random.randint(1, 4)):
                self.world.after(self.random.randrange(20 * SECOND), self._submit)

    def _change(self) -> None:
        if self._held:
            status = self.random.choice(self._held)
            changes: list[dict[str, Any]] = [{"duration": 20}, {"duration": 90}, {"cpus": 1}, {"cpus": 3}]
            request = UpdateReservation(id=status.id, **self.random.choice(changes))
            self.site.users[status.owner].call(UPDATE_RESERVATION, request)

    def _remove(self) -> None:
        if self._held:
            status = self.random.choice(self._held)
            self.site.users[status.owner].call(REMOVE_RESERVATION, OneReservation(status.id))

    def _plan_maintenance(self) -> None:
        request = Reserve(
            hosts=(self.random.choice(self.site.hosts).name,), arrival_ms=self._in(5), duration=20
        )
        self.site.admin.call(ADD_RESERVATION, request)


class EndsAreTrueWithReservations(EndsAreTrue):
    """A job may also be cancelled because its reservation is over."""

    def _check_cancelled(self, job: Job, index: int) -> None:
        live = {each.id for each in self.site.disk.lookups.snapshot().reservations if each.ended_ms is None}
        is_over = job.spec.needs.reservation is not None and job.spec.needs.reservation not in live
        if not is_over:
            super()._check_cancelled(job, index)


class PromisesAreKept(Invariant):
    """Checked from the stored records alone, without the planner's timelines."""

    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._issued: set[int] = set()
        self._ordered: set[int] = set()  # attempts
        self._latest_ms = 0  # a window that has closed stays closed if the clock is set back

    def acknowledged(self, call: Call, answer: Any) -> None:
        if call.operation is ADD_RESERVATION:
            require(answer.id not in self._issued, f"reservation id {answer.id} was issued twice")
            self._issued.add(answer.id)
            require(answer.id in self._stored(), f"reservation {answer.id} was acknowledged, and is lost")

    def committed(self, effects: Effects) -> None:
        now_ms = self.site.daemon.wall_clock_ms
        self._latest_ms = max(self._latest_ms, now_ms)
        running = [
            (task.job_id, task.attempt) for task in effects.changes.tasks if task.state is State.RUNNING
        ]
        begun = [
            (job_id, attempt) for job_id, attempt in running if attempt and attempt.id not in self._ordered
        ]
        if not begun and not effects.changes.reservations:
            return
        snapshot = self.site.disk.lookups.snapshot()
        live = [reservation for reservation in snapshot.reservations if reservation.ended_ms is None]
        inside = {job.id: job.spec.needs.reservation for job in snapshot.jobs}
        outsiders = [
            t.attempt
            for t in snapshot.tasks
            if t.state is State.RUNNING and t.attempt and not inside[t.job_id]
        ]
        windows = [window for each in live for window in each.windows if window.end_ms > self._latest_ms]
        room = partial(self._check_room, {host.name: host.capacity for host in snapshot.hosts}, windows)
        for window in windows:
            room(window.grants, max(window.start_ms, self._latest_ms), ())
        for job_id, attempt in begun:
            self._ordered.add(attempt.id)
            if attempt.unconfirmed:
                continue
            if inside[job_id]:
                self._check_guest(attempt, [each for each in live if each.id == inside[job_id]])
            else:
                for at_ms in {max(window.start_ms, self._latest_ms) for window in windows}:
                    room(attempt.grants if at_ms < self._due_ms(attempt) else (), at_ms, outsiders)

    def _check_room(
        self,
        capacities: dict[str, Any],
        windows: list[Window],
        grants: Iterable[Grant],
        at_ms: int,
        attempts: Iterable[Attempt],
    ) -> None:
        held = [window.grants for window in windows if window.start_ms <= at_ms < window.end_ms]
        held += [attempt.grants for attempt in attempts if self._due_ms(attempt) > at_ms]
        for host in (grant.host for grant in grants):
            total = sum(
                (Counter(g.resources) for each in held for g in each if g.host == host), Counter[str]()
            )
            require(total <= Counter(capacities[host]), f"{dict(total)} of {host} are promised for {at_ms}")

    def _check_guest(self, attempt: Attempt, reservations: list[Reservation]) -> None:
        hosts = {grant.host for grant in attempt.grants}
        is_inside = any(
            window.start_ms <= attempt.started_ms
            and self._due_ms(attempt) <= window.end_ms
            and hosts <= {grant.host for grant in window.grants}
            for reservation in reservations
            for window in reservation.windows
        )
        require(is_inside, f"attempt {attempt.id} runs outside its reservation")

    def _due_ms(self, attempt: Attempt) -> int:
        assert self.site.daemon.core and attempt.time_limit_s
        offset_s = self.site.daemon.core.state.settings.planner.kill_after_s
        return attempt.started_ms + (attempt.time_limit_s + offset_s) * SECOND

    def _stored(self) -> set[int]:
        return {each for (each,) in self.site.disk.lookups.database.execute("SELECT id FROM reservations")}
