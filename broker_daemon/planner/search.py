"""The earliest start across all the levels that a job touches.

The search goes forwards and takes the first fit. Its functions are generators that yield when the budget
has run out. Whatever they return fits at the moment they return it, whatever changed while they paused.
"""

from collections.abc import Generator
from typing import TypeVar

from broker_daemon.model.needs import Resources
from broker_daemon.planner.bitsets import members, set_of, without
from broker_daemon.planner.cluster import Cluster
from broker_daemon.planner.fitting import place_hierarchy, shortage_ever
from broker_daemon.planner.matcher import Match
from broker_daemon.planner.shapes import Alternative, Placement, Shape
from broker_daemon.planner.timeline import NEVER

T = TypeVar("T")
Steps = Generator[None, None, T]


def within_budget(steps: Steps[T]) -> T | None:
    """The result, unless the budget runs out first."""
    try:
        next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result
    steps.close()
    return None


def earliest(cluster: Cluster, shape: Shape, from_ms: int) -> Steps[Placement | None]:
    """Of the alternatives, the one that ends first; the one listed first on a tie."""
    best = None
    for alternative in shape.alternatives:
        placement = yield from earliest_alternative(cluster, shape, alternative, from_ms)
        if placement and (best is None or placement.end_ms < best.end_ms):
            best = placement
    return best


def earliest_alternative(
    cluster: Cluster, shape: Shape, alternative: Alternative, from_ms: int
) -> Steps[Placement | None]:
    if alternative.groups:
        return (yield from _Forecast(cluster, shape, alternative, from_ms).search())
    best = None
    for match in alternative.matches(cluster, alternative.needs.cpus):
        before_ms = best.start_ms if best else NEVER
        best = (yield from _on_one_host(cluster, shape, alternative, match, from_ms, before_ms)) or best
    return best


def still_fits(cluster: Cluster, shape: Shape, placement: Placement) -> bool:
    start_ms, duration_ms = placement.start_ms, placement.alternative.duration_ms
    parts = [amounts for _, amounts in placement.parts]
    cluster.work_left -= 2 * len(parts)
    return not _unfit_hosts(cluster, placement) and (
        _earliest_on_levels(cluster, shape, parts, start_ms, duration_ms) == start_ms
    )


def _unfit_hosts(cluster: Cluster, placement: Placement) -> int:
    start_ms, duration_ms = placement.start_ms, placement.alternative.duration_ms
    return set_of(
        host.number
        for host, amounts in placement.parts
        if not cluster.hosts.open & host.bit
        or host.earliest(amounts, start_ms, duration_ms, start_ms + 1) == NEVER
    )


def _earliest_on_levels(
    cluster: Cluster, shape: Shape, parts: list[Resources], start_ms: int, duration_ms: int
) -> int:
    if shape.levels:
        totals = cluster.limits.totals(shape.needs, parts)
        tried_ms = None
        while start_ms not in (tried_ms, NEVER):
            tried_ms = start_ms
            for level in shape.levels:
                start_ms = level.earliest(level.share_of(totals), start_ms, duration_ms)
    return start_ms


def _on_one_host(
    cluster: Cluster, shape: Shape, alternative: Alternative, match: Match, from_ms: int, before_ms: int
) -> Steps[Placement | None]:
    amounts, duration_ms, by_number = match.consumed, alternative.duration_ms, cluster.hosts.by_number
    from_ms = _earliest_on_levels(cluster, shape, [amounts], from_ms, duration_ms)
    while from_ms < before_ms:
        first_host, first_ms = None, before_ms
        for number in members(match.hosts & cluster.hosts.open):
            cluster.work_left -= 1
            if cluster.work_left < 0:
                yield
            if host := by_number.get(number):
                start_ms = host.earliest(amounts, from_ms, duration_ms, first_ms)
                if start_ms < first_ms:
                    first_host, first_ms = host, start_ms
                    if start_ms == from_ms:
                        break
        if first_host is None:
            break
        from_ms = _earliest_on_levels(cluster, shape, [amounts], first_ms, duration_ms)
        if from_ms == first_ms:
            return Placement(alternative, first_ms, [(first_host, amounts)], match.weight)
    return None


class _OutOfBudget(Exception):
    pass


class _Table:
    """When each host could first give certain amounts."""

    def __init__(self) -> None:
        self.starts: dict[int, int] = {}
        self.known = 0
        self.ready: tuple[int, int] | None = None  # a time, and the hosts whose start is not after it


class _Forecast:
    """The search for a hierarchical request.

    It pretends that a host which fits at some time fits ever after, which allows a search by bisection.
    If a later booking spoils the result, nothing earlier can fit either, and it goes on from there.
    """

    def __init__(self, cluster: Cluster, shape: Shape, alternative: Alternative, from_ms: int) -> None:
        self._cluster = cluster
        self._shape = shape
        self._alternative = alternative
        self._from_ms = from_ms
        self._tables: dict[tuple[tuple[str, int], ...], _Table] = {}
        self._times: set[int] = set()

    def search(self) -> Steps[Placement | None]:
        while self._from_ms < NEVER:
            placement = yield from self._first_hopeful()
            if placement is None:
                break
            parts = [amounts for _, amounts in placement.parts]
            self._from_ms = _earliest_on_levels(
                self._cluster, self._shape, parts, placement.start_ms, self._alternative.duration_ms
            )
            unfit = _unfit_hosts(self._cluster, placement)
            if not unfit and self._from_ms == placement.start_ms:
                return placement
            self._forget(unfit | self._cluster.hosts.booked_ahead)
        return None

    def _first_hopeful(self) -> Steps[Placement | None]:
        if placement := (yield from self._place_by(self._from_ms)):
            return placement
        early_ms, late_ms = self._from_ms, NEVER
        while between := sorted(time_ms for time_ms in self._times if early_ms < time_ms < late_ms):
            middle_ms = between[len(between) // 2]
            self._cluster.work_left -= len(self._times) // 8
            if found := (yield from self._place_by(middle_ms)):
                placement, late_ms = found, middle_ms
            else:
                early_ms = middle_ms
            self._times = {time_ms for time_ms in self._times if time_ms > early_ms}
        return placement

    def _place_by(self, time_ms: int) -> Steps[Placement | None]:
        cluster = self._cluster
        while True:
            if cluster.work_left < 0:
                yield
            try:
                placement = place_hierarchy(
                    cluster,
                    self._alternative,
                    lambda hosts, amounts: self._ready(hosts, amounts, time_ms),
                    lambda parts: shortage_ever(cluster, self._shape, parts),
                )
            except _OutOfBudget:
                continue  # the tables keep what was done
            if placement:
                placement.start_ms = time_ms
            return placement

    def _ready(self, hosts: int, amounts: Resources, time_ms: int) -> int:
        hosts &= self._cluster.hosts.open
        table = self._tables.setdefault(tuple(amounts.items()), _Table())
        if missing := without(hosts, table.known):
            self._fill(table, missing, amounts)
        if table.ready is None or table.ready[0] != time_ms:
            table.ready = time_ms, set_of(n for n, start_ms in table.starts.items() if start_ms <= time_ms)
            self._spend(len(table.starts) // 6)
        return hosts & table.ready[1]

    def _fill(self, table: _Table, hosts: int, amounts: Resources) -> None:
        table.ready, done = None, []
        for number in members(hosts):
            host = self._cluster.hosts.by_number[number]
            table.starts[number] = host.earliest(amounts, self._from_ms, self._alternative.duration_ms)
            self._times.add(table.starts[number])
            done.append(number)
            if 3 * len(done) > self._cluster.work_left:
                break
        table.known |= set_of(done)
        self._spend(3 * len(done))

    def _spend(self, work: int) -> None:
        self._cluster.work_left -= work
        if self._cluster.work_left < 0:
            raise _OutOfBudget

    def _forget(self, hosts: int) -> None:
        """Their starts may have passed without being usable."""
        for table in self._tables.values():
            table.known = without(table.known, hosts)
