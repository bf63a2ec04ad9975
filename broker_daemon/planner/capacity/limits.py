"""The levels that are not hosts: site-wide counters, queues, parallel environments and caps."""

from collections.abc import Mapping
from enum import Enum, auto
from fnmatch import fnmatchcase

from broker_daemon.classad import ClassAdError, parse
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.hostlists import BadHostlist, expand_hosts
from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Needs, Resources
from broker_daemon.model.spelling import did_you_mean, quoted
from broker_daemon.model.units import parse_duration_s, parse_size_mb
from broker_daemon.planner.capacity.timeline import Timeline
from broker_daemon.planner.settings import Cap, PlannerSettings, PoolSettings

JOBS = "jobs"  # a resource of which every task takes one
_EVERYONE_ELSE = "*"
# A limit may name any custom resource, so a wrong name for a common one would go unnoticed.
_MISNOMERS = {"cpu": CPUS, "cores": CPUS, "slots": CPUS, "mem": MEMORY, "gpu": GPUS, "job": JOBS}


class Scope(Enum):
    SHARED = auto()
    CAP = auto()  # a job that it holds back gets no planned start, which others would have to respect
    EACH_JOB = auto()  # bounds one job alone, so nothing is booked on it


class Level(Timeline):
    """Unlike a host, it sets no bound on a resource that it does not name."""

    __slots__ = ("name", "scope")

    def __init__(self, name: str, scope: Scope, capacity: Resources) -> None:
        super().__init__(capacity)
        self.name = name
        self.scope = scope

    def share_of(self, totals: Resources) -> Resources:
        return {resource: totals[resource] for resource in self.diagrams if totals.get(resource)}


class Pool:
    """A queue or a parallel environment."""

    def __init__(self, name: str, settings: PoolSettings) -> None:
        self.name = name
        self.settings = settings
        self.slot = f"slots of {name}"  # on each host's timeline, this resource is the queue instance
        self.has_slots = settings.slots is not None or settings.slots_per_host is not None
        self.levels: list[Level] = []
        if settings.slots is not None:
            self.levels.append(Level(name, Scope.SHARED, {CPUS: settings.slots}))
        if settings.max_per_job:
            self.levels.append(
                Level(f"the limit on one job in {name}", Scope.EACH_JOB, _amounts(settings.max_per_job))
            )
        self.max_time_s = None if settings.max_time is None else parse_duration_s(settings.max_time)
        self.named_hosts = 0
        self.refusal: str | None = None  # set for one that the site does not have
        self._names = _expanded(settings.hosts or ("*",), name)
        self._patterns = [host for host in self._names if "*" in host or "?" in host]
        try:
            parse(settings.where or "true")
        except ClassAdError as error:
            raise BrokerError(f"The setting `where` of {name} is not an expression. {error}") from None

    def names(self, host: str) -> bool:
        return host in self._names or any(fnmatchcase(host, pattern) for pattern in self._patterns)

    def admits(self, owner: str, groups: tuple[str, ...]) -> bool:
        names = {owner, *(f"@{group}" for group in groups)}
        allowed = not self.settings.allow or not names.isdisjoint(self.settings.allow)
        return allowed and names.isdisjoint(self.settings.deny)


class Limits:
    def __init__(self, settings: PlannerSettings) -> None:
        self._default_queue = settings.default_queue
        self.queues = {name: Pool(f"queue {name}", pool) for name, pool in settings.queues.items()}
        self._environments = {
            name: Pool(f"parallel environment {name}", pool)
            for name, pool in settings.parallel_environments.items()
        }
        self.pools = [*self.queues.values(), *self._environments.values()]
        self._per_core = {name.lower() for name in settings.counters_per_core}
        self.counters = Level(
            "the site", Scope.SHARED, _amounts({**settings.counters, **settings.counters_per_core})
        )
        self._user_caps = _Caps("user", settings.user_caps)
        self._group_caps = _Caps("group", settings.group_caps)
        if self._default_queue and (refusal := _find(self.queues, self._default_queue, "queue").refusal):
            raise BrokerError(f"The setting default_queue is wrong. {refusal}")

    def pools_of(self, needs: Needs) -> tuple[Pool, ...]:
        pools: tuple[Pool, ...] = ()
        if queue := needs.queue or self._default_queue:
            pools += (_find(self.queues, queue, "queue"),)
        if needs.parallel_environment:
            pools += (_find(self._environments, needs.parallel_environment, "parallel environment"),)
        return pools

    def levels_of(
        self, needs: Needs, pools: tuple[Pool, ...], owner: str, groups: tuple[str, ...]
    ) -> tuple[Level, ...]:
        caps = [self._user_caps.of(owner), *map(self._group_caps.of, dict.fromkeys(groups))]
        levels = [cap for cap in caps if cap]
        for pool in pools:
            levels += pool.levels
        if needs.assets and any(self.is_counter(name) for name, _ in needs.assets):
            levels.append(self.counters)
        return tuple(levels)

    def is_counter(self, asset: str) -> bool:
        return asset.lower() in self.counters.diagrams

    def totals(self, needs: Needs, on_hosts: list[Resources]) -> Resources:
        """All that a task takes, from which each level picks what it bounds."""
        totals = {JOBS: 1}
        for amounts in on_hosts:
            for resource, amount in amounts.items():
                totals[resource] = totals.get(resource, 0) + amount
        for asset, amount in needs.assets:
            if self.is_counter(asset):
                times = totals.get(CPUS, 1) if asset.lower() in self._per_core else 1
                totals[asset.lower()] = amount * times
        return totals


class _Caps:
    def __init__(self, kind: str, caps: Mapping[str, Cap]) -> None:
        self._kind = kind
        self._capacities = {name: _amounts(cap) for name, cap in caps.items()}
        self._levels: dict[str, Level] = {}

    def of(self, name: str) -> Level | None:
        capacity = self._capacities.get(name, self._capacities.get(_EVERYONE_ELSE))
        if capacity and name not in self._levels:
            self._levels[name] = Level(f"the cap of {self._kind} {name}", Scope.CAP, capacity)
        return self._levels.get(name)


def _expanded(host_lists: tuple[str, ...], pool: str) -> set[str]:
    try:
        return {host for host_list in host_lists for host in expand_hosts(host_list)}
    except BadHostlist as error:
        raise BrokerError(f"The hosts of {pool} cannot be read: {error}. Write n[01-16] or n*.") from None


def _amounts(cap: Mapping[str, int | str]) -> Resources:
    amounts = {}
    for resource, amount in cap.items():
        if meant := _MISNOMERS.get(resource.lower()):
            raise BrokerError(f"A limit on {quoted(resource)} would bound nothing. Write {meant}.")
        if isinstance(amount, str) and resource.lower() != MEMORY:
            raise BrokerError(f"The limit on {quoted(resource)} must be a number, not {quoted(amount)}.")
        amounts[resource.lower()] = parse_size_mb(amount) if isinstance(amount, str) else amount
    return amounts


def _find(pools: Mapping[str, Pool], name: str, kind: str) -> Pool:
    """A job can outlast its queue's place in the settings, so a missing one is a pool with no hosts."""
    if name in pools:
        return pools[name]
    missing = Pool(f"{kind} {name}", PoolSettings())
    choices = f" It has {', '.join(pools)}." if pools else f" It has none: leave the {kind} out."
    missing.refusal = f"This site has no {kind} {quoted(name)}.{did_you_mean(name, pools) or choices}"
    return missing
