"""Where else a window could lie, at the same time, once it has lost some of its hosts."""

from collections.abc import Callable
from typing import NamedTuple

from broker_daemon.model.bitsets import set_of, union, without
from broker_daemon.model.needs import CPUS, Grant
from broker_daemon.model.reservations import step_down
from broker_daemon.planner.requests import Share
from broker_daemon.planner.reservations.demands import Demand, merged
from broker_daemon.planner.reservations.schedule import Schedule, Slot
from broker_daemon.planner.reservations.vacancy import Vacancy, is_overbooked


class Location(NamedTuple):
    grants: tuple[Grant, ...]
    missing: tuple[Grant, ...] = ()


class Relocator:
    def __init__(self, schedule: Schedule, busy_until_ms: Callable[[], int]) -> None:
        self._schedule = schedule
        self._cluster = schedule.cluster
        self._busy_until_ms = busy_until_ms

    def relocated(self, slot: Slot, demand: Demand) -> Location:
        """Replaces what is lost piece by piece, and failing that moves the whole. Changes nothing."""
        window = slot.window
        vacancy, grants, missing = self._vacancy(slot, demand), list(filter(self.is_open, window.grants)), []
        for lost in (*(grant for grant in window.grants if not self.is_open(grant)), *window.missing):
            if others := self._substitutes(slot, demand, vacancy, lost, grants):
                for other in others:
                    vacancy.take(self._cluster.hosts.by_name[other.host].number, other.resources)
                grants += others
            elif any(lost is grant for grant in window.missing):
                missing.append(lost)
            else:
                grants.append(lost)
        location = Location(merged(grants), tuple(missing))
        if self.is_whole(location) or any(group.is_elastic for group in demand.alternative.groups):
            return location
        self._schedule.unbook(slot)
        fit = demand.fit(self._vacancy(slot, demand), window.copies)
        self._schedule.book(slot)
        return Location(fit.grants) if fit and fit.counters == window.counters else location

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

    def overbooked_hosts(self, slot: Slot) -> set[str]:
        return {host.name for host, amounts in slot.parts if is_overbooked(host, amounts, *self.span(slot))}

    def is_whole(self, location: Location) -> bool:
        self._cluster.work_left -= 2 + len(location.grants)
        return not location.missing and all(map(self.is_open, location.grants))

    def is_open(self, grant: Grant) -> bool:
        hosts = self._cluster.hosts
        return bool(hosts.open & hosts.by_name[grant.host].bit)

    def demand(self, slot: Slot) -> Demand:
        return Demand(self._cluster, slot.reservation, slot.window.stage, slot.window.alternative)

    def _vacancy(self, slot: Slot, demand: Demand) -> Vacancy:
        return Vacancy(self._schedule, demand.hosts, *self.span(slot), self._busy_until_ms())

    def span(self, slot: Slot) -> tuple[int, int]:
        return max(slot.window.start_ms, step_down(self._cluster.now_ms)), slot.window.end_ms


def location_of(slot: Slot) -> Location:
    return Location(slot.window.grants, slot.window.missing)


def without_hosts(slot: Slot, names: set[str]) -> Location:
    kept = tuple(grant for grant in slot.window.grants if grant.host not in names)
    lost = tuple(grant for grant in slot.window.grants if grant.host in names)
    return Location(kept, () if slot.reservation.definition.hosts else slot.window.missing + lost)
