"""What stays free on each host throughout one interval."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

from broker_daemon.model.bitsets import members, union, without
from broker_daemon.model.needs import Resources
from broker_daemon.model.reservations import Window, step_up
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.hosts import Kind, Parts
from broker_daemon.planner.capacity.timeline import NEVER, Diagram, Timeline
from broker_daemon.planner.reservations.schedule import Schedule


def least_free(diagram: Diagram, start_ms: int, end_ms: int) -> int:
    """Negative where more is booked than there is."""
    times, changes = diagram.times, diagram.changes
    first = bisect_right(times, start_ms)
    level = diagram.used + sum(changes[:first])
    if diagram.ahead and (during := changes[first : bisect_left(times, end_ms, first)]):
        level = max(accumulate(during, initial=level))
    return diagram.capacity - level


def is_overbooked(timeline: Timeline, resources: Iterable[str], start_ms: int, end_ms: int) -> bool:
    return any(least_free(timeline.diagrams[name], start_ms, end_ms) < 0 for name in resources)


def has_room(cluster: Cluster, window: Window) -> bool:
    places: list[tuple[Timeline, Resources]] = [(cluster.limits.counters, window.counters)]
    places += cluster.hosts.parts_of(window.grants)
    cluster.work_left -= 10 * len(places)
    return all(
        least_free(timeline.diagrams[name], window.start_ms, window.end_ms) >= amount
        for timeline, amounts in places
        for name, amount in amounts.items()
    )


class Vacancy:
    """Only hosts with something on them in the interval are visited. Hosts with equal room share an entry."""

    def __init__(
        self, schedule: Schedule, among: int, start_ms: int, end_ms: int, busy_until_ms: int
    ) -> None:
        cluster = self._cluster = schedule.cluster
        self.start_ms, self.end_ms = start_ms, end_ms
        self.slots = list(schedule.overlapping(start_ms, end_ms))
        self.reserved = among & union(slot.hosts for slot in self.slots)
        self._in_use = self.reserved | (among & cluster.hosts.busy if start_ms < busy_until_ms else 0)
        idle = without(among, self._in_use)
        rooms = {kind: hosts & idle for kind, hosts in cluster.hosts.kinds.items() if hosts & idle}
        for number in members(self._in_use):
            host = cluster.hosts.by_number[number]
            room = tuple([(name, least_free(each, start_ms, end_ms)) for name, each in host.diagrams.items()])
            rooms[room] = rooms.get(room, 0) | host.bit
        self._rooms: dict[Kind, int] = rooms
        counters = cluster.limits.counters.diagrams.items()
        self.counters = {name: least_free(diagram, start_ms, end_ms) for name, diagram in counters}
        cluster.work_left -= 30 + len(self.slots) + len(rooms) + 5 * self._in_use.bit_count()

    def copy(self, within: Parts | None = None) -> "Vacancy":
        """`within` leaves no more than those amounts of those hosts."""
        other = object.__new__(Vacancy)
        other.__dict__.update(self.__dict__, _rooms=dict(self._rooms) if within is None else {})
        for host, amounts in within or ():
            room = tuple((name, min(free, amounts.get(name, 0))) for name, free in self._room_of(host.bit))
            other._rooms[room] = other._rooms.get(room, 0) | host.bit
        return other

    def room(self, hosts: int, amounts: Resources) -> int:
        """Those of the hosts on which the amounts are free."""
        return union(alike for copies, alike in self.copies(hosts, amounts) if copies)

    def copies(self, hosts: int, amounts: Resources) -> Iterator[tuple[int, int]]:
        """Groups of the hosts, each with how many times over the amounts are free on them."""
        self._cluster.work_left -= 2 * len(self._rooms)
        for room, alike in self._rooms.items():
            if alike := alike & hosts:
                free = dict(room)
                yield max(min([free.get(name, 0) // amount for name, amount in amounts.items()]), 0), alike

    def take(self, number: int, amounts: Resources) -> None:
        bit = 1 << number
        before = self._room_of(bit)
        after = tuple((name, free - amounts.get(name, 0)) for name, free in before)
        self._rooms[before] ^= bit
        if not self._rooms[before]:
            del self._rooms[before]
        self._rooms[after] = self._rooms.get(after, 0) | bit

    def free(self, hosts: int, resource: str) -> tuple[int, int]:
        """In all, and the most on one host."""
        amounts = [
            (max(dict(room).get(resource, 0), 0), (alike & hosts).bit_count())
            for room, alike in self._rooms.items()
            if alike & hosts
        ]
        return sum(free * count for free, count in amounts), max((free for free, _ in amounts), default=0)

    def releases(self) -> tuple[list[int], int]:
        """When something that is in use in the interval comes free: within it, and first after it."""
        cluster, within, after_ms = self._cluster, set(), NEVER
        hosts = (cluster.hosts.by_number[number] for number in members(self._in_use))
        for timeline in (cluster.limits.counters, *hosts):
            for diagram in timeline.diagrams.values():
                for index in range(bisect_right(diagram.times, self.start_ms), len(diagram.times)):
                    if diagram.changes[index] < 0:
                        time_ms = step_up(diagram.times[index])
                        if time_ms >= self.end_ms:
                            after_ms = min(after_ms, time_ms)
                            break
                        within.add(time_ms)
        cluster.work_left -= 5 * self._in_use.bit_count() + len(within)
        return sorted(within), after_ms

    def _room_of(self, bit: int) -> Kind:
        self._cluster.work_left -= 1 + len(self._rooms) // 16
        return next((room for room, hosts in self._rooms.items() if hosts & bit), ())
