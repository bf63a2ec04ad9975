"""Keeps promises when hosts are lost: on other hosts, or else at the cost of newer reservations.

A window keeps its part of a host that is merely closed until it finds another, so that it is whole again
the moment the host returns.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from broker_daemon.model.bitsets import set_of, without
from broker_daemon.model.needs import Grant
from broker_daemon.model.reservations import Reservation
from broker_daemon.planner.reservations.arranging import periods_of
from broker_daemon.planner.reservations.demands import Demand, merged
from broker_daemon.planner.reservations.relocation import Location, Relocator, location_of, without_hosts
from broker_daemon.planner.reservations.schedule import Schedule, Slot

# Running jobs may end early and make room, so windows that are near are tried again now and then.
_RETRY_MS = 5000
_NEAR_MS = 3_600_000
_BUDGET = 10_000  # units of work in one turn; one window may take more
_BUDGET_OF_ONE = 100_000
_BUDGET_OF_MOVES = 40_000


class Repairs:
    def __init__(
        self, schedule: Schedule, busy_until_ms: Callable[[], int], changed: dict[int, Reservation]
    ) -> None:
        self._schedule = schedule
        self._cluster = schedule.cluster
        self._relocator = Relocator(schedule, busy_until_ms)
        self._changed = changed
        self._resized: dict[str, None] = {}
        self._due: dict[Slot, None] = {}
        self._degraded: dict[Slot, None] = {}
        self._has_new_room = False
        self._retried_ms = 0

    def has_work(self, now_ms: int, may_rebind: bool) -> bool:
        is_retry_due = self._degraded and (self._has_new_room or abs(now_ms - self._retried_ms) >= _RETRY_MS)
        return bool(self._resized or (may_rebind and (self._due or is_retry_due)))

    def inspect(self, slot: Slot) -> None:
        self._due[slot] = None

    def notice_room(self) -> None:
        self._has_new_room = True

    def notice_host(self, name: str, is_resized: bool) -> None:
        self._has_new_room = True
        if slots := self._schedule.on_host.get(name):
            self._due.update(slots)
            if is_resized:
                self._resized[name] = None

    def give_up_host(self, name: str) -> None:
        """Call before the host is removed."""
        for slot in list(self._schedule.on_host.get(name, ())):
            self._drop(slot, {name})
        self._resized.pop(name, None)

    @contextmanager
    def hosts_cleared_for(self, maintenance: Reservation) -> Iterator[list[int]]:
        """Moves windows that stay whole elsewhere, and gives their ids. An exception moves them back."""
        before = self._clear(maintenance) if maintenance.definition.hosts else {}
        try:
            yield sorted({slot.reservation.id for slot in before})
        except BaseException:
            for slot, location in before.items():
                self._schedule.regrant(slot, *location)
            raise
        self._changed.update((slot.reservation.id, slot.reservation) for slot in before)
        self._due.update(dict.fromkeys(before))  # one that was degraded is whole now

    def _clear(self, maintenance: Reservation) -> dict[Slot, Location]:
        """Only for a fixed time. Returns where each window was."""
        hosts, definition, before = self._cluster.hosts, maintenance.definition, {}
        named = set_of(hosts.by_name[name].number for name in definition.hosts if name in hosts.by_name)
        self._cluster.grant(_BUDGET_OF_MOVES)
        was_open, hosts.open = hosts.open, without(hosts.open, named)
        try:
            for _, start_ms, end_ms in periods_of(definition) if definition.is_pinned else ():
                for slot in list(self._schedule.overlapping(start_ms, end_ms)):
                    is_movable = not slot.running and not slot.reservation.definition.hosts
                    if slot.hosts & named and is_movable and self._cluster.work_left > 0:
                        location = self._relocator.relocated(slot, self._relocator.demand(slot))
                        if self._relocator.is_whole(location):
                            before[slot] = location_of(slot)
                            self._schedule.regrant(slot, *location)
        finally:
            hosts.open = was_open
        return before

    def work(self, may_rebind: bool) -> None:
        cluster = self._cluster
        while self._resized:
            self._fit_to_size(self._resized.popitem()[0])
        if not may_rebind:
            return
        self._degraded = {slot: None for slot in self._degraded if slot.is_booked}
        if self._has_new_room or abs(cluster.now_ms - self._retried_ms) >= _RETRY_MS:
            near_ms = cluster.now_ms + _NEAR_MS
            worth_a_try = (s for s in self._degraded if self._has_new_room or s.window.start_ms < near_ms)
            self._due.update(dict.fromkeys(worth_a_try))
            self._has_new_room, self._retried_ms = False, cluster.now_ms
        stop_at = cluster.work_done + _BUDGET + len(self._due)
        for slot in sorted(self._due, key=lambda slot: (slot.window.start_ms, slot.seniority)):
            if cluster.work_done > stop_at:
                break
            cluster.grant(_BUDGET_OF_ONE)
            if slot.is_booked:
                self._mend(slot)
            self._due.pop(slot)

    def _fit_to_size(self, name: str) -> None:
        host = self._cluster.hosts.by_name[name]
        for slot in sorted(self._schedule.on_host[name], key=lambda slot: slot.seniority, reverse=True):
            if slot.reservation.definition.hosts:
                whole = Grant(name, self._relocator.demand(slot).whole(host.kind))
                grants = tuple(whole if grant.host == name else grant for grant in slot.window.grants)
                self._regrant(slot, Location(grants))
            elif name in self._relocator.overbooked_hosts(slot):
                self._drop(slot, {name})
            else:  # what was the whole host may now be part of it
                self._schedule.regrant(slot, slot.window.grants, slot.window.missing)

    def _mend(self, slot: Slot) -> None:
        if slot.reservation.definition.hosts:
            return
        if not self._relocator.is_whole(location_of(slot)):
            demand = self._relocator.demand(slot)
            location = self._relocator.relocated(slot, demand)
            if (
                self._relocator.is_whole(location)
                or self._still_uses_closed_host(slot)
                or not self._displace(slot, demand)
            ):
                self._regrant(slot, location)
            if slot.window.missing:
                self._reclaim(slot)
        is_degraded = not self._relocator.is_whole(location_of(slot))
        if is_degraded:
            self._degraded[slot] = None
        else:
            self._degraded.pop(slot, None)
        if is_degraded != slot.window.is_degraded:
            slot.window.is_degraded = is_degraded
            self._changed[slot.reservation.id] = slot.reservation

    def _still_uses_closed_host(self, slot: Slot) -> bool:
        """Jobs live through an outage, so when the host returns it has no room for whoever gave way."""
        closed = without(slot.hosts, self._cluster.hosts.open)
        return any(host.bit & closed for hold in slot.running.values() for host, _ in hold.on_hosts)

    def _displace(self, slot: Slot, demand: Demand) -> bool:
        """Takes the room of newer reservations, the newest first, if that makes this one whole."""
        overlapping = self._schedule.overlapping(*self._relocator.span(slot))
        juniors = [other for other in overlapping if other.seniority > slot.seniority]
        lifted, is_whole = [], False
        for other in sorted(juniors, key=lambda other: other.seniority, reverse=True):
            if other.hosts & demand.hosts and not is_whole and self._cluster.work_left > 0:
                self._schedule.unbook(other)
                lifted.append(other)
                location = self._relocator.relocated(slot, demand)
                if is_whole := self._relocator.is_whole(location):
                    self._regrant(slot, location)
        for other in reversed(lifted):
            self._schedule.book(other)
            if is_whole and other.hosts & slot.hosts and (taken := self._relocator.overbooked_hosts(other)):
                self._drop(other, taken)
        return is_whole

    def _reclaim(self, slot: Slot) -> None:
        """Takes its old place back, if those who are there can move: as they can once an outage is over."""
        schedule, hosts = self._schedule, self._cluster.hosts.by_name
        if not all(grant.host in hosts and self._relocator.is_open(grant) for grant in slot.window.missing):
            return
        place = set_of(hosts[grant.host].number for grant in slot.window.missing)
        others = [
            other
            for other in schedule.overlapping(*self._relocator.span(slot))
            if other is not slot
            and other.hosts & place
            and not (other.running or other.reservation.definition.hosts)
        ]
        before = {each: location_of(each) for each in (slot, *others)}
        for other in others:
            schedule.unbook(other)
        schedule.regrant(slot, merged((*slot.window.grants, *slot.window.missing)), ())
        has_room = not self._relocator.overbooked_hosts(slot)
        for other in others:
            schedule.book(other)
            if has_room and (taken := self._relocator.overbooked_hosts(other)):
                schedule.regrant(other, *without_hosts(other, taken))
                schedule.regrant(other, *self._relocator.relocated(other, self._relocator.demand(other)))
                has_room = self._relocator.is_whole(location_of(other))
        for each, location in before.items():
            if not has_room:
                schedule.regrant(each, *location)
            elif location_of(each) != location:
                self._changed[each.reservation.id] = each.reservation
                self._cluster.openings += 1

    def _drop(self, slot: Slot, names: set[str]) -> None:
        self._regrant(slot, without_hosts(slot, names))
        self._due[slot] = None

    def _regrant(self, slot: Slot, location: Location) -> None:
        is_same = sorted(location.grants, key=_host) == sorted(slot.window.grants, key=_host)
        if not is_same or location.missing != slot.window.missing:
            self._schedule.regrant(slot, *location)
            self._changed[slot.reservation.id] = slot.reservation
            self._cluster.openings += 1


def _host(grant: Grant) -> str:
    return grant.host
