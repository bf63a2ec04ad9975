"""Puts the windows of reservations on the timelines, and takes them off again.

A job inside a window is held on its hosts like any other, so that nothing is ever started on
top of it. What it takes is credited to the window's booking for as long as it is due to run.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from broker_daemon.model.bitsets import set_of, union
from broker_daemon.model.needs import CPUS, Grant, Resources
from broker_daemon.model.reservations import Reservation, Window
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.hosts import Parts
from broker_daemon.planner.capacity.timeline import NEVER
from broker_daemon.planner.jobs import Booking
from broker_daemon.planner.placement.holds import Hold
from broker_daemon.planner.reservations.intervals import IntervalIndex

_MOST_DURATIONS = 1000
_SITE = ""  # the place of the site-wide counters, where others have a host's name


class Credit(NamedTuple):
    on_hosts: Parts  # negative amounts, as are the counters
    counters: Resources
    end_ms: int


class _Reserved(NamedTuple):
    version: int
    from_ms: int
    until_ms: int
    hosts: tuple[int, int]


class Slot:
    """A window as the planner holds it."""

    __slots__ = (
        "credits",
        "hosts",
        "is_booked",
        "parts",
        "reservation",
        "running",
        "unused",
        "whole",
        "window",
    )

    def __init__(self, reservation: Reservation, window: Window) -> None:
        self.reservation = reservation
        self.window = window
        self.is_booked = False
        self.parts: Parts = []
        self.hosts = 0
        self.whole = 0  # those of them whose cores it takes all of
        self.running: dict[Booking, Hold] = {}
        self.credits: dict[Booking, Credit] = {}
        self.unused: dict[tuple[str, str], int] = {}  # by host and resource, once a task has run in it

    @property
    def seniority(self) -> tuple[bool, int, int]:
        """The smallest gives way last."""
        reservation = self.reservation
        return not reservation.definition.hosts, reservation.accepted_ms, reservation.id


class Schedule:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.windows: IntervalIndex[Slot] = IntervalIndex()  # with past windows, while quotas remember them
        self._of_owner: defaultdict[str, IntervalIndex[Slot]] = defaultdict(IntervalIndex)  # likewise
        self.booked: dict[int, dict[Slot, None]] = {}  # by reservation, the windows that have not closed
        self.on_host: dict[str, dict[Slot, None]] = {}  # likewise, by the hosts of their grants
        self.slot_of: dict[Booking, Slot] = {}  # of every task that runs in a window
        self.version = 0
        self._reserved: dict[int, _Reserved] = {}  # by duration
        cluster.hosts.reserved_within = self._reserved_within

    def add(self, slot: Slot) -> Slot:
        self.remember(slot)
        if slot.window.end_ms > self.cluster.now_ms:
            self.book(slot)
        return slot

    def remember(self, slot: Slot) -> None:
        for index in (self.windows, self._of_owner[slot.reservation.owner]):
            index.add(slot, slot.window.start_ms, slot.window.end_ms)

    def remove(self, slot: Slot) -> None:
        for index in (self.windows, self._of_owner[slot.reservation.owner]):
            index.remove(slot)
        self.unbook(slot)

    def held_by(self, owner: str, start_ms: int, end_ms: int) -> Iterator[Slot]:
        """Past windows too."""
        return self._of_owner[owner].overlapping(start_ms, end_ms)

    def overlapping(self, start_ms: int, end_ms: int) -> Iterator[Slot]:
        return (slot for slot in self.windows.overlapping(start_ms, end_ms) if slot.is_booked)

    def slots_of(self, reservation_id: int | None) -> list[Slot]:
        return sorted(self.booked.get(reservation_id or 0, ()), key=lambda slot: slot.window.start_ms)

    def book(self, slot: Slot) -> None:
        slot.parts = self.cluster.hosts.parts_of(slot.window.grants)
        slot.hosts, slot.is_booked = set_of(host.number for host, _ in slot.parts), True
        slot.whole = set_of(
            host.number
            for host, amounts in slot.parts
            if amounts.get(CPUS, 0) >= dict(host.kind).get(CPUS, 1)
        )
        self.booked.setdefault(slot.reservation.id, {})[slot] = None
        for host, _ in slot.parts:
            self.on_host.setdefault(host.name, {})[slot] = None
        self._count(slot, slot.parts, slot.window.counters, slot.window.end_ms, 1)
        for booking in slot.running:
            self._credit(slot, booking)
        self.version += 1

    def unbook(self, slot: Slot) -> None:
        if not slot.is_booked:
            return
        for credit in slot.credits.values():
            self._count(slot, *credit, -1)
        self._count(slot, slot.parts, slot.window.counters, slot.window.end_ms, -1)
        slot.credits, slot.unused, slot.is_booked = {}, {}, False
        for host, _ in slot.parts:
            del self.on_host[host.name][slot]
        del self.booked[slot.reservation.id][slot]
        if not self.booked[slot.reservation.id]:
            del self.booked[slot.reservation.id]
        self.version += 1

    def regrant(self, slot: Slot, grants: tuple[Grant, ...], missing: tuple[Grant, ...]) -> None:
        self.unbook(slot)
        slot.window.grants, slot.window.missing = grants, missing
        self.book(slot)

    def covers(self, slot: Slot, hold: Hold) -> bool:
        """Whether what is unused of a window would hold a running task to its end."""
        unused, held = self._unused(slot), _by_place(hold.on_hosts, _counters_of(hold))
        is_in_time = slot.window.start_ms <= self.cluster.now_ms and hold.due_ms <= slot.window.end_ms
        return is_in_time and all(unused.get(key, 0) >= amount for key, amount in held.items())

    def add_task(self, slot: Slot, booking: Booking, hold: Hold) -> None:
        slot.running[booking], self.slot_of[booking] = hold, slot
        self._credit(slot, booking)

    def remove_task(self, slot: Slot, booking: Booking) -> None:
        del slot.running[booking], self.slot_of[booking]
        if credit := slot.credits.pop(booking, None):
            self._count(slot, *credit, -1)
            for key, amount in _by_place(credit.on_hosts, credit.counters).items():
                slot.unused[key] -= amount

    def _reserved_within(self, now_ms: int, duration_ms: int) -> tuple[int, int]:
        """Asked for every ordinary job, which thus pays nothing for reservations beyond its end."""
        if not self.booked:
            return 0, 0
        known = self._reserved.get(duration_ms)
        if known is None or known.version != self.version or not known.from_ms <= now_ms < known.until_ms:
            if len(self._reserved) >= _MOST_DURATIONS:
                self._reserved.clear()
            slots, end_ms = list(self.overlapping(now_ms, now_ms + duration_ms)), now_ms + duration_ms
            next_ms = (self.windows.next_start_ms(end_ms - 1) or NEVER) - duration_ms + 1
            until_ms = min([next_ms, *(slot.window.end_ms for slot in slots)])
            hosts = union(slot.hosts for slot in slots), union(slot.whole for slot in slots)
            known = self._reserved[duration_ms] = _Reserved(self.version, now_ms, until_ms, hosts)
            self.cluster.work_left -= 10 + len(slots) // 2
        return known.hosts

    def _credit(self, slot: Slot, booking: Booking) -> None:
        hold, unused = slot.running[booking], self._unused(slot)

        def taken(place: str, amounts: Resources) -> Resources:
            """Only what the window still has, which is less once it has lost a host."""
            credited = {}
            for resource, amount in amounts.items():
                if amount := min(amount, unused.get((place, resource), 0)):
                    unused[place, resource] -= amount
                    credited[resource] = -amount
            return credited

        on_hosts = [(host, part) for host, amounts in hold.on_hosts if (part := taken(host.name, amounts))]
        counters = taken(_SITE, _counters_of(hold))
        credit = slot.credits[booking] = Credit(on_hosts, counters, min(hold.due_ms, slot.window.end_ms))
        self._count(slot, *credit, 1)

    def _unused(self, slot: Slot) -> dict[tuple[str, str], int]:
        if not slot.unused:
            slot.unused = _by_place(slot.parts, slot.window.counters)
        return slot.unused

    def _count(self, slot: Slot, parts: Parts, counters: Resources, end_ms: int, sign: int) -> None:
        cluster, start_ms = self.cluster, slot.window.start_ms
        for host, amounts in parts:
            cluster.hosts.reserve(host, amounts, start_ms, end_ms, sign)
        if counters:
            cluster.limits.counters.book(counters, start_ms, end_ms, sign)
        cluster.work_left -= 5 + 4 * len(parts)


def _counters_of(hold: Hold) -> Resources:
    """They are the only level on which a task in a window is held."""
    return next((amounts for _, amounts in hold.on_levels), {})


def _by_place(parts: Parts, counters: Resources) -> dict[tuple[str, str], int]:
    places = [*((host.name, amounts) for host, amounts in parts), (_SITE, counters)]
    return {(place, resource): amount for place, amounts in places for resource, amount in amounts.items()}
