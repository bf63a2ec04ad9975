"""Hosts by hierarchy, and what runs and is planned on them."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby

from broker_daemon.core.census import HOSTS_AT_ONCE, Census, CountedHost, Sliced, natural_order, slices
from broker_daemon.core.site import Site
from broker_daemon.model.bitsets import members
from broker_daemon.model.jobs import Job, State
from broker_daemon.model.needs import CPUS
from broker_daemon.protocol.overview import Bar, HostChoice, HostGroup, HostMap, HostRow, Reserved
from broker_daemon.protocol.reservations import ReservationStatus
from broker_daemon.protocol.site import HostState

MAX_GROUPS = 250
_SHADES = 4
_TILES = {HostState.DOWN: "x", HostState.DRAINED: "d", HostState.DRAINING: "d", HostState.IDLE: "0"}

Values = dict[int, str]  # of one attribute, by host number
Leaf = tuple[tuple[str, ...], list[CountedHost]]  # the hosts that agree at every level, after those values


def group_hosts(census: Census, levels: tuple[str, ...]) -> Sliced["Hierarchy"]:
    site = census.site
    values: dict[str, Values] = {}
    for level in levels or site.state.settings.planner.topology:
        values[level] = yield from _values(census, level)
    if not levels:  # the topology does not say which level lies within which
        present = filter(values.get, values)
        levels = tuple(sorted(present, key=lambda level: len(set(values[level].values()))))
    columns = [values[level] for level in levels]
    by_order: dict[tuple[tuple[bool, str, str], ...], Leaf] = {}
    by_path: dict[tuple[str, ...], list[CountedHost]] = {}
    for some in slices(census.hosts, HOSTS_AT_ONCE):
        yield
        for host in some:
            path = tuple([column.get(host.number, "") for column in columns])
            if path not in by_path:
                by_path[path] = []
                by_order[_path_order(path)] = path, by_path[path]
            by_path[path].append(host)
    return Hierarchy(site, levels, [by_order[order] for order in sorted(by_order)])


def _values(census: Census, attribute: str) -> Sliced[Values]:
    values: Values = {}
    for first in range(0, max((host.number + 1 for host in census.hosts), default=0), HOSTS_AT_ONCE):
        yield
        among = ((1 << HOSTS_AT_ONCE) - 1) << first
        for value, hosts in census.site.ads.matcher.partition(attribute, watch=False, among=among).items():
            values.update({first + offset: str(value) for offset in members(hosts >> first)})
    return values


class Hierarchy:
    """The hosts of a census, sorted by the values of some attributes."""

    def __init__(self, site: Site, levels: tuple[str, ...], leaves: list[Leaf]) -> None:
        self.site = site
        self.levels = levels
        self._leaves = leaves

    def map(self, choice: HostChoice, now_ms: int) -> HostMap:
        leaves, depth = self._chosen(choice, now_ms), len(choice.within)
        outer = [
            (value, [host for _, hosts in alike for host in hosts])
            for value, alike in groupby(leaves, lambda leaf: "".join(leaf[0][depth : depth + 1]))
        ]
        groups = [_group(value, hosts) for value, hosts in outer[:MAX_GROUPS]]
        return HostMap(self.levels, *self._page(leaves, choice), groups, len(outer) - len(groups))

    def page(self, choice: HostChoice, now_ms: int) -> tuple[int, list[HostRow]]:
        """How many hosts match, and the page of them."""
        return self._page(self._chosen(choice, now_ms), choice)

    def _chosen(self, choice: HostChoice, now_ms: int) -> list[Leaf]:
        leaves = [leaf for leaf in self._leaves if leaf[0][: len(choice.within)] == choice.within]
        if choice.where:
            passing = set(members(self.site.ads.matcher.passing(choice.where, now_ms, watch=False)))
            leaves = [(path, [host for host in hosts if host.number in passing]) for path, hosts in leaves]
        if states := set(choice.states):
            leaves = [(path, [host for host in hosts if host.state in states]) for path, hosts in leaves]
        return [leaf for leaf in leaves if leaf[1]]

    def _page(self, leaves: list[Leaf], choice: HostChoice) -> tuple[int, list[HostRow]]:
        known, matching = self.site.roster.hosts, 0
        rows: list[HostRow] = []
        for path, hosts in leaves:
            first = choice.offset - matching
            rows += [
                HostRow(self.site.hosts.describe(known[host.name], ()), path)
                for host in hosts[max(first, 0) : max(first + choice.limit, 0)]
                if host.name in known
            ]
            matching += len(hosts)
        return matching, rows


def _path_order(path: tuple[str, ...]) -> tuple[tuple[bool, str, str], ...]:
    return tuple([(not value, natural_order(value), value) for value in path])


def _group(value: str, hosts: list[CountedHost]) -> HostGroup:
    return HostGroup(
        value,
        hosts=dict(Counter([host.state for host in hosts])),
        cpus=sum([host.cpus for host in hosts]),
        cpus_used=sum([host.cpus_used for host in hosts]),
        tiles="".join([_TILES.get(host.state) or _shade(host) for host in hosts]),
    )


def _shade(host: CountedHost) -> str:
    if host.state is HostState.FULL:
        return str(_SHADES)
    return str(1 + (_SHADES - 1) * host.cpus_used // host.cpus)


def running_bars(site: Site, hosts: Collection[str], step_ms: int) -> list[Bar]:
    """Tasks of one array that started on a host within the same step are one bar."""
    bars: dict[tuple[str, int, int], Bar] = {}
    for name in hosts:
        for task in site.roster.hosts[name].tasks.values():
            job, attempt = site.state.ledger.jobs[task.job_id], task.attempt
            assert attempt is not None
            cpus = next(grant.resources.get(CPUS, 0) for grant in attempt.grants if grant.host == name)
            key = name, job.id, attempt.started_ms // step_ms
            if bar := bars.get(key):
                bar.id, bar.tasks, bar.cpus = str(job.id), bar.tasks + 1, bar.cpus + cpus
            else:
                bar = bars[key] = _bar(
                    job, name, State.RUNNING, attempt.started_ms, attempt.time_limit_s, cpus
                )
                bar.id = job.id_of(task.index)
    return list(bars.values())


def planned_bars(site: Site, hosts: Collection[str], now_ms: int) -> Iterator[Bar]:
    for job_id, start_ms, limit_s, grants in site.planner.planned_starts(now_ms):
        job = site.state.ledger.jobs[job_id]
        for grant in grants:
            if grant.host in hosts:
                yield _bar(job, grant.host, State.PENDING, start_ms, limit_s, grant.resources.get(CPUS, 0))


def reserved_on(hosts: Collection[str], reservation: ReservationStatus) -> Iterator[Reserved]:
    whose = reservation.id, reservation.name, reservation.owner, reservation.is_maintenance
    for window in reservation.windows:
        for grant in window.grants:
            if grant.host in hosts:
                cpus = grant.resources.get(CPUS, 0)
                yield Reserved(grant.host, window.start_ms, window.end_ms, cpus, *whose, window.is_degraded)


def _bar(job: Job, host: str, state: State, start_ms: int, limit_s: int | None, cpus: int) -> Bar:
    end_ms = None if limit_s is None else start_ms + 1000 * limit_s
    whose = str(job.id), job.spec.name, job.owner, job.spec.needs.reservation
    return Bar(host, state, start_ms, end_ms, cpus, 1, *whose)
