"""The hosts, their timelines, and indexes that answer for all of them at once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from broker_daemon.model.bitsets import Column, members, without
from broker_daemon.model.needs import CPUS, Grant, Resources
from broker_daemon.planner.capacity.free_times import FreeTimes
from broker_daemon.planner.capacity.timeline import Timeline

_MOST_UNINDEXED = 64  # bounds the time that catching up can take

Kind = tuple[tuple[str, int], ...]  # a host's capacity


class Host(Timeline):
    __slots__ = (
        "bit",
        "free_cores",
        "is_busy",
        "is_open",
        "kind",
        "name",
        "number",
        "open_cores",
        "windows",
    )

    def __init__(self, number: int, name: str) -> None:
        super().__init__({})
        self.number = number
        self.bit = 1 << number
        self.name = name
        self.kind: Kind = ()
        self.is_open = self.is_busy = False
        self.windows = 0  # of reservations, among its bookings ahead
        self.open_cores = self.free_cores = 0  # as counted in the sums over all hosts


Parts = list[tuple[Host, Resources]]  # what is taken of each host


class Hosts:
    def __init__(self) -> None:
        self.by_number: dict[int, Host] = {}
        self.by_name: dict[str, Host] = {}
        self.known = 0
        self.open = 0
        self.only_open: Host | None = None  # asking a lone host is quicker than keeping an index for it
        self.booked_ahead = 0  # only on these can a job that fits now be in the way later
        self._planned = 0  # those of them with a planned start, and not only reservations
        # For a time and a duration: the hosts that reservations touch, and those whose cores they all take.
        self.reserved_within: Callable[[int, int], tuple[int, int]] = lambda now_ms, duration_ms: (0, 0)
        self.kinds: dict[Kind, int] = {}
        self.totals: defaultdict[str, Column] = defaultdict(Column)
        self._free: defaultdict[str, Column] = defaultdict(Column)
        self._busy = 0
        self.open_cores = self._free_cores = 0
        self._unindexed: set[Host] = set()
        self._free_times = FreeTimes(self.by_number)

    def set(self, number: int, name: str, capacity: Resources, is_open: bool) -> bool:
        """Add or change a host. Returns whether that changed anything."""
        host = self.by_number.get(number)
        kind = tuple(sorted(capacity.items()))
        if host is None:
            host = self.by_number[number] = self.by_name[name] = Host(number, name)
            self.known |= host.bit
        elif host.kind == kind and host.is_open == is_open:
            return False
        self.open = self.open | host.bit if is_open else without(self.open, host.bit)
        host.is_open = is_open
        self._resize(host, kind)
        self._find_only_open()
        return True

    def remove(self, number: int) -> None:
        if host := self.by_number.get(number):
            host.is_open = False
            self._resize(host, ())
            del self.by_number[number], self.by_name[host.name]
            self.known ^= host.bit
            self.open &= self.known
            self.booked_ahead &= self.known
            self._planned &= self.known
            self._busy &= self.known
            self._find_only_open()

    def parts_of(self, grants: Iterable[Grant]) -> Parts:
        """Without those on hosts that are gone."""
        return [(self.by_name[grant.host], grant.resources) for grant in grants if grant.host in self.by_name]

    def hold(self, host: Host, amounts: Resources, end_ms: int, sign: int) -> None:
        host.hold(amounts, end_ms, sign)
        self._unindexed.add(host)
        if len(self._unindexed) > _MOST_UNINDEXED:
            self._catch_up()

    def book(self, host: Host, amounts: Resources, start_ms: int, end_ms: int, sign: int) -> None:
        host.book(amounts, start_ms, end_ms, sign)
        if self._is_current(host):
            if bool(self.booked_ahead & host.bit) != bool(host.bookings_ahead):
                self.booked_ahead ^= host.bit
            if bool(self._planned & host.bit) != (host.bookings_ahead > host.windows):
                self._planned ^= host.bit

    def reserve(self, host: Host, amounts: Resources, start_ms: int, end_ms: int, sign: int) -> None:
        host.windows += sign
        self.book(host, amounts, start_ms, end_ms, sign)

    @property
    def busy(self) -> int:
        self._catch_up()
        return self._busy

    @property
    def free_cores(self) -> int:
        self._catch_up()
        return self._free_cores

    def free(self, resource: str) -> Column:
        """What running jobs leave of a resource on each host."""
        if self._unindexed:
            self._catch_up()
        return self._free.get(resource) or Column()

    def most_free_cpus(self) -> int:
        if self.only_open:
            return self.only_open.free(CPUS)
        return self.free(CPUS).most(self.open)

    @property
    def free_times(self) -> FreeTimes:
        self._catch_up()
        return self._free_times

    def totals_of(self, among: int) -> Resources:
        totals: Counter[str] = Counter()
        for kind, hosts in self.kinds.items():
            count = (hosts & among).bit_count()
            totals.update({resource: amount * count for resource, amount in kind})
        return totals

    def used_on(self, hosts: int) -> Resources:
        """On a host that has shrunk under its jobs, no more than it has."""
        used = {
            name: totals.total(hosts) - self.free(name).total(hosts) for name, totals in self.totals.items()
        }
        return {name: amount for name, amount in used.items() if amount}

    def large_enough(self, hosts: int, amounts: Resources) -> int:
        """Those of the hosts that could hold the amounts if they were empty."""
        for resource, amount in amounts.items():
            hosts &= self.totals[resource].at_least(amount) if resource in self.totals else 0
        return hosts

    def with_room(self, hosts: int, amounts: Resources, now_ms: int, duration_ms: int) -> int:
        """Those of the hosts that are open, and on which the amounts are free from now on for so long."""
        hosts &= self.open
        if hosts and (host := self.only_open):
            return 0 if host.lacking(amounts, now_ms, duration_ms) else hosts
        for resource, amount in amounts.items():
            if not hosts:
                return 0
            hosts &= self.free(resource).at_least(amount)
        if doubtful := hosts & self.booked_ahead:
            touched, taken = self.reserved_within(now_ms, duration_ms)
            if taken and CPUS in amounts:
                hosts = without(hosts, taken)
            doubtful &= hosts & (touched | self._planned)
            for number in members(doubtful):
                host = self.by_number[number]
                if host.lacking(amounts, now_ms, duration_ms):
                    hosts ^= host.bit
        return hosts

    def _resize(self, host: Host, kind: Kind) -> None:
        if others := without(self.kinds.pop(host.kind, 0), host.bit):
            self.kinds[host.kind] = others
        host.kind = kind
        if kind:
            self.kinds[kind] = self.kinds.get(kind, 0) | host.bit
        host.set_capacity(dict(kind))
        for resource, diagram in host.diagrams.items():
            self.totals[resource].set(host.number, diagram.capacity)
        self._unindexed.add(host)
        self._catch_up()

    def _find_only_open(self) -> None:
        is_alone = self.open.bit_count() == 1
        self.only_open = self.by_number[self.open.bit_length() - 1] if is_alone else None

    def _is_current(self, host: Host) -> bool:
        """A job can outlast its host, whose number another may have taken since."""
        return self.by_number.get(host.number) is host

    def _catch_up(self) -> None:
        for host in self._unindexed:
            self._free_times.stale.add(host.number)
            if self._is_current(host):
                self._index(host)
        self._unindexed.clear()

    def _index(self, host: Host) -> None:
        is_busy, open_cores, free_cores = False, 0, 0
        for resource, diagram in host.diagrams.items():
            free = diagram.capacity - diagram.used if diagram.capacity > diagram.used else 0
            self._free[resource].set(host.number, free)
            if diagram.used:
                is_busy = True
            if resource == CPUS and host.is_open:
                open_cores, free_cores = diagram.capacity, free
        if is_busy != host.is_busy:
            host.is_busy = is_busy
            self._busy ^= host.bit
        self.open_cores += open_cores - host.open_cores
        self._free_cores += free_cores - host.free_cores
        host.open_cores, host.free_cores = open_cores, free_cores
