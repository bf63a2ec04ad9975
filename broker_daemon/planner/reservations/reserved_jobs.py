"""The jobs that name a reservation. Each task runs inside one window, and ends before the window does."""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs
from broker_daemon.model.reservations import Reservation
from broker_daemon.model.units import format_duration
from broker_daemon.planner.capacity.hosts import Parts
from broker_daemon.planner.explaining.amounts import amounts_of
from broker_daemon.planner.jobs import Booking, Pass, Waiting
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.placement.holds import Hold, Holds
from broker_daemon.planner.placement.shapes import Shape
from broker_daemon.planner.requests import time_limits_s
from broker_daemon.planner.reservations.schedule import Schedule, Slot
from broker_daemon.planner.reservations.window_planner import WindowPlanner, without_queue

_SLACK_S = 5  # a job that asks for a whole window must not miss it by starting a moment late
_WINDOWS_TRIED = 8  # for whether a job fits; those of one stage differ little


class ReservedJobs:
    def __init__(
        self,
        schedule: Schedule,
        holds: Holds,
        live: Mapping[int, Reservation],
        order: Callable[[], QueueOrder],
    ) -> None:
        self._schedule = schedule
        self._cluster = schedule.cluster
        self._holds = holds
        self._live = live
        self._new_order = order
        self.waiting: dict[int, Waiting] = {}
        self.orphans: dict[int, int] = {}  # jobs whose reservation is gone or shuts them out, and its id
        self._queues: dict[int, dict[int, Waiting]] = {}  # by reservation
        self._planners: dict[int, dict[Slot, WindowPlanner]] = {}  # likewise
        self.hold_of: dict[Booking, Hold] = {}
        self._version = 0

    def check(self, needs: Needs, owner: str, groups: tuple[str, ...]) -> None:
        reservation = self._live.get(needs.reservation or 0)
        if reservation is None:
            raise BrokerError(
                f"There is no reservation {needs.reservation}, or it is over. See `broker reserve list`.",
                Code.NOT_FOUND,
            )
        if not reservation.admits(owner, groups):
            raise BrokerError(
                f"User {owner} may not use reservation {reservation.id}. Its owner, {reservation.owner}, "
                f"can change that with `broker reserve update {reservation.id} --allow {owner}`.",
                Code.FORBIDDEN,
            )
        if reason := self.never_fits(needs, owner):
            raise BrokerError(reason, Code.REFUSED)

    def never_fits(self, needs: Needs, owner: str) -> str | None:
        slots, limit_s = self._schedule.slots_of(needs.reservation), _shortest_limit_s(needs)
        long_enough = [slot for slot in slots if self.time_left_s(slot) >= limit_s]
        if not long_enough:
            most_s, offset_s = self.longest_time_s(needs), self._cluster.settings.kill_after_s
            return (
                f"Reservation {needs.reservation} leaves a job {format_duration(most_s)} at most, since its "
                f"last {format_duration(offset_s)} are for jobs to stop. "
                + ("Lower --time, or leave it out to get all that is left." if most_s else "Extend it.")
            )
        if any(slot.window.missing for slot in long_enough) or any(self._fitting(long_enough, needs, owner)):
            return None
        window, now_ms = long_enough[0].window, self._cluster.now_ms
        reason = self.planner_of(long_enough[0]).never_fits(without_queue(needs), owner, now_ms)
        return f"Reservation {needs.reservation} has {amounts_of(window.totals())}. Inside it: {reason}"

    def longest_time_s(self, needs: Needs) -> int:
        return max([0, *map(self.time_left_s, self._schedule.slots_of(needs.reservation))])

    def time_left_s(self, slot: Slot) -> int:
        left_ms = slot.window.end_ms - max(slot.window.start_ms, self._cluster.now_ms)
        return left_ms // 1000 - self._cluster.settings.kill_after_s

    def enqueue(self, job: Waiting) -> None:
        reservation_id = job.needs.reservation or 0
        reservation = self._live.get(reservation_id)
        if reservation is None or not reservation.admits(job.owner, job.groups):
            self.orphans[job.job_id] = reservation_id
        elif job.count > 0:
            self.waiting[job.job_id] = self._queues.setdefault(reservation_id, {})[job.job_id] = job
            for planner in self._planners.get(reservation_id, {}).values():
                planner.queue(job)

    def dequeue(self, job_id: int) -> None:
        if job := self.waiting.pop(job_id, None):
            reservation_id = job.needs.reservation or 0
            del self._queues[reservation_id][job_id]
            if not self._queues[reservation_id]:
                del self._queues[reservation_id]
            for planner in self._planners.get(reservation_id, {}).values():
                planner.dequeue(job_id)

    def plan(self, now_ms: int, budget: int) -> Pass:
        started, unfinished, wakes = list[Booking](), False, []
        for slot in sorted(
            self._schedule.overlapping(now_ms, now_ms + 1), key=lambda slot: slot.window.end_ms
        ):
            if slot.reservation.id in self._queues and self.time_left_s(slot) > 0:
                planner = self.planner_of(slot)
                outcome = planner.plan(now_ms, budget)
                begun = self._begin(slot, planner, outcome.started)
                started += begun
                unfinished |= outcome.unfinished or len(begun) < len(outcome.started)
                wakes += [] if outcome.wake_ms is None else [outcome.wake_ms]
        return Pass(started, unfinished, min(wakes, default=None))

    def resume(self, booking: Booking) -> None:
        hold = self._hold(booking, *self._claim(booking))
        slots = sorted(self._schedule.slots_of(booking.needs.reservation), key=lambda s: s.window.end_ms)
        covering = (slot for slot in slots if self._schedule.covers(slot, hold))
        begun = (slot for slot in slots if slot.window.start_ms <= booking.start_ms)
        if slot := next(covering, None) or next(begun, None):
            self._schedule.add_task(slot, booking, hold)
            self._planners.get(slot.reservation.id, {}).pop(slot, None)

    def release(self, booking: Booking, now_ms: int) -> None:
        self._holds.release(self.hold_of.pop(booking))
        self._cluster.openings += 1
        if slot := self._schedule.slot_of.get(booking):
            self._schedule.remove_task(slot, booking)
            if planner := self._planners.get(slot.reservation.id, {}).get(slot):
                planner.release(planner.own_bookings.pop(booking), now_ms)

    def set_limit(self, booking: Booking, time_limit_s: int | None) -> None:
        hold, booking.time_limit_s = self.hold_of[booking], time_limit_s
        self._holds.set_limit(hold, booking.start_ms, time_limit_s)
        if slot := self._schedule.slot_of.get(booking):
            self._schedule.remove_task(slot, booking)
            if slot.is_booked:
                self._schedule.add_task(slot, booking, hold)
            self._planners.get(slot.reservation.id, {}).pop(slot, None)

    def planner_of(self, slot: Slot) -> WindowPlanner:
        planners = self._planners.setdefault(slot.reservation.id, {})
        if slot not in planners or planners[slot].grants is not slot.window.grants:
            planners[slot] = WindowPlanner(self._cluster, slot, self._new_order())
            for job in self._queues.get(slot.reservation.id, {}).values():
                planners[slot].queue(job)
        planners[slot].follow_site()
        return planners[slot]

    def forget_closed_windows(self) -> None:
        if self._version != self._schedule.version:
            self._version = self._schedule.version
            self._planners = {
                reservation_id: {slot: planner for slot, planner in planners.items() if slot.is_booked}
                for reservation_id, planners in self._planners.items()
                if reservation_id in self._live
            }

    def window_for(self, needs: Needs, owner: str) -> Slot | None:
        """The first that a job could start in."""
        slots = [slot for slot in self._schedule.slots_of(needs.reservation) if self.time_left_s(slot) > 0]
        limit_s = _shortest_limit_s(needs) - _SLACK_S
        long_enough = [slot for slot in slots if self.time_left_s(slot) >= limit_s]
        fitting = next(self._fitting(long_enough, needs, owner), None)
        return fitting or next(self._fitting(slots, needs, owner), None) or next(iter(slots), None)

    def _fitting(self, slots: list[Slot], needs: Needs, owner: str) -> Iterator[Slot]:
        tried: dict[int, int] = {}
        for slot in slots:
            tried[slot.window.stage] = tries = tried.get(slot.window.stage, 0) + 1
            if tries <= _WINDOWS_TRIED:
                planner = self.planner_of(slot)
                if planner.never_fits(without_queue(needs), owner, self._cluster.now_ms) is None:
                    yield slot

    def _begin(self, slot: Slot, planner: WindowPlanner, own_bookings: list[Booking]) -> list[Booking]:
        """Makes real the starts that the window's own planner chose, or takes them back."""
        jobs = {own.job_id: self.waiting[own.job_id] for own in own_bookings}
        limits = {own: self._limit_s(slot, own) for own in own_bookings}
        begun = []
        for own, limit_s in limits.items():
            job = jobs[own.job_id]
            booking = replace(own, needs=job.needs, time_limit_s=limit_s)
            if limit_s and self._start(slot, planner, own, booking):
                job.count -= 1
                begun.append(booking)
            else:
                planner.release(own, self._cluster.now_ms)
                planner.queue(job)
        for job_id in dict.fromkeys(booking.job_id for booking in begun):  # other windows must know the count
            self.dequeue(job_id)
            self.enqueue(jobs[job_id])
        for own, limit_s in limits.items():
            if limit_s is None:
                planner.dequeue(own.job_id)
        return begun

    def _start(self, slot: Slot, planner: WindowPlanner, own: Booking, booking: Booking) -> bool:
        limits, (shape, parts) = self._cluster.limits, self._claim(booking)
        totals = limits.totals(booking.needs, [amounts for _, amounts in parts])
        if not planner.is_really_free(parts, limits.counters.share_of(totals)):
            return False
        planner.own_bookings[booking] = own
        planner.set_limit(own, booking.time_limit_s)
        self._schedule.add_task(slot, booking, self._hold(booking, shape, parts))
        return True

    def _limit_s(self, slot: Slot, own: Booking) -> int | None:
        """None if the task should wait for a later window, which would hold it whole."""
        left_s, limit_s = self.time_left_s(slot), own.time_limit_s
        if limit_s is None or limit_s <= left_s + _SLACK_S:
            return min(limit_s or left_s, left_s)
        longer = [
            each for each in self._schedule.slots_of(slot.reservation.id) if self.time_left_s(each) >= limit_s
        ]
        return None if any(self._fitting(longer, own.needs, own.owner)) else left_s

    def _claim(self, booking: Booking) -> tuple[Shape, Parts]:
        cluster = self._cluster
        shape = Shape(cluster, booking.needs, booking.owner, booking.groups)
        shape.levels = tuple(level for level in shape.levels if level is cluster.limits.counters)
        return shape, cluster.hosts.parts_of(booking.grants)

    def _hold(self, booking: Booking, shape: Shape, parts: Parts) -> Hold:
        hold = self.hold_of[booking] = self._holds.hold(shape, parts, booking.start_ms, booking.time_limit_s)
        return hold


def _shortest_limit_s(needs: Needs) -> int:
    return min(limit_s or 1 for limit_s in time_limits_s(needs))
