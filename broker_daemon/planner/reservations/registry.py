"""Adding, swapping and removing reservations, and what time does to them."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from msgspec.structs import replace

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs
from broker_daemon.model.reservations import Arrangement, Reservation, Window, step_down
from broker_daemon.planner.capacity.timeline import NEVER
from broker_daemon.planner.explaining.refusals import check_limits, never_fits
from broker_daemon.planner.jobs import Booking
from broker_daemon.planner.placement.holds import Hold, Holds
from broker_daemon.planner.reservations.admission import admit
from broker_daemon.planner.reservations.demands import shape_of
from broker_daemon.planner.reservations.quota import QuotaPolicy
from broker_daemon.planner.reservations.repairs import Repairs
from broker_daemon.planner.reservations.schedule import Schedule, Slot
from broker_daemon.planner.reservations.search import Search

# While this lasts the clock is set, and the timelines hold running jobs and reservations alone.
Settled = Callable[[int], AbstractContextManager[None]]


class Rules(NamedTuple):
    quota: QuotaPolicy
    horizon_ms: int  # how far ahead a reservation may end


class Remarks(NamedTuple):
    has_skipped: bool  # the search did not try every start
    moved: list[int]  # the reservations that went to other hosts, to make way for maintenance


class Registry:
    def __init__(self, schedule: Schedule, holds: Holds, rules: Rules, settled: Settled) -> None:
        self._schedule = schedule
        self._cluster = schedule.cluster
        self._holds = holds
        self.rules = rules
        self._settled = settled
        self.live: dict[int, Reservation] = {}
        self.changed: dict[int, Reservation] = {}  # and not yet stored
        self.repairs = Repairs(schedule, holds.busy_until_ms, self.changed)
        self._finished: dict[int, Reservation] = {}  # that quotas still remember
        self._due_ms = NEVER  # when a window next opens, closes or is forgotten

    def load(self, reservations: Iterable[Reservation], now_ms: int) -> None:
        """After a restart, once the hosts are set and before running jobs are."""
        self._cluster.now_ms, known = now_ms, self._cluster.hosts.by_name
        for reservation in reservations:
            (self.live if reservation.ended_ms is None else self._finished)[reservation.id] = reservation
            for window in reservation.windows:
                if window.end_ms > now_ms and reservation.ended_ms is None:
                    window.missing += tuple(grant for grant in window.grants if grant.host not in known)
                    window.grants = tuple(grant for grant in window.grants if grant.host in known)
                    self.repairs.inspect(self._schedule.add(Slot(reservation, window)))
                elif window.end_ms + self.rules.quota.memory_ms > now_ms:
                    self._schedule.remember(Slot(reservation, window))
            self._due_ms = 0

    def add(self, reservation: Reservation, now_ms: int) -> Remarks:
        """Fills in its windows, or raises and changes nothing."""
        with self._settled(now_ms):
            search = self._search(reservation)
            with self.repairs.hosts_cleared_for(reservation) as moved:
                self._accept(reservation, admit(search, now_ms + self.rules.horizon_ms))
        return Remarks(search.has_skipped, moved)

    def swap(self, new: Reservation, now_ms: int) -> Remarks:
        """Judged as if the old version had ended now. If it is refused, the old one is as it was."""
        with self._settled(now_ms):
            search, old_slots = self._search(new), self._schedule.slots_of(new.id)
            running = {
                booking: hold
                for slot in old_slots
                for booking, hold in slot.running.items()
                if self._is_on_own_hosts(slot, hold)
            }
            search.preferred = [part for slot in old_slots if slot.running for part in slot.parts]
            new.windows, elapsed = self._cut_short(self.live[new.id], old_slots)
            try:
                with self.repairs.hosts_cleared_for(new) as moved:
                    slots = self._admit_around(search, running)
            except BaseException:
                for slot in elapsed:
                    self._schedule.remove(slot)
                for slot in old_slots:
                    self._schedule.add(slot)
                self._schedule.slot_of.update(
                    (booking, slot) for slot in old_slots for booking in slot.running
                )
                raise
            self._accept(new, slots)
            self.repairs.notice_room()
        return Remarks(search.has_skipped, moved)

    def remove(self, reservation: Reservation, now_ms: int) -> None:
        """What has elapsed of it still counts against the quota."""
        with self._settled(now_ms):
            reservation.windows, _ = self._cut_short(reservation, self._schedule.slots_of(reservation.id))
            self._finish(reservation, now_ms)
            self.repairs.notice_room()
            self._due_ms = 0

    def tend(self, now_ms: int, may_rebind: bool) -> list[Reservation]:
        """Closes windows and repairs others. Returns the reservations that have just ended."""
        if now_ms < self._due_ms and not self.repairs.has_work(now_ms, may_rebind):
            return []
        with self._settled(now_ms):
            ended = self._close_windows(now_ms) if now_ms >= self._due_ms else []
            self.repairs.work(may_rebind)
        return ended

    def wake_ms(self, now_ms: int, may_rebind: bool) -> int:
        return now_ms if self.repairs.has_work(now_ms, may_rebind) else self._due_ms

    def _search(self, reservation: Reservation) -> Search:
        cluster = self._cluster
        for stage in range(0 if reservation.definition.hosts else len(reservation.definition.stages)):
            shape = shape_of(cluster, reservation, stage)
            check_limits(cluster, shape, reservation.owner, reservation.groups)
            if (reason := never_fits(cluster, shape)) and _needs_every_stage(reservation):
                raise BrokerError(f"Over capacity: {_reworded(reason, shape.needs)}", Code.REFUSED)
        return Search(self._schedule, self.rules.quota, reservation, self._holds.busy_until_ms())

    def _admit_around(self, search: Search, running: dict[Booking, Hold]) -> list[Slot]:
        for hold in running.values():
            self._holds.release(hold)
        try:
            slots = admit(search, self._cluster.now_ms + self.rules.horizon_ms)
        finally:
            for hold in running.values():
                self._holds.reinstate(hold)
        for booking, hold in running.items():
            if slot := next((slot for slot in slots if self._schedule.covers(slot, hold)), None):
                self._schedule.add_task(slot, booking, hold)
            else:
                for slot in slots:
                    self._schedule.remove(slot)
                raise BrokerError(
                    f"Job {booking.job_id} runs in the reservation, and the changed one would not hold it "
                    "to its time limit. Cancel the job first, or wait for it to end.",
                    Code.CONFLICT,
                )
        return slots

    def _is_on_own_hosts(self, slot: Slot, hold: Hold) -> bool:
        """A task on a host that its window has lost runs on by itself, and binds the window to nothing."""
        return all(host.bit & slot.hosts & self._cluster.hosts.open for host, _ in hold.on_hosts)

    def _cut_short(self, reservation: Reservation, slots: list[Slot]) -> tuple[list[Window], list[Slot]]:
        """Removes the slots. Returns all the windows of the past, and slots for those that were cut."""
        now_ms, removed, elapsed = step_down(self._cluster.now_ms), {id(slot.window) for slot in slots}, []
        for slot in slots:
            self._schedule.remove(slot)
            if slot.window.start_ms < now_ms:
                window = replace(slot.window, end_ms=min(now_ms, slot.window.end_ms))
                elapsed.append(self._schedule.add(Slot(reservation, window)))
        self._cluster.openings += 1
        past = [window for window in reservation.windows if id(window) not in removed]
        return _by_start([*past, *(slot.window for slot in elapsed)]), elapsed

    def _accept(self, reservation: Reservation, slots: list[Slot]) -> None:
        reservation.windows = _by_start([*reservation.windows, *(slot.window for slot in slots)])
        self.live[reservation.id] = self.changed[reservation.id] = reservation
        self._cluster.openings += 1
        self._due_ms = min(self._due_ms, min(slot.window.start_ms for slot in slots))

    def _finish(self, reservation: Reservation, at_ms: int) -> None:
        reservation.ended_ms = at_ms
        self._finished[reservation.id] = self.changed[reservation.id] = self.live.pop(reservation.id)

    def _close_windows(self, now_ms: int) -> list[Reservation]:
        schedule, memory_ms = self._schedule, self.rules.quota.memory_ms
        times = [schedule.windows.next_start_ms(now_ms) or NEVER]
        for slot in list(schedule.windows.overlapping(0, now_ms + 1)):
            end_ms = slot.window.end_ms
            if end_ms <= now_ms and slot.is_booked:
                schedule.unbook(slot)
                self._cluster.openings += 1
            if end_ms + memory_ms <= now_ms:
                schedule.remove(slot)
            else:
                times.append(end_ms if slot.is_booked else end_ms + memory_ms)
        self._due_ms = min(times)
        ended = [self.live[each] for each in sorted(self.live.keys() - schedule.booked.keys())]
        for reservation in ended:
            self._finish(reservation, max(window.end_ms for window in reservation.windows))
        for reservation in list(self._finished.values()):
            if all(window.end_ms + memory_ms <= now_ms for window in reversed(reservation.windows)):
                reservation.is_archived = True
                self.changed[reservation.id] = self._finished.pop(reservation.id)
        return ended


def _needs_every_stage(reservation: Reservation) -> bool:
    return (
        reservation.definition.arrangement is not Arrangement.ANY or len(reservation.definition.stages) == 1
    )


def _reworded(reason: str, needs: Needs) -> str:
    """The planner words its refusals for jobs, which cannot ask for copies."""
    if f"{needs.gpus} GPUs on one host" in reason:
        reason = f"{reason.removesuffix('.')}, or spread it over hosts with --gpus 1 --count {needs.gpus}."
    return (reason[0].lower() + reason[1:]).replace("the job", "it").replace("The job", "It")


def _by_start(windows: list[Window]) -> list[Window]:
    return sorted(windows, key=lambda window: window.start_ms)
