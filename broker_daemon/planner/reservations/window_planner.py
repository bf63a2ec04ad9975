"""A planner of its own for the jobs inside one window, whose hosts are the window's grants."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec.structs import replace

from broker_daemon.model.needs import CPUS, MEMORY, Needs, Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.hosts import Host
from broker_daemon.planner.jobs import Booking, Waiting
from broker_daemon.planner.matcher import Analysis, Match, Matcher, Ranking
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.planner import Planner
from broker_daemon.planner.reservations.schedule import Slot
from broker_daemon.planner.settings import PlannerSettings


def without_queue(needs: Needs) -> Needs:
    """Queues and their limits governed the reservation, and do not govern its jobs again."""
    return replace(needs, queue=None, parallel_environment=None)


class WindowPlanner(Planner):
    def __init__(self, site: Cluster, slot: Slot, order: QueueOrder) -> None:
        outer, counters = site.settings, slot.window.counters
        settings = PlannerSettings(
            outer.planned_starts,
            outer.kill_after_s,
            outer.topology,
            counters={name: counters.get(name.lower(), 0) for name in outer.counters},
            counters_per_core={name: counters.get(name.lower(), 0) for name in outer.counters_per_core},
        )
        super().__init__(settings, order, _WindowMatcher(site.matcher, slot))
        self._site = site
        self._slot = slot
        self.grants = slot.window.grants  # as they were when this was made
        self._granted = dict(slot.parts)
        self._short: dict[Host, None] = {}  # hosts on which a job from outside is late in making way
        self._is_short_of_counters = False
        self._open = -1
        self.own_bookings: dict[Booking, Booking] = {}  # for each of the site's bookings, this planner's own
        self.follow_site()
        for booking in slot.running:
            self.own_bookings[booking] = own = replace(booking, needs=without_queue(booking.needs))
            self.resume(own)

    def queue(self, job: Waiting) -> None:
        self.enqueue(replace(job, needs=without_queue(job.needs)))

    def follow_site(self) -> None:
        if (is_open := self._site.hosts.open & self._slot.hosts) != self._open:
            self._open = is_open
            for host in self._granted:
                self._size(host)
        for host in list(self._short):
            self._size(host)
        if self._is_short_of_counters:
            self._size_counters()

    def is_really_free(self, on_hosts: Sequence[tuple[Host, Resources]], counters: Resources) -> bool:
        """If not, this planner makes do with what is, until the rest has come free."""
        short = [host for host, amounts in on_hosts if any(host.free(r) < n for r, n in amounts.items())]
        self._short.update(dict.fromkeys(short))
        lacks_counters = any(self._site.limits.counters.free(name) < n for name, n in counters.items())
        self._is_short_of_counters |= lacks_counters
        return not short and not lacks_counters

    def _size(self, host: Host) -> None:
        capacity = granted = self._granted[host]
        if host in self._short:
            used = self.used(host.number)
            capacity = {name: min(n, used.get(name, 0) + host.free(name)) for name, n in granted.items()}
            if capacity == granted:
                del self._short[host]
        self.set_host(host.number, host.name, capacity, bool(self._open & host.bit))

    def _size_counters(self) -> None:
        own, site, granted = (
            self._cluster.limits.counters,
            self._site.limits.counters,
            self._slot.window.counters,
        )
        capacity = {name: min(n, own.diagrams[name].used + site.free(name)) for name, n in granted.items()}
        self._is_short_of_counters = capacity != granted
        if any(own.diagrams[name].capacity != amount for name, amount in capacity.items()):
            own.set_capacity(capacity)
            self._cluster.version += 1
            self._cluster.openings += 1


class _WindowMatcher:
    """A job that names no memory size gets its cores' share of the window's memory, not of the host's."""

    def __init__(self, site: Matcher, slot: Slot) -> None:
        self._site = site
        self._hosts = slot.hosts
        self._sizes: dict[tuple[int, int], int] = {}  # hosts by the memory and cores that they give
        for host, amounts in slot.parts:
            size = amounts.get(MEMORY, 0), amounts.get(CPUS, 1)
            self._sizes[size] = self._sizes.get(size, 0) | host.bit

    def matches(self, needs: Needs, owner: str, now_ms: int) -> Sequence[Match]:
        matches = [match for match in self._site.matches(needs, owner, now_ms) if match.hosts & self._hosts]
        if needs.memory_mb or needs.memory_per_cpu_mb:
            return matches
        return [
            match._replace(hosts=match.hosts & hosts, consumed=_memory_share(match.consumed, *size))
            for match in matches
            for size, hosts in self._sizes.items()
            if match.hosts & hosts
        ]

    def ranking(self, needs: Needs, owner: str, now_ms: int) -> Ranking:
        return self._site.ranking(needs, owner, now_ms)

    def version(self, now_ms: int) -> int:
        return self._site.version(now_ms)

    def stale_at_ms(self) -> int | None:
        return self._site.stale_at_ms()

    def analyse(self, needs: Needs, owner: str, now_ms: int) -> Analysis:
        clauses, refusing = self._site.analyse(needs, owner, now_ms)
        return Analysis([clause._replace(hosts=clause.hosts & self._hosts) for clause in clauses], refusing)

    def passing(self, expression: str, now_ms: int) -> int:
        return self._site.passing(expression, now_ms)

    def partition(self, attribute: str) -> Mapping[Hashable, int]:
        return self._site.partition(attribute)


def _memory_share(consumed: Resources, memory_mb: int, cores: int) -> Resources:
    if MEMORY not in consumed:
        return consumed
    return {**consumed, MEMORY: max(memory_mb * min(consumed.get(CPUS, 1), cores) // cores, 1)}
