"""A request, worked out once for all the jobs of one user that make it."""

from msgspec import Struct
from msgspec.structs import replace

from broker_daemon.model.bitsets import union
from broker_daemon.model.needs import CPUS, GPUS, Needs, Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.competition import Competition
from broker_daemon.planner.capacity.hosts import Parts
from broker_daemon.planner.capacity.limits import Level, Pool
from broker_daemon.planner.capacity.timeline import ENDLESS
from broker_daemon.planner.matcher import Match, Ranking
from broker_daemon.planner.requests import Group, parse_request


class Matches(list[Match]):
    """Disjoint groups of hosts, with summaries for when there are many."""

    __slots__ = ("hosts", "least")

    def __init__(self, matches: list[Match]) -> None:
        super().__init__(matches)
        self.hosts = matches[0].hosts if matches else 0
        self.least: Resources = matches[0].consumed if matches else {}  # that any of them is charged
        if len(matches) > 1:
            self.hosts = union(match.hosts for match in matches)
            least = {name: min(match.consumed.get(name, 0) for match in matches) for name in self.least}
            self.least = {name: amount for name, amount in least.items() if amount}


class Alternative:
    """One way to run a job. Only a moldable job has several."""

    __slots__ = ("_matches", "_version", "duration_ms", "groups", "needs", "owner", "pools")

    def __init__(
        self, cluster: Cluster, needs: Needs, owner: str, pools: tuple[Pool, ...], request: str | None
    ) -> None:
        self.groups: tuple[Group, ...] = ()  # none for a job on one host
        if request is not None:
            self.groups, walltime_s = parse_request(request)
            gpus, limit_s = self.groups[0].gpus or needs.gpus, walltime_s or needs.time_limit_s
            needs = replace(needs, resources=(), cpus=1, gpus=gpus, time_limit_s=limit_s)
        if needs.assets:
            on_host = tuple(asset for asset in needs.assets if not cluster.limits.is_counter(asset[0]))
            needs = replace(needs, assets=on_host)
        self.needs = needs  # of one host
        self.owner = owner
        self.pools = pools
        self.duration_ms = ENDLESS
        if needs.time_limit_s is not None:
            self.duration_ms = max((needs.time_limit_s + cluster.settings.kill_after_s) * 1000, 1)
        self._matches: dict[int, Matches] = {}
        self._version = -1

    @property
    def fewest_cores(self) -> int:
        return sum(group.fewest_cores for group in self.groups) if self.groups else self.needs.cpus

    def cores_on_a_host(self, group: Group | None = None) -> int:
        """The fewest that one host must give to a group, by default the first."""
        group = group or next(iter(self.groups), None)
        return group.cores if group and group.hosts and isinstance(group.cores, int) else self.needs.cpus

    def hosts(self, cluster: Cluster) -> int:
        """All that it might use."""
        if not self.groups:
            return self.matches(cluster, self.needs.cpus).hosts
        return union(
            self.matches(cluster, self.cores_on_a_host(group)).hosts & cluster.passing(group.condition)
            for group in self.groups
        )

    def matches(self, cluster: Cluster, cores: int) -> Matches:
        """The hosts that are large enough to give so many cores, and what each would be charged."""
        if self._version != cluster.version:
            self._version = cluster.version
            self._matches.clear()
        matches = self._matches.get(cores)
        if matches is None:
            matches = self._matches[cores] = Matches(self._find_matches(cluster, cores))
        return matches

    def ranking(self, cluster: Cluster) -> Ranking:
        if self.needs.rank is None:
            return lambda hosts: hosts
        cluster.work_left -= 50
        return cluster.matcher.ranking(self.needs, self.owner, cluster.now_ms)

    def _find_matches(self, cluster: Cluster, cores: int) -> list[Match]:
        needs = self.needs if cores == self.needs.cpus else replace(self.needs, cpus=cores)
        allowed = cluster.hosts.known
        for pool in self.pools:
            allowed &= cluster.hosts_of(pool)
        matches = []
        for match in cluster.matcher.matches(needs, self.owner, cluster.now_ms):
            consumed = with_slots(match.consumed, self.pools, is_exclusive=False)
            hosts = cluster.hosts.large_enough(match.hosts & allowed, consumed)
            if hosts and needs.exclusive:
                matches += self._whole_hosts(cluster, match._replace(hosts=hosts))
            elif hosts == match.hosts and consumed is match.consumed:
                matches.append(match)
            elif hosts:
                matches.append(Match(hosts, consumed, match.weight))
        cluster.work_left -= 50 + 5 * len(matches)
        return matches

    def _whole_hosts(self, cluster: Cluster, match: Match) -> list[Match]:
        """Exclusive use takes everything that a host has, so that nothing else fits beside it."""
        slots = {pool.slot for pool in cluster.limits.pools}
        wholes = []
        for kind, hosts in cluster.hosts.kinds.items():
            if hosts & match.hosts:
                whole = {resource: amount for resource, amount in kind if amount and resource not in slots}
                weight = match.weight * whole.get(CPUS, 1) / match.consumed.get(CPUS, 1)
                wholes.append(Match(hosts & match.hosts, with_slots(whole, self.pools, True), weight))
        return wholes


class Shape:
    __slots__ = (
        *(
            "_competition",
            "_competition_version",
            "alternatives",
            "can_run",
            "can_run_version",
            "fewest_cores",
        ),
        *("levels", "needs", "never", "never_version", "pools"),
    )

    def __init__(self, cluster: Cluster, needs: Needs, owner: str, groups: tuple[str, ...]) -> None:
        self.needs = needs
        self.pools = pools = cluster.limits.pools_of(needs)
        self.levels: tuple[Level, ...] = cluster.limits.levels_of(needs, pools, owner, groups)
        self.alternatives = [
            Alternative(cluster, needs, owner, pools, request) for request in needs.resources or (None,)
        ]
        self.fewest_cores = min([alternative.fewest_cores for alternative in self.alternatives])
        # Answers that hold for one version of the cluster.
        self.can_run = False
        self.never: str | None = None
        self._competition: Competition | None = None
        self.can_run_version = self.never_version = self._competition_version = -1

    def competition(self, cluster: Cluster) -> Competition:
        if self._competition is None or self._competition_version != cluster.version:
            scarce = {asset.lower() for asset, _ in self.needs.assets}
            scarce.update(GPUS for alternative in self.alternatives if alternative.needs.gpus)
            scarce.update(pool.slot for pool in self.pools if pool.has_slots)
            hosts = union(alternative.hosts(cluster) for alternative in self.alternatives)
            self._competition, self._competition_version = (
                cluster.competition(hosts, frozenset(scarce)),
                cluster.version,
            )
        return self._competition


class Placement(Struct, gc=False):
    """Where a task could run, and from when."""

    alternative: Alternative
    start_ms: int
    parts: Parts  # the command runs on the first
    weight: float

    @property
    def end_ms(self) -> int:
        return self.start_ms + self.alternative.duration_ms


def with_slots(consumed: Resources, pools: tuple[Pool, ...], is_exclusive: bool) -> Resources:
    """Adds what a task takes of its queue's, and its environment's, slots on one host."""
    for pool in pools:
        slots, cores = pool.settings.slots_per_host, consumed.get(CPUS)
        if slots is not None and cores:
            consumed = {**consumed, pool.slot: min(cores, slots) if is_exclusive else cores}
    return consumed
