"""What all parts of the planner share: hosts, limits, the matcher's answers, the time and the budget."""

from broker_daemon.model.bitsets import lowest, union, without
from broker_daemon.model.needs import Resources
from broker_daemon.planner.capacity.competition import Competition
from broker_daemon.planner.capacity.hosts import Hosts
from broker_daemon.planner.capacity.limits import Limits, Pool
from broker_daemon.planner.matcher import Matcher
from broker_daemon.planner.settings import PlannerSettings

_MOST_COMPETITIONS = 1000


class Cluster:
    def __init__(self, settings: PlannerSettings, matcher: Matcher) -> None:
        self.settings = settings
        self.matcher = matcher
        self.hosts = Hosts()
        self.limits = Limits(settings)
        self.now_ms = 0
        self.work_left = 0  # of this call; a unit is about a microsecond
        self.version = 0  # rises when the hosts or their ads change: eligibility is then worked out anew
        self.openings = 0  # rises when a job that did not fit might
        self._work_granted = 0
        self._matcher_version: int | None = None
        self._partitions: dict[str, list[int]] = {}
        self._neighbours: int | None = None
        self._competitions: dict[Competition, Competition] = {}

    def advance(self, now_ms: int) -> None:
        self.now_ms = now_ms
        self._neighbours = None
        version = self.matcher.version(now_ms)
        if version != self._matcher_version:
            self._matcher_version = version
            self._changed()

    def grant(self, budget: int) -> None:
        self._work_granted += budget - self.work_left
        self.work_left = budget

    @property
    def work_done(self) -> int:
        return self._work_granted - self.work_left

    def set_host(self, number: int, name: str, capacity: Resources, is_open: bool) -> bool:
        """Returns whether that changed anything."""
        capacity = dict(capacity)
        for pool in self.limits.pools:
            if pool.names(name):
                pool.named_hosts |= 1 << number
                if pool.settings.slots_per_host is not None:
                    capacity[pool.slot] = pool.settings.slots_per_host
        if changed := self.hosts.set(number, name, capacity, is_open):
            self._changed()
        return changed

    def remove_host(self, number: int) -> None:
        self.hosts.remove(number)
        for pool in self.limits.pools:
            pool.named_hosts = without(pool.named_hosts, 1 << number)
        self._changed()

    def hosts_of(self, pool: Pool) -> int:
        return pool.named_hosts & self.passing(pool.settings.where)

    def passing(self, condition: str | None) -> int:
        return (
            self.hosts.known & self.matcher.passing(condition, self.now_ms) if condition else self.hosts.known
        )

    def partition(self, attribute: str) -> list[int]:
        """The hosts of each value of an attribute, in the order of their first hosts."""
        key = attribute.lower()
        if key not in self._partitions:
            groups = [hosts & self.hosts.known for hosts in self.matcher.partition(attribute).values()]
            if not any(groups):
                return []
            self._partitions[key] = sorted(filter(None, groups), key=lowest)
        return self._partitions[key]

    def competition(self, hosts: int, scarce: frozenset[str]) -> Competition:
        """Equal competitions are one object, which makes a set of them quick to build."""
        if len(self._competitions) >= _MOST_COMPETITIONS:
            self._competitions.clear()
        competition = Competition(hosts & self.hosts.open, scarce)
        return self._competitions.setdefault(competition, competition)

    def neighbours_of_busy(self) -> int:
        """Hosts in a switch or rack that is no longer whole. Worked out once for each call to the planner."""
        if self._neighbours is None:
            busy = self.hosts.busy
            self._neighbours = union(group for group in self._topology() if group & busy)
        return self._neighbours

    def open_up_group(self, number: int) -> None:
        """Note that the first host of a switch or rack is about to be used."""
        host = 1 << number
        self._neighbours = self.neighbours_of_busy() | union(g for g in self._topology() if g & host)

    def _topology(self) -> list[int]:
        if "" not in self._partitions:
            self._partitions[""] = next(filter(None, map(self.partition, self.settings.topology)), [])
        return self._partitions[""]

    def _changed(self) -> None:
        self.version += 1
        self.openings += 1
        self._partitions.clear()
