"""Lays out all the windows of a reservation: its occurrences, their stages, and the gangs of each."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.reservations import Arrangement, Definition, Repeat, Window, step_down
from broker_daemon.model.zones import days_later
from broker_daemon.planner.reservations.demands import Demand
from broker_daemon.planner.reservations.schedule import Slot
from broker_daemon.planner.reservations.search import Search, WindowRequest

MAX_WINDOWS = 2000  # of one reservation, as are the grants
MAX_GRANTS = 50_000
DAYS_BETWEEN = {Repeat.DAILY: 1, Repeat.WEEKLY: 7}


class Period(NamedTuple):
    occurrence: int
    arrival_ms: int
    deadline_ms: int


def periods_of(definition: Definition) -> Iterator[Period]:
    if definition.repeat is Repeat.NEVER:
        yield Period(0, definition.arrival_ms, definition.deadline_ms)
        return
    days, zone = DAYS_BETWEEN[definition.repeat], definition.zone
    arrivals = (days_later(definition.arrival_ms, occurrence * days, zone) for occurrence in count())
    for occurrence, (arrival_ms, next_ms) in enumerate(pairwise(arrivals)):
        if arrival_ms >= (definition.until_ms or 0):
            return
        if definition.is_fixed:  # it keeps its length on the night when the clocks change
            deadline_ms = arrival_ms + definition.deadline_ms - definition.arrival_ms
        else:
            deadline_ms = days_later(definition.deadline_ms, occurrence * days, zone)
        yield Period(occurrence, arrival_ms, min(deadline_ms, next_ms))


class Arranger:
    """Each window goes into the schedule as it is found, so that the next has to fit beside it."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.slots: list[Slot] = []
        self._schedule = search.schedule
        self._grants = 0
        self._last: dict[tuple[int, int], Window] = {}  # of the occurrence before, by stage and alternative
        cluster, reservation = search.schedule.cluster, search.reservation
        self._now_ms = step_down(cluster.now_ms)
        self._demands = [
            [Demand(cluster, reservation, index, way) for way in range(len(stage.needs.resources) or 1)]
            for index, stage in enumerate(reservation.definition.stages)
        ]

    def arrange(self, definition: Definition, periods: Sequence[Period]) -> Period | None:
        """Returns the first period that has no room, having taken back all that it had found."""
        self._last = {}
        for period in periods:
            self.search.obstacle, first = None, len(self.slots)
            if not self._occurrence(definition, period):
                self.take_back()
                return period
            for slot in self.slots[first:]:
                slot.window.occurrence = period.occurrence
                self._last[slot.window.stage, slot.window.alternative] = slot.window
        return None

    def take_back(self, keep: int = 0) -> None:
        while len(self.slots) > keep:
            slot = self.slots.pop()
            self._grants -= len(slot.window.grants)
            self._schedule.remove(slot)

    def _occurrence(self, definition: Definition, period: Period) -> bool:
        if definition.is_pinned:
            return self._pinned(definition, period)
        span = max(period.arrival_ms, self._now_ms), period.deadline_ms
        stages = list(range(len(definition.stages)))[:: -1 if definition.latest else 1]
        if definition.arrangement is Arrangement.ALL:
            return all(self._stage(definition, stage, *span) for stage in stages)
        if definition.arrangement is Arrangement.ANY:
            return any(self._stage(definition, stage, *span) for stage in stages)
        while (gap_ms := self._chain(definition, stages, *span)) not in (0, None):
            assert gap_ms
            span = (span[0], span[1] - gap_ms) if definition.latest else (span[0] + gap_ms, span[1])
        return gap_ms == 0

    def _pinned(self, definition: Definition, period: Period) -> bool:
        """One that has already begun keeps its end."""
        start_ms = max(period.arrival_ms, self._now_ms)
        for demand in sorted(self._demands[0], key=lambda demand: demand.duration_ms):
            end_ms = min(period.arrival_ms + demand.duration_ms, period.deadline_ms)
            request = WindowRequest(demand, definition.stages[0].count, end_ms - start_ms)
            if end_ms > start_ms and (window := self._find(request, start_ms, start_ms)):
                self._enter(window)
                return True
        return False

    def _find(
        self, request: WindowRequest, first_ms: int, last_ms: int, latest: bool = False
    ) -> Window | None:
        """A repeat keeps the hosts of its last occurrence if it can."""
        last = self._last.get((request.demand.stage, request.demand.position))
        is_elastic = any(group.is_elastic for group in request.demand.alternative.groups)
        is_like = (
            last is not None and last.copies == request.copies and not is_elastic and first_ms <= last_ms
        )
        window = (
            self.search.again(request, last, last_ms if latest else first_ms) if last and is_like else None
        )
        return window or (self.search.latest if latest else self.search.earliest)(request, first_ms, last_ms)

    def _chain(self, definition: Definition, stages: list[int], from_ms: int, to_ms: int) -> int | None:
        """Zero if it fits, none if it cannot, and otherwise how far its span must narrow to close a gap."""
        kept, latest, slack_ms = len(self.slots), definition.latest, 0
        for stage in stages:
            windows = self._stage(definition, stage, from_ms, to_ms)
            if not windows:
                return None
            start_ms, end_ms = min(each.start_ms for each in windows), max(each.end_ms for each in windows)
            gap_ms = to_ms - end_ms if latest else start_ms - from_ms
            if stage == stages[0]:
                slack_ms = gap_ms
            elif gap_ms and definition.arrangement is Arrangement.ORDER_NO_GAP:
                self.take_back(kept)
                return slack_ms + gap_ms
            from_ms, to_ms = (from_ms, start_ms) if latest else (end_ms, to_ms)
        return 0

    def _stage(self, definition: Definition, index: int, from_ms: int, to_ms: int) -> list[Window]:
        stage, kept = definition.stages[index], len(self.slots)
        left = stage.count
        while left:
            window = self._first_gang(definition.latest, self._demands[index], stage.gang, from_ms, to_ms)
            if window is None:
                self.take_back(kept)
                return []
            window = self._widened(window, left)
            self._enter(window)
            left -= window.copies
            if len(self._demands[index]) == 1:  # no better time has come free since
                from_ms, to_ms = (from_ms, window.end_ms) if definition.latest else (window.start_ms, to_ms)
        return [slot.window for slot in self.slots[kept:]]

    def _first_gang(
        self, latest: bool, demands: list[Demand], gang: int, from_ms: int, to_ms: int
    ) -> Window | None:
        requests = [WindowRequest(demand, gang, demand.duration_ms) for demand in demands]
        windows = filter(None, (self._find(w, from_ms, to_ms - w.duration_ms, latest) for w in requests))
        return min(windows, key=lambda window: -window.start_ms if latest else window.end_ms, default=None)

    def _widened(self, window: Window, most: int) -> Window:
        """With as many more gangs as fit at the same time."""
        demand, gang = self._demands[window.stage][window.alternative], window.copies
        obstacle = self.search.obstacle

        def holding(copies: int) -> Window | None:
            request = WindowRequest(demand, copies, demand.duration_ms)
            return self.search.earliest(request, window.start_ms, window.start_ms)

        sizes = range(2 * gang, most + 1, gang)
        fitting = bisect_left(sizes, True, key=lambda copies: holding(copies) is None)
        self.search.obstacle = obstacle
        return (holding(sizes[fitting - 1]) if fitting else None) or window

    def _enter(self, window: Window) -> None:
        self.slots.append(self._schedule.add(Slot(self.search.reservation, window)))
        self._grants += len(window.grants)
        if len(self.slots) > MAX_WINDOWS or self._grants > MAX_GRANTS:
            raise BrokerError(
                f"A reservation can have {MAX_WINDOWS:,} windows, with {MAX_GRANTS:,} hosts between them. "
                "Ask for larger gangs or fewer repeats, or split it.",
                Code.TOO_LARGE,
            )
