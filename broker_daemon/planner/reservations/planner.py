"""The planner with reservations: it hands the jobs that name one to `ReservedJobs`, and keeps the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs, Resources
from broker_daemon.model.units import format_duration
from broker_daemon.planner.capacity.timeline import Timeline
from broker_daemon.planner.jobs import Booking, Pass, Waiting
from broker_daemon.planner.matcher import Matcher
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.placement.holds import Hold
from broker_daemon.planner.placement.shapes import Shape
from broker_daemon.planner.planner import DEFAULT_BUDGET, Planner
from broker_daemon.planner.reservations.explaining import explain_reserved, reservation_in_the_way
from broker_daemon.planner.reservations.registry import Registry, Rules
from broker_daemon.planner.reservations.reserved_jobs import ReservedJobs
from broker_daemon.planner.reservations.schedule import Schedule, Slot
from broker_daemon.planner.reservations.vacancy import is_overbooked
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.protocol.why import Explanation

_SETTLING_BUDGET = 10**7  # every overdue task must be seen as overdue before its room is promised


class ReservingPlanner(Planner):
    def __init__(
        self,
        settings: PlannerSettings,
        order: QueueOrder,
        matcher: Matcher,
        rules: Rules,
        window_order: Callable[[], QueueOrder],
    ) -> None:
        super().__init__(settings, order, matcher)
        self.schedule = Schedule(self._cluster)
        self.registry = Registry(self.schedule, self._holds, rules, self._settled)
        self.reserved_jobs = ReservedJobs(self.schedule, self._holds, self.registry.live, window_order)

    def set_host(self, number: int, name: str, capacity: Resources, is_open: bool) -> None:
        cluster, host = self._cluster, self._cluster.hosts.by_number.get(number)
        version, kind = cluster.version, host and host.kind
        super().set_host(number, name, capacity, is_open)
        if cluster.version != version:
            self.registry.repairs.notice_host(name, is_resized=host is not None and host.kind != kind)

    def remove_host(self, number: int) -> None:
        if host := self._cluster.hosts.by_number.get(number):
            self.registry.repairs.give_up_host(host.name)
        super().remove_host(number)

    def check(self, needs: Needs, owner: str, groups: tuple[str, ...]) -> None:
        if needs.reservation is None:
            return super().check(needs, owner, groups)
        for pool in self._shape(needs, owner, groups).pools:
            if pool.refusal:
                raise BrokerError(pool.refusal, Code.REFUSED)
        return self.reserved_jobs.check(needs, owner, groups)

    def longest_time_s(self, needs: Needs) -> int | None:
        if needs.reservation is None:
            return super().longest_time_s(needs)
        return self.reserved_jobs.longest_time_s(needs)

    def never_fits(self, needs: Needs, owner: str, now_ms: int, groups: tuple[str, ...] = ()) -> str | None:
        if needs.reservation is None:
            return super().never_fits(needs, owner, now_ms, groups)
        self._cluster.advance(now_ms)
        return self.reserved_jobs.never_fits(needs, owner)

    def enqueue(self, job: Waiting) -> None:
        if self.reserved_jobs.waiting:
            self.reserved_jobs.dequeue(job.job_id)
        if job.needs.reservation is None:
            super().enqueue(job)
        else:
            super().dequeue(job.job_id)
            self.reserved_jobs.enqueue(job)

    def dequeue(self, job_id: int) -> None:
        if self.reserved_jobs.waiting:
            self.reserved_jobs.dequeue(job_id)
        super().dequeue(job_id)

    def plan(self, now_ms: int, budget: int = DEFAULT_BUDGET) -> Pass:
        if not self.reserved_jobs.waiting:
            return super().plan(now_ms, budget)
        self._advance(now_ms, budget)
        inside = self.reserved_jobs.plan(now_ms, budget)
        outside = super().plan(now_ms, budget)
        wakes = [wake_ms for wake_ms in (inside.wake_ms, outside.wake_ms) if wake_ms is not None]
        unfinished = inside.unfinished or outside.unfinished
        return Pass(inside.started + outside.started, unfinished, min(wakes, default=None))

    def explain(self, job: Waiting, now_ms: int, is_own: bool = True) -> Explanation:
        if job.needs.reservation is None:
            return super().explain(job, now_ms, is_own)
        self._advance(now_ms)
        return explain_reserved(self.reserved_jobs, job, now_ms, is_own)

    def resume(self, booking: Booking) -> None:
        if booking.needs.reservation is None:
            super().resume(booking)
        else:
            self.reserved_jobs.resume(booking)

    def release(self, booking: Booking, now_ms: int) -> None:
        if booking.needs.reservation is None:
            super().release(booking, now_ms)
        else:
            self.reserved_jobs.release(booking, now_ms)

    def set_limit(self, booking: Booking, time_limit_s: int | None) -> None:
        if booking.needs.reservation is None:
            super().set_limit(booking, time_limit_s)
        else:
            self.reserved_jobs.set_limit(booking, time_limit_s)

    def check_limit(self, bookings: Sequence[Booking], time_limit_s: int, now_ms: int) -> None:
        """Raises if running all these tasks for longer would break a promise, or outlast their window."""
        outsiders = [booking for booking in bookings if booking not in self.schedule.slot_of]
        for booking in bookings:
            slot = self.schedule.slot_of.get(booking)
            if slot and time_limit_s > (most_s := self._limit_before(booking, slot.window.end_ms)):
                raise _too_long(booking, f"outlast reservation {slot.reservation.id}", most_s)
        with self._settled(now_ms):
            holds = {
                booking: self._hold_of.get(booking) or self.reserved_jobs.hold_of[booking]
                for booking in outsiders
            }
            ends = {booking: hold.end_ms for booking, hold in holds.items()}
            for booking, hold in holds.items():
                self._holds.set_limit(hold, booking.start_ms, time_limit_s)
            crossed = [(booking, self._crossed(hold, ends[booking])) for booking, hold in holds.items()]
            for booking, hold in holds.items():
                self._holds.set_limit(hold, booking.start_ms, booking.time_limit_s)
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
            self.schedule.overlapping(from_ms, hold.end_ms), key=lambda slot: slot.window.start_ms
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
        return reservation_in_the_way(self.schedule, shape)

    @contextmanager
    def _settled(self, now_ms: int) -> Iterator[None]:
        self._advance(now_ms, _SETTLING_BUDGET)
        try:
            with self._pacing.plans_lifted():
                yield
        finally:
            self.reserved_jobs.forget_closed_windows()


def _too_long(booking: Booking, harm: str, most_s: int) -> BrokerError:
    return BrokerError(
        f"With that limit, job {booking.job_id} would {harm}. Its limit can be "
        f"{format_duration(max(most_s, 0))} at most, unless the reservation is changed.",
        Code.REFUSED,
    )
