"""The earliest start of a hierarchical request.

The search pretends that a host which has room at some time has room ever after, which allows bisection.
If a later booking spoils the result, nothing earlier can fit either, and it goes on from there.
"""

from collections import deque
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec.structs import replace

from broker_daemon.model.bitsets import members, set_of
from broker_daemon.model.needs import Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.hosts import Host
from broker_daemon.planner.capacity.timeline import NEVER
from broker_daemon.planner.placement.fitting import place_hierarchy, shortage_ever
from broker_daemon.planner.placement.hierarchy import Hierarchy
from broker_daemon.planner.placement.lookahead import (
    Candidates,
    candidates_in_order,
    earliest_on_levels,
    unfit_hosts,
)
from broker_daemon.planner.placement.shapes import Alternative, Placement, Shape
from broker_daemon.planner.steps import Steps

_FIRST_STRIDE = 16  # hosts


class _OutOfBudget(Exception):
    """Unwinds a placement. The tables keep what was done, so the next try gets further."""


class _Table:
    """When each host could first give certain amounts. Hosts are looked at only as time reaches them."""

    def __init__(self, amounts: Resources, candidates: Candidates) -> None:
        self.amounts = amounts
        self.starts: dict[int, int] = {}
        self.ready: tuple[int, int] | None = None  # a time, and the hosts whose start is not after it
        self._candidates = candidates
        self._ahead: deque[tuple[int, Host]] = deque()

    def bound_ms(self, stride: int = 1) -> int:
        """Of the host that many places on, or of the last."""
        self._ahead.extend(islice(self._candidates, max(stride - len(self._ahead), 0)))
        return self._ahead[min(stride, len(self._ahead)) - 1][0] if self._ahead else NEVER

    def next_host(self) -> Host:
        return self._ahead.popleft()[1]


class HierarchySearch:
    def __init__(self, cluster: Cluster, shape: Shape, alternative: Alternative, from_ms: int) -> None:
        self._cluster = cluster
        self._shape = shape
        self._alternative = alternative
        self._from_ms = from_ms
        self._tables: dict[tuple[int, tuple[tuple[str, int], ...]], _Table] = {}
        self._times: set[int] = set()  # the starts in all tables

    def search(self) -> Steps[Placement | None]:
        while self._from_ms < NEVER:
            placement = yield from self._first_hopeful()
            if placement is None:
                break
            parts = [amounts for _, amounts in placement.parts]
            self._from_ms = earliest_on_levels(
                self._cluster, self._shape, parts, placement.start_ms, self._alternative.duration_ms
            )
            unfit = unfit_hosts(self._cluster, placement)
            if not unfit and self._from_ms == placement.start_ms:
                return placement
            yield from self._look_again(unfit | self._cluster.hosts.booked_ahead)
        return None

    def _first_hopeful(self) -> Steps[Placement | None]:
        if placement := (yield from self._place_by(self._from_ms)):
            return placement
        early_ms, late_ms = self._from_ms, NEVER
        while (time_ms := self._time_between(early_ms, late_ms)) is not None:
            if found := (yield from self._place_by(time_ms)):
                placement, late_ms = found, time_ms
            else:
                early_ms = time_ms
        return placement

    def _time_between(self, early_ms: int, late_ms: int) -> int | None:
        """Takes in twice as many hosts each time until the job fits, and from then on halves the interval."""
        self._cluster.work_left -= len(self._times) // 8
        tables = self._tables.values()
        if late_ms == NEVER:
            strides = [table.bound_ms(max(len(table.starts), _FIRST_STRIDE)) for table in tables]
            if further := [time_ms for time_ms in strides if early_ms < time_ms < NEVER]:
                return min(further)
        times = (*self._times, *(table.bound_ms() for table in tables))
        between = sorted(time_ms for time_ms in times if early_ms < time_ms < late_ms)
        return between[len(between) // 2] if between else None

    def _place_by(self, time_ms: int) -> Steps[Placement | None]:
        cluster, hierarchy, version = self._cluster, None, -1
        while True:
            if cluster.work_left < 0:
                yield
            if hierarchy is None or version != cluster.version:
                hierarchy = Hierarchy(cluster, self._alternative, partial(self._ready, time_ms=time_ms))
                version = cluster.version
            with suppress(_OutOfBudget):
                placement = place_hierarchy(hierarchy, partial(shortage_ever, cluster, self._shape))
                return placement and replace(placement, start_ms=time_ms)

    def _ready(self, hosts: int, amounts: Resources, time_ms: int) -> int:
        key = hosts, tuple(amounts.items())
        if key not in self._tables:
            if (candidates := candidates_in_order(self._cluster, hosts, amounts)) is None:
                raise _OutOfBudget
            self._tables[key] = _Table(amounts, candidates)
        table = self._tables[key]
        while table.bound_ms() <= time_ms:
            self._look_at(table, table.next_host())
            self._spend(4)
        if table.ready is None or table.ready[0] != time_ms:
            table.ready = time_ms, set_of(n for n, start_ms in table.starts.items() if start_ms <= time_ms)
            self._spend(len(table.starts) // 6)
        return table.ready[1] & self._cluster.hosts.open

    def _look_at(self, table: _Table, host: Host) -> None:
        start_ms = host.earliest(table.amounts, self._from_ms, self._alternative.duration_ms)
        table.starts[host.number], table.ready = start_ms, None
        self._times.add(start_ms)

    def _look_again(self, hosts: int) -> Steps[None]:
        """Their starts may have passed without being usable."""
        for table in self._tables.values():
            for number in members(hosts):
                if number in table.starts and (host := self._cluster.hosts.by_number.get(number)):
                    self._look_at(table, host)
                self._cluster.work_left -= 3
                if self._cluster.work_left < 0:
                    yield

    def _spend(self, work: int) -> None:
        self._cluster.work_left -= work
        if self._cluster.work_left < 0:
            raise _OutOfBudget
