"""One way to hold a stage of a reservation, and where its copies fit in a vacancy."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from broker_daemon.model.bitsets import members, set_of, union, without
from broker_daemon.model.needs import CPUS, Grant, Resources
from broker_daemon.model.reservations import Reservation
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.hosts import Kind
from broker_daemon.planner.capacity.limits import Scope
from broker_daemon.planner.matcher import Match
from broker_daemon.planner.placement.fitting import place_hierarchy
from broker_daemon.planner.placement.hierarchy import Hierarchy
from broker_daemon.planner.placement.shapes import Shape
from broker_daemon.planner.reservations.vacancy import Vacancy


class Fit(NamedTuple):
    grants: tuple[Grant, ...]
    counters: Resources


def shape_of(cluster: Cluster, reservation: Reservation, stage: int) -> Shape:
    """Caps bound what a user's ordinary jobs run at once. For reservations there are quotas."""
    shape = Shape(cluster, reservation.definition.stages[stage].needs, reservation.owner, reservation.groups)
    shape.levels = tuple(level for level in shape.levels if level.scope is not Scope.CAP)
    return shape


def merged(grants: Iterable[Grant]) -> tuple[Grant, ...]:
    by_host: dict[str, Counter[str]] = {}
    for grant in grants:
        by_host.setdefault(grant.host, Counter()).update(grant.resources)
    return tuple(Grant(host, dict(amounts)) for host, amounts in by_host.items())


class Demand:
    def __init__(self, cluster: Cluster, reservation: Reservation, stage: int, alternative: int) -> None:
        self._cluster = cluster
        self.stage, self.position = stage, alternative
        self.shape = shape_of(cluster, reservation, stage)
        self.alternative = self.shape.alternatives[alternative]
        self.duration_ms = 1000 * (self.alternative.needs.time_limit_s or 0)
        self.named_hosts = reservation.definition.hosts
        self._queue_slots = {pool.slot for pool in cluster.limits.pools}
        self.hosts = self._usable_hosts()

    def fit(self, vacancy: Vacancy, copies: int) -> Fit | None:
        if self.named_hosts:
            return self._whole_hosts(vacancy)
        if self.alternative.groups:
            grants = self._hierarchies(vacancy.copy(), copies)
        else:
            grants = self.single_hosts(vacancy, self.matches(self.alternative.needs.cpus), copies)
        if grants is None:
            return None
        counters = self.counters_for(grants, copies)
        if any(amount > vacancy.counters[name] for name, amount in counters.items()):
            return None
        return Fit(grants, counters)

    def matches(self, cores: int) -> list[Match]:
        matches = self.alternative.matches(self._cluster, cores)
        if not self._queue_slots:
            return matches
        return [match._replace(consumed=self.of_host(match.consumed)) for match in matches]

    def of_host(self, amounts: Resources) -> Resources:
        """Without a queue's slots, which the jobs inside a reservation do not take."""
        return {name: amount for name, amount in amounts.items() if name not in self._queue_slots}

    def whole(self, kind: Kind) -> Resources:
        """All that a host of this kind has."""
        return self.of_host({name: amount for name, amount in kind if amount})

    def counters_for(self, grants: tuple[Grant, ...], copies: int) -> Resources:
        limits, needs = self._cluster.limits, self.shape.needs
        if limits.counters not in self.shape.levels:
            return {}
        # Those that are charged for each core are all in the first sum. Every further copy adds the others.
        once = limits.counters.share_of(limits.totals(needs, [grant.resources for grant in grants]))
        without_cores = limits.totals(needs, [{CPUS: 0}])
        return {name: amount + (copies - 1) * without_cores.get(name, 0) for name, amount in once.items()}

    def single_hosts(self, vacancy: Vacancy, matches: list[Match], copies: int) -> tuple[Grant, ...] | None:
        grants = []
        for number, room, match in self._by_preference(vacancy, matches):
            here = min(room, copies)
            amounts = {name: amount * here for name, amount in match.consumed.items()}
            grants.append(Grant(self._cluster.hosts.by_number[number].name, amounts))
            copies -= here
            if not copies:
                return tuple(grants)
        return None

    def _by_preference(self, vacancy: Vacancy, matches: list[Match]) -> Iterator[tuple[int, int, Match]]:
        """Each host and its room: by rank, then those that are already broken into, then the fullest."""
        choices = []
        for match in matches:
            for room, alike in vacancy.copies(match.hosts, match.consumed):
                for is_whole, some in enumerate((alike & vacancy.reserved, without(alike, vacancy.reserved))):
                    if room and some:
                        choices.append(((is_whole, room, some & -some), room, some, match))
        choices.sort(key=lambda choice: choice[0])
        best, left = self.alternative.ranking(self._cluster), union(some for _, _, some, _ in choices)
        while left:
            ranked_alike = best(left)
            left ^= ranked_alike
            for _, room, some, match in choices:
                yield from ((number, room, match) for number in members(some & ranked_alike))

    def _hierarchies(self, vacancy: Vacancy, copies: int) -> tuple[Grant, ...] | None:
        def room(hosts: int, amounts: Resources) -> int:
            return vacancy.room(hosts, self.of_host(amounts))

        grants = []
        for left in reversed(range(copies)):
            placement = place_hierarchy(Hierarchy(self._cluster, self.alternative, room), lambda _: None)
            if placement is None or self._cluster.work_left < 0:
                return None
            for host, amounts in placement.parts:
                grants.append(Grant(host.name, self.of_host(amounts)))
                if left:
                    vacancy.take(host.number, amounts)
        return merged(grants)

    def _whole_hosts(self, vacancy: Vacancy) -> Fit | None:
        grants = []
        for kind, alike in self._cluster.hosts.kinds.items():
            if hosts := alike & self.hosts:
                whole = self.whole(kind)
                if vacancy.room(hosts, whole) != hosts:
                    return None
                grants += [Grant(self._cluster.hosts.by_number[each].name, whole) for each in members(hosts)]
        return Fit(tuple(grants), {}) if grants else None

    def _usable_hosts(self) -> int:
        hosts = self._cluster.hosts
        if self.named_hosts:  # maintenance may be planned for a host that is down
            return set_of(hosts.by_name[name].number for name in self.named_hosts if name in hosts.by_name)
        sizes = {self.alternative.cores_on_a_host(group) for group in self.alternative.groups or (None,)}
        if self.alternative.groups:
            sizes.add(1)
        return hosts.open & union(match.hosts for cores in sizes for match in self.matches(cores))
