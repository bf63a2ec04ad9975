"""The planner with reservations: it hands the jobs that name one to `Guests`, and keeps the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Grant, Needs, Resources
from broker_daemon.model.units import format_duration
from broker_daemon.planner.jobs import Booking, Pass, Waiting
from broker_daemon.planner.ledger import Hold
from broker_daemon.planner.matcher import Matcher
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.planner import DEFAULT_BUDGET, Planner
from broker_daemon.planner.reservations.desk import Desk, Terms
from broker_daemon.planner.reservations.diary import Diary, Slot
from broker_daemon.planner.reservations.explaining import explain_guest, reservation_in_the_way
from broker_daemon.planner.reservations.guests import Guests
from broker_daemon.planner.reservations.vacancy import is_overbooked
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.planner.shapes import Shape
from broker_daemon.planner.timeline import Timeline
from broker_daemon.protocol.why import Explanation

_SETTLING_BUDGET = 10**7  # every overdue task must be seen as overdue before its room is promised


class ReservingPlanner(Planner):
    def __init__(
        self,
        settings: PlannerSettings,
        order: QueueOrder,
        matcher: Matcher,
        terms: Terms,
        guest_order: Callable[[], QueueOrder],
    ) -> None:
        super().__init__(settings, order, matcher)
        self.diary = Diary(self._cluster)
        self.desk = Desk(self.diary, self._ledger, terms, self._settled)
        self.guests = Guests(self.diary, self._ledger, self.desk.live, guest_order)

    def set_host(self, number: int, name: str, capacity: Resources, is_open: bool, now_ms: int) -> None:
        cluster, host = self._cluster, self._cluster.hosts.by_number.get(number)
        version, kind = cluster.version, host and host.kind
        super().set_host(number, name, capacity, is_open, now_ms)
        if cluster.version != version:
            self.desk.repairs.notice_host(name, is_resized=host is not None and host.kind != kind)

    def remove_host(self, number: int, now_ms: int) -> None:
        if host := self._cluster.hosts.by_number.get(number):
            self.desk.repairs.give_up_host(host.name)
        super().remove_host(number, now_ms)

    def check(self, needs: Needs, owner: str, groups: tuple[str, ...]) -> None:
        if needs.reservation is None:
            return super().check(needs, owner, groups)
        for pool in self._shape(needs, owner, groups).pools:
            if pool.refusal:
                raise BrokerError(pool.refusal, Code.REFUSED)
        return self.guests.check(needs, owner, groups)

    def longest_time_s(self, needs: Needs) -> int | None:
        if needs.reservation is None:
            return super().longest_time_s(needs)
        return self.guests.longest_time_s(needs)

    def never_fits(self, needs: Needs, owner: str, now_ms: int, groups: tuple[str, ...] = ()) -> str | None:
        if needs.reservation is None:
            return super().never_fits(needs, owner, now_ms, groups)
        self._cluster.advance(now_ms)
        return self.guests.never_fits(needs, owner)

    def enqueue(self, job: Waiting) -> None:
        if self.guests.waiting:
            self.guests.dequeue(job.job_id)
        if job.needs.reservation is None:
            super().enqueue(job)
        else:
            super().dequeue(job.job_id)
            self.guests.enqueue(job)

    def dequeue(self, job_id: int) -> None:
        if self.guests.waiting:
            self.guests.dequeue(job_id)
        super().dequeue(job_id)

    def plan(self, now_ms: int, budget: int = DEFAULT_BUDGET) -> Pass:
        if not self.guests.waiting:
            return super().plan(now_ms, budget)
        self._advance(now_ms, budget)
        inside = self.guests.plan(now_ms, budget)
        outside = super().plan(now_ms, budget)
        wakes = [wake_ms for wake_ms in (inside.wake_ms, outside.wake_ms) if wake_ms is not None]
        unfinished = inside.unfinished or outside.unfinished
        return Pass(inside.started + outside.started, unfinished, min(wakes, default=None))

    def explain(self, job: Waiting, now_ms: int, is_own: bool = True) -> Explanation:
        if job.needs.reservation is None:
            return super().explain(job, now_ms, is_own)
        self._advance(now_ms)
        return explain_guest(self.guests, job, now_ms, is_own)

    def restore(
        self,
        job_id: int,
        owner: str,
        groups: tuple[str, ...],
        needs: Needs,
        grants: tuple[Grant, ...],
        start_ms: int,
        time_limit_s: int | None,
        weight: float,
    ) -> Booking:
        if needs.reservation is None:
            return super().restore(job_id, owner, groups, needs, grants, start_ms, time_limit_s, weight)
        booking = Booking(job_id, owner, groups, needs, grants, start_ms, time_limit_s, weight)
        self.guests.restore(booking)
        return booking

    def release(self, booking: Booking, now_ms: int) -> None:
        if booking.needs.reservation is None:
            super().release(booking, now_ms)
        else:
            self.guests.release(booking, now_ms)

    def set_limit(self, booking: Booking, time_limit_s: int | None, now_ms: int) -> None:
        if booking.needs.reservation is None:
            super().set_limit(booking, time_limit_s, now_ms)
        else:
            self.guests.set_limit(booking, time_limit_s)

    def check_limit(self, bookings: Sequence[Booking], time_limit_s: int, now_ms: int) -> None:
        """Raises if running all these tasks for longer would break a promise, or outlast their window."""
        outsiders = [booking for booking in bookings if booking not in self.diary.lodgings]
        for booking in bookings:
            slot = self.diary.lodgings.get(booking)
            if slot and time_limit_s > (most_s := self._limit_before(booking, slot.window.end_ms)):
                raise _too_long(booking, f"outlast reservation {slot.reservation.id}", most_s)
        with self._settled(now_ms):
            holds = {booking: self._holds.get(booking) or self.guests.holds[booking] for booking in outsiders}
            ends = {booking: hold.end_ms for booking, hold in holds.items()}
            for booking, hold in holds.items():
                self._ledger.set_limit(hold, booking.start_ms, time_limit_s)
            crossed = [(booking, self._crossed(hold, ends[booking])) for booking, hold in holds.items()]
            for booking, hold in holds.items():
                self._ledger.set_limit(hold, booking.start_ms, booking.time_limit_s)
        for booking, slot in crossed:
            if slot:
                most_s = self._limit_before(booking, max(slot.window.start_ms, ends[booking]))
                raise _too_long(booking, f"run into reservation {slot.reservation.id}", most_s)

    def _crossed(self, hold: Hold, from_ms: int) -> Slot | None:
        """The first window that has too little room beside a task, from a time to the task's end."""
        timelines = [
            *hold.on_hosts,
            *(each for each in hold.on_levels if each[0] is self._cluster.limits.counters),
        ]
        for slot in sorted(
            self.diary.overlapping(from_ms, hold.end_ms), key=lambda slot: slot.window.start_ms
        ):
            span = max(slot.window.start_ms, from_ms), min(slot.window.end_ms, hold.end_ms)
            promised = dict[Timeline, Resources](
                [*slot.parts, (self._cluster.limits.counters, slot.window.counters)]
            )
            for timeline, amounts in timelines:
                if is_overbooked(timeline, amounts.keys() & promised.get(timeline, {}).keys(), *span):
                    return slot
        return None

    def _limit_before(self, booking: Booking, end_ms: int) -> int:
        return (end_ms - booking.start_ms) // 1000 - self._cluster.settings.kill_after_s

    def _reserved(self, shape: Shape) -> str | None:
        return reservation_in_the_way(self.diary, shape)

    @contextmanager
    def _settled(self, now_ms: int) -> Iterator[None]:
        self._advance(now_ms, _SETTLING_BUDGET)
        try:
            with self._pacing.plans_lifted():
                yield
        finally:
            self.guests.forget_closed_windows()


def _too_long(booking: Booking, harm: str, most_s: int) -> BrokerError:
    return BrokerError(
        f"With that limit, job {booking.job_id} would {harm}. Its limit can be "
        f"{format_duration(max(most_s, 0))} at most, unless the reservation is changed.",
        Code.REFUSED,
    )
