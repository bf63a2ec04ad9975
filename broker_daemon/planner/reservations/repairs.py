"""Keeps promises when hosts are lost: on other hosts, or else at the cost of newer reservations.

A window keeps its part of a host that is merely closed until it finds another, so that it is whole again
the moment the host returns.
"""

from collections.abc import Callable
from typing import NamedTuple

from broker_daemon.model.bitsets import set_of, union, without
from broker_daemon.model.needs import CPUS, Grant
from broker_daemon.model.reservations import Reservation, step_down
from broker_daemon.planner.requests import Share
from broker_daemon.planner.reservations.demands import Demand, merged
from broker_daemon.planner.reservations.diary import Diary, Slot
from broker_daemon.planner.reservations.vacancy import Vacancy, is_overbooked

# Running jobs may end early and make room, so windows that are near are tried again now and then.
_RETRY_MS = 5000
_NEAR_MS = 3_600_000
_BUDGET = 10_000  # units of work in one turn; one window may take more
_BUDGET_OF_ONE = 300_000


class _Housing(NamedTuple):
    grants: tuple[Grant, ...]
    missing: tuple[Grant, ...] = ()


class Repairs:
    def __init__(
        self, diary: Diary, busy_until_ms: Callable[[], int], changed: dict[int, Reservation]
    ) -> None:
        self._diary = diary
        self._cluster = diary.cluster
        self._busy_until_ms = busy_until_ms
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
        if slots := self._diary.on_host.get(name):
            self._due.update(slots)
            if is_resized:
                self._resized[name] = None

    def give_up_host(self, name: str) -> None:
        """Call before the host is removed."""
        for slot in list(self._diary.on_host.get(name, ())):
            self._drop(slot, {name})
        self._resized.pop(name, None)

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
        for slot in sorted(self._diary.on_host[name], key=lambda slot: slot.seniority, reverse=True):
            if slot.reservation.definition.hosts:
                whole = Grant(name, self._demand(slot).of_host({r: n for r, n in host.kind if n}))
                grants = tuple(whole if grant.host == name else grant for grant in slot.window.grants)
                self._regrant(slot, _Housing(grants))
            elif name in self._overbooked_hosts(slot):
                self._drop(slot, {name})
            else:  # what was the whole host may now be part of it
                self._diary.regrant(slot, slot.window.grants, slot.window.missing)

    def _mend(self, slot: Slot) -> None:
        if slot.reservation.definition.hosts:
            return
        if not self._is_whole(_Housing(slot.window.grants, slot.window.missing)):
            demand = self._demand(slot)
            housing = self._rehoused(slot, demand)
            if (
                self._is_whole(housing)
                or self._still_uses_closed_host(slot)
                or not self._displace(slot, demand)
            ):
                self._regrant(slot, housing)
        is_degraded = not self._is_whole(_Housing(slot.window.grants, slot.window.missing))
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
        return any(host.bit & closed for hold in slot.guests.values() for host, _ in hold.on_hosts)

    def _displace(self, slot: Slot, demand: Demand) -> bool:
        """Takes the room of newer reservations, the newest first, if that makes this one whole."""
        overlapping = self._diary.overlapping(*self._span(slot))
        juniors = [other for other in overlapping if other.seniority > slot.seniority]
        lifted, is_whole = [], False
        for other in sorted(juniors, key=lambda other: other.seniority, reverse=True):
            if other.hosts & demand.hosts and not is_whole and self._cluster.work_left > 0:
                self._diary.unbook(other)
                lifted.append(other)
                housing = self._rehoused(slot, demand)
                if is_whole := self._is_whole(housing):
                    self._regrant(slot, housing)
        for other in reversed(lifted):
            self._diary.book(other)
            if is_whole and other.hosts & slot.hosts and (taken := self._overbooked_hosts(other)):
                self._drop(other, taken)
        return is_whole

    def _rehoused(self, slot: Slot, demand: Demand) -> _Housing:
        """Replaces what is lost piece by piece, and failing that moves the whole. Changes nothing."""
        window = slot.window
        vacancy, grants, missing = self._vacancy(slot, demand), list(filter(self._is_open, window.grants)), []
        for lost in (*(grant for grant in window.grants if not self._is_open(grant)), *window.missing):
            if others := self._substitutes(slot, demand, vacancy, lost, grants):
                for other in others:
                    vacancy.take(self._cluster.hosts.by_name[other.host].number, other.resources)
                grants += others
            elif any(lost is grant for grant in window.missing):
                missing.append(lost)
            else:
                grants.append(lost)
        housing = _Housing(merged(grants), tuple(missing))
        if self._is_whole(housing) or any(group.is_elastic for group in demand.alternative.groups):
            return housing
        self._diary.unbook(slot)
        fit = demand.fit(self._vacancy(slot, demand), window.copies)
        self._diary.book(slot)
        return _Housing(fit.grants) if fit and fit.counters == window.counters else housing

    def _substitutes(
        self, slot: Slot, demand: Demand, vacancy: Vacancy, lost: Grant, kept: list[Grant]
    ) -> tuple[Grant, ...] | None:
        hosts, needs = self._cluster.hosts.by_name, demand.alternative.needs
        if lost.host in hosts and vacancy.room(hosts[lost.host].bit, lost.resources):
            return (lost,)
        cores = lost.resources.get(CPUS, needs.cpus)
        if not demand.alternative.groups:
            copies = 1 if needs.exclusive else min(max(cores // needs.cpus, 1), slot.window.copies)
            return demand.single_hosts(vacancy, demand.matches(needs.cpus), copies)
        if slot.window.copies > 1 or lost.host not in hosts:
            return None
        alike = self._equivalents(demand, hosts[lost.host].bit, cores)
        alike = without(alike, slot.hosts | set_of(hosts[grant.host].number for grant in kept))
        matches = [match._replace(hosts=match.hosts & alike) for match in demand.matches(cores)]
        return demand.single_hosts(vacancy, matches, 1)

    def _equivalents(self, demand: Demand, lost: int, cores: int) -> int:
        """The hosts that could stand where one did in a hierarchy."""
        cluster, hosts = self._cluster, demand.hosts
        for group in demand.alternative.groups:
            if not cluster.passing(group.condition) & lost:
                continue
            hosts &= 0 if group.hosts is Share.ALL else cluster.passing(group.condition)
            if group.cores is Share.ALL:
                hosts = without(hosts, cluster.hosts.totals[CPUS].at_least(cores + 1))
            for attribute, _ in group.levels:
                hosts &= union(alike for alike in cluster.partition(attribute) if alike & lost)
        return hosts

    def _drop(self, slot: Slot, names: set[str]) -> None:
        window = slot.window
        kept = tuple(grant for grant in window.grants if grant.host not in names)
        lost = tuple(grant for grant in window.grants if grant.host in names)
        self._regrant(
            slot, _Housing(kept, () if slot.reservation.definition.hosts else window.missing + lost)
        )
        self._due[slot] = None

    def _regrant(self, slot: Slot, housing: _Housing) -> None:
        window = slot.window
        if (
            sorted(housing.grants, key=_host) != sorted(window.grants, key=_host)
            or housing[1] != window.missing
        ):
            self._diary.regrant(slot, *housing)
            self._changed[slot.reservation.id] = slot.reservation
            self._cluster.openings += 1

    def _overbooked_hosts(self, slot: Slot) -> set[str]:
        return {host.name for host, amounts in slot.parts if is_overbooked(host, amounts, *self._span(slot))}

    def _is_whole(self, housing: _Housing) -> bool:
        self._cluster.work_left -= 2 + len(housing.grants)
        return not housing.missing and all(map(self._is_open, housing.grants))

    def _is_open(self, grant: Grant) -> bool:
        hosts = self._cluster.hosts
        return bool(hosts.open & hosts.by_name[grant.host].bit)

    def _demand(self, slot: Slot) -> Demand:
        return Demand(self._cluster, slot.reservation, slot.window.stage, slot.window.alternative)

    def _vacancy(self, slot: Slot, demand: Demand) -> Vacancy:
        return Vacancy(self._diary, demand.hosts, *self._span(slot), self._busy_until_ms())

    def _span(self, slot: Slot) -> tuple[int, int]:
        return max(slot.window.start_ms, step_down(self._cluster.now_ms)), slot.window.end_ms


def _host(grant: Grant) -> str:
    return grant.host
