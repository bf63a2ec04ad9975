"""Placing a hierarchical request: how many cores to take on which hosts."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import combinations, islice, product

from broker_daemon.model.bitsets import members, set_of, union, without
from broker_daemon.model.needs import CPUS, Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.matcher import Match
from broker_daemon.planner.placement.packing import pick_hosts
from broker_daemon.planner.placement.shapes import Alternative, Matches
from broker_daemon.planner.requests import Count, Group, Share

# Groups that compete for hosts are a packing problem, so the search for a way to fit them all is bounded.
MAX_TRIES = 1000
_TRIES_PER_REFUSAL = 30
_MOST_HOSTS_TO_PERMUTE = 64

Room = Callable[[int, Resources], int]  # those of the hosts on which the amounts are free
Cores = dict[int, int]  # by host number
Charges = list[tuple[int, Match]]  # by host number
Supply = list[tuple[int, int]]  # a number of cores, and the hosts that would give that many


class Hierarchy:
    def __init__(self, cluster: Cluster, alternative: Alternative, room: Room) -> None:
        self.cluster = cluster
        self.alternative = alternative
        self._room = room
        self._with_room: dict[int, Matches] = {}
        self.most_best: int | None = None  # bounds every BEST, for a job that a cap would otherwise hold back
        self._tries_left = MAX_TRIES

    def place(self, is_allowed: Callable[[Charges], bool] | None = None) -> Charges | None:
        """Each host with what it is charged. The first belongs to the first group."""
        groups = self.alternative.groups
        self._tries_left = MAX_TRIES
        order = list(range(len(groups)))
        if len(groups) > 1:
            if not all(next(self._ways(group, {}), None) for group in groups):
                return None
            # Groups with the least choice go first, and those that take whatever is left go last.
            order.sort(
                key=lambda index: (groups[index].is_elastic, self.candidates(groups[index]).bit_count())
            )
        for found in self._backtrack([groups[index] for index in order], {}):
            parts = self._charged([found[order.index(index)] for index in range(len(groups))])
            if is_allowed is None or is_allowed(parts):
                return parts
            self._tries_left -= _TRIES_PER_REFUSAL
        return None

    def matches(self, cores: int) -> Matches:
        if cores not in self._with_room:
            matches = self.alternative.matches(self.cluster, cores)
            narrowed = [match._replace(hosts=self._room(match.hosts, match.consumed)) for match in matches]
            self._with_room[cores] = Matches([match for match in narrowed if match.hosts])
            self.cluster.work_left -= 8 * len(matches)
        return self._with_room[cores]

    def _charged(self, of_groups: list[Cores]) -> Charges:
        cores: Cores = reduce(_added, of_groups)
        matches = {}
        for count, hosts in _by_count(cores):
            for match in self.matches(count):
                matches.update(dict.fromkeys(members(match.hosts & hosts), match))
        self.cluster.work_left -= 2 * len(cores)
        return [(number, matches[number]) for number in cores]

    def _backtrack(self, groups: list[Group], taken: Cores) -> Iterator[list[Cores]]:
        for part in self._ways(groups[0], taken):
            self._tries_left -= 1 + (len(part) + len(taken)) // 8
            rests = self._backtrack(groups[1:], _added(taken, part)) if groups[1:] else iter([[]])
            for rest in rests:
                yield [part, *rest]
            if self._tries_left <= 0:
                return

    def candidates(self, group: Group) -> int:
        """The hosts that a group is about, whether busy, closed or free: what ALL must have."""
        hosts = self.alternative.matches(self.cluster, 1).hosts
        if isinstance(group.cores, int) and group.hosts:
            hosts |= self.alternative.matches(self.cluster, group.cores).hosts
        hosts &= self.cluster.passing(group.condition)
        for attribute, _ in group.levels:
            hosts &= union(self.cluster.partition(attribute))
        return hosts

    def _ways(self, group: Group, taken: Cores) -> Iterator[Cores]:
        """Every way to place one group beside what is taken, the best packed first."""
        hosts = self.candidates(group)
        supply = self._supply(group, hosts, taken)
        self.cluster.work_left -= 25
        return self._ways_below(group, 0, hosts, supply, taken) if supply else iter(())

    def _ways_below(
        self, group: Group, depth: int, hosts: int, supply: Supply, taken: Cores
    ) -> Iterator[Cores]:
        supply = [(cores, givers & hosts) for cores, givers in supply if givers & hosts]
        self.cluster.work_left -= 3 + len(supply)
        if not supply:
            return iter(())
        if depth < len(group.levels):
            return self._over_values(group, depth, hosts, supply, taken)
        if group.hosts is None:
            return self._over_cores(group.cores, supply, taken)
        return self._over_hosts(group, group.hosts, hosts, supply)

    def _over_values(
        self, group: Group, depth: int, hosts: int, supply: Supply, taken: Cores
    ) -> Iterator[Cores]:
        attribute, count = group.levels[depth]
        children = [among for child in self.cluster.partition(attribute) if (among := child & hosts)]
        self.cluster.work_left -= 2 * len(self.cluster.partition(attribute))
        if isinstance(count, int):
            givers = union(givers for _, givers in supply)
            fewest = group.hosts if isinstance(group.hosts, int) else 1
            children = [child for child in children if (child & givers).bit_count() >= fewest]
            idle = without(hosts, self.cluster.hosts.busy)
            children.sort(key=lambda child: (child & idle).bit_count())

        def ways_in(child: int) -> Iterator[Cores]:
            return self._ways_below(group, depth + 1, child, supply, taken)

        fitting = ((child, way) for child in children if (way := next(ways_in(child), None)))
        survivors = list(islice(fitting, count) if isinstance(count, int) else fitting)
        wanted = self._wanted(count, len(survivors), len(children))
        if not wanted:
            return
        yield {number: cores for _, way in survivors[:wanted] for number, cores in way.items()}
        if hosts.bit_count() > _MOST_HOSTS_TO_PERMUTE and wanted > 1:
            return
        ways = [list(islice(ways_in(child), MAX_TRIES // len(children) + 1)) for child in children]
        for chosen in combinations(filter(None, ways), wanted):
            for parts in product(*chosen):
                yield {number: cores for way in parts for number, cores in way.items()}

    def _over_hosts(self, group: Group, count: Count, hosts: int, supply: Supply) -> Iterator[Cores]:
        givers = union(givers for _, givers in supply)
        wanted = self._wanted(count, givers.bit_count(), hosts.bit_count())
        if not wanted:
            return
        # The tightest fit would give a job that asks for the most cores the fewest.
        if isinstance(count, int) and group.cores not in (Share.BEST, Share.BESTHALF):
            yield _cores_on(self._pick(supply, wanted), supply)
        for chosen in combinations(members(givers), wanted):
            yield _cores_on(list(chosen), supply)

    def _over_cores(self, count: Count, supply: Supply, taken: Cores) -> Iterator[Cores]:
        wanted = self._wanted(count, sum(cores * givers.bit_count() for cores, givers in supply), 0)
        if not wanted:
            return
        if supply[0][0] == wanted:
            yield {self._pick(supply[:1], 1)[0]: wanted}
        givers = union(givers for _, givers in supply)
        most = _cores_on(list(islice(members(givers), max(wanted, _MOST_HOSTS_TO_PERMUTE))), supply)
        yield self._first_fit(most, wanted, taken)
        for split in _splits(list(most.items())[:_MOST_HOSTS_TO_PERMUTE], wanted):
            if all(self._giving(cores, taken) >> number & 1 for number, cores in split.items()):
                yield split
                continue
            self._tries_left -= 1
            if self._tries_left <= 0:
                return

    def _first_fit(self, most: Cores, wanted: int, taken: Cores) -> Cores:
        chosen = {}
        for number, cores in most.items():
            if cores >= wanted:
                # A host's policy may refuse the remainder, and accept more.
                fewest = (fewer for fewer in range(wanted, cores) if self._giving(fewer, taken) >> number & 1)
                chosen[number] = next(fewest, cores)
                break
            chosen[number] = cores
            wanted -= cores
        return chosen

    def _supply(self, group: Group, hosts: int, taken: Cores) -> Supply:
        """What each host would give to the group. For cores that may spread, that is the most it could."""
        totals = self.cluster.hosts.totals[CPUS]
        if group.cores is Share.ALL:
            sizes: Supply = []
            while hosts:
                alike = totals.least(hosts)
                sizes.append((totals.most(alike), alike))
                hosts ^= alike
            supply = [(cores, alike & self._giving(cores, taken)) for cores, alike in sizes if cores]
        elif isinstance(group.cores, int) and group.hosts:
            supply = [(group.cores, hosts & self._giving(group.cores, taken))]
        else:
            bound = group.cores if isinstance(group.cores, int) else self.most_best
            largest = totals.most(hosts)
            supply = self._most_cores(hosts, min(bound or largest, largest), taken)
            if group.hosts and group.cores is Share.BESTHALF:
                halves = [(cores // 2, givers) for cores, givers in supply if cores > 1]
                supply = [(cores, givers & self._giving(cores, taken)) for cores, givers in halves]
        return [(cores, givers) for cores, givers in supply if givers]

    def _most_cores(self, hosts: int, bound: int, taken: Cores) -> Supply:
        supply, hosts = [], hosts & self._giving(1, taken)
        totals, cores = self.cluster.hosts.totals[CPUS], bound
        while hosts and cores:
            givers = hosts & self._giving(cores, taken)
            supply.append((cores, givers))
            hosts ^= givers
            cores = min(cores - 1, totals.most(hosts)) if givers else cores - 1
        return supply

    def _giving(self, cores: int, taken: Cores) -> int:
        """The hosts that can give so many cores on top of what they give to other groups."""
        hosts = self.matches(cores).hosts
        for given, givers in _by_count(taken):
            hosts = without(hosts, givers) | givers & self._giving(given + cores, {})
        return hosts

    def _pick(self, supply: Supply, count: int) -> list[int]:
        givers = union(givers for _, givers in supply)
        # There is no match for hosts that take the job only with another group's part.
        consumed = next((match.consumed for cores, _ in supply for match in self.matches(cores)), {})
        return pick_hosts(self.cluster, givers, consumed, self.alternative.ranking(self.cluster), count)

    def _wanted(self, count: Count, available: int, existing: int) -> int:
        """How many to take, or zero if there are too few."""
        if count is Share.ALL:
            return available if available == existing else 0
        if isinstance(count, int):
            return count if count <= available else 0
        best = available if count is Share.BEST else available // 2
        return min(best, self.most_best or best)


def _cores_on(numbers: list[int], supply: Supply) -> Cores:
    if len(supply) == 1:
        return dict.fromkeys(numbers, supply[0][0])
    chosen = set_of(numbers)
    cores = {number: count for count, givers in supply for number in members(givers & chosen)}
    return {number: cores[number] for number in numbers}


def _splits(most: list[tuple[int, int]], wanted: int) -> Iterator[Cores]:
    """Every way to take so many cores from hosts that can each give up to a number."""
    if not wanted:
        yield {}
        return
    if not most:
        return
    (number, cores), rest = most[0], most[1:]
    fewest = max(wanted - sum(more for _, more in rest), 0)
    for here in range(min(cores, wanted), fewest - 1, -1):
        for others in _splits(rest, wanted - here):
            yield {number: here, **others} if here else others


def _added(taken: Cores, part: Cores) -> Cores:
    return {**taken, **{number: taken.get(number, 0) + cores for number, cores in part.items()}}


def _by_count(cores: Cores) -> Supply:
    numbers: dict[int, list[int]] = {}
    for number, count in cores.items():
        numbers.setdefault(count, []).append(number)
    return [(count, set_of(hosts)) for count, hosts in numbers.items()]
