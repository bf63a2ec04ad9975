"""The earliest or latest start for copies of one stage, under both capacity and quota.

The search leaps from one change to the next, so an empty stretch costs the same whatever its length.
Once it has used its share of work it tries only some starts, ever further apart, and the last one.
"""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from broker_daemon.model.bitsets import union, without
from broker_daemon.model.needs import Resources
from broker_daemon.model.reservations import STEP_MS, Reservation, Window, step_down
from broker_daemon.planner.capacity.hosts import Parts
from broker_daemon.planner.reservations.demands import Demand, Fit
from broker_daemon.planner.reservations.quota import Breach, QuotaPolicy, Use
from broker_daemon.planner.reservations.schedule import Schedule
from broker_daemon.planner.reservations.vacancy import Vacancy, has_room

_SHORTEST_STRIDE_MS = 60_000


class OutOfBudget(Exception):
    """The search has had all the work that one request may cause."""


class WindowRequest(NamedTuple):
    demand: Demand
    copies: int
    duration_ms: int


class Obstacle(NamedTuple):
    request: WindowRequest
    start_ms: int
    breach: Breach | None  # none if the hosts or the counters have no room


class Search:
    def __init__(
        self, schedule: Schedule, quota: QuotaPolicy, reservation: Reservation, busy_until_ms: int
    ) -> None:
        self.schedule = schedule
        self.quota = quota
        self.reservation = reservation
        self.obstacle: Obstacle | None = None  # the first that was met, unless a quota was met later
        self.preferred: Parts = []  # tried first: where the jobs of a reservation that is being changed run
        self.busy_until_ms = busy_until_ms
        self.has_skipped = False  # starts that might have fitted
        self._haste_from = 0  # in work that is left
        self._has_quota = quota.applies_to(reservation.owner) and not reservation.definition.hosts

    def allow(self, thorough: int, hasty: int) -> None:
        """Units of work: for trying every start, and then for trying some."""
        self.schedule.cluster.grant(thorough + hasty)
        self._haste_from, self.has_skipped = hasty, False

    def earliest(self, request: WindowRequest, first_ms: int, last_ms: int) -> Window | None:
        """The window with the first start in [first_ms, last_ms]."""
        cluster, stride_ms = (
            self.schedule.cluster,
            max(step_down(request.duration_ms // 4), _SHORTEST_STRIDE_MS),
        )
        while first_ms <= last_ms:
            work_left = cluster.work_left
            vacancy = self.vacancy(request.demand, first_ms, first_ms + request.duration_ms)
            window = self._window(request, vacancy)
            breach = self._breach(window) if window else None
            if window and not breach:
                return window
            if self.obstacle is None or (breach and not self.obstacle.breach):
                self.obstacle = Obstacle(request, first_ms, breach)
            if first_ms == last_ms:
                break
            if breach and (breach.retry_ms > last_ms or not self._is_in_haste):
                first_ms = breach.retry_ms
            elif not self._is_in_haste:
                first_ms = self._next_chance_ms(request, vacancy, last_ms)
            else:
                is_last_try = cluster.work_left < 2 * (work_left - cluster.work_left)
                first_ms = last_ms if is_last_try else min(first_ms + stride_ms, last_ms)
                stride_ms, self.has_skipped = 2 * stride_ms, True
        return None

    def again(self, request: WindowRequest, last: Window, start_ms: int) -> Window | None:
        """The quick ways to repeat a window: on its very hosts, or on those that nobody has reserved."""
        schedule, end_ms = self.schedule, start_ms + request.duration_ms
        window: Window | None = replace(last, start_ms=start_ms, end_ms=end_ms)
        if window and not has_room(schedule.cluster, window):
            if request.demand.alternative.needs.rank:
                return None
            among = without(
                request.demand.hosts, union(s.hosts for s in schedule.overlapping(start_ms, end_ms))
            )
            window = self._window(request, Vacancy(schedule, among, start_ms, end_ms, self.busy_until_ms))
        return None if window is None or self._breach(window) else window

    def latest(self, request: WindowRequest, first_ms: int, last_ms: int) -> Window | None:
        """Strides back until a start is found ahead, then halves what lies between it and the failures."""
        stride_ms, best = STEP_MS, None
        while first_ms <= last_ms:
            if best and self._is_in_haste:
                self.has_skipped = True
                break
            from_ms = step_down((first_ms + last_ms) // 2) if best else last_ms + STEP_MS - stride_ms
            from_ms = max(from_ms, first_ms)
            if window := self.earliest(request, from_ms, last_ms):
                best, first_ms = window, window.start_ms + STEP_MS
            else:
                last_ms, stride_ms = from_ms - STEP_MS, stride_ms * 4
        return best

    def vacancy(self, demand: Demand, start_ms: int, end_ms: int) -> Vacancy:
        if self.schedule.cluster.work_left < 0:
            raise OutOfBudget
        return Vacancy(self.schedule, demand.hosts, start_ms, end_ms, self.busy_until_ms)

    def fits(self, request: WindowRequest, start_ms: int, end_ms: int) -> bool:
        return self._fit(request, self.vacancy(request.demand, start_ms, end_ms)) is not None

    @property
    def _is_in_haste(self) -> bool:
        return self.schedule.cluster.work_left < self._haste_from

    def _fit(self, request: WindowRequest, vacancy: Vacancy) -> Fit | None:
        choices = [vacancy]
        if self.preferred:
            whole_hosts: Parts = [(host, dict(host.kind)) for host, _ in self.preferred]
            choices = [vacancy.copy(self.preferred), vacancy.copy(whole_hosts), vacancy]
        fit = next(filter(None, (request.demand.fit(choice, request.copies) for choice in choices)), None)
        if fit is None and self.schedule.cluster.work_left < 0:
            raise OutOfBudget
        return fit

    def _window(self, request: WindowRequest, vacancy: Vacancy) -> Window | None:
        if fit := self._fit(request, vacancy):
            stage, alternative = request.demand.stage, request.demand.position
            return Window(
                vacancy.start_ms, vacancy.end_ms, *fit, request.copies, stage=stage, alternative=alternative
            )
        return None

    def _next_chance_ms(self, request: WindowRequest, vacancy: Vacancy, last_ms: int) -> int:
        """A later start within the interval still needs the rest of it, so that must have room."""
        if request.demand.named_hosts and vacancy.reserved:
            return self._next_gap_ms(request, vacancy.start_ms, last_ms)
        within, after_ms = vacancy.releases()
        if not within or not self.fits(request, within[-1], vacancy.end_ms):
            return after_ms
        low, high = 0, len(within) - 1
        while low < high and not self._is_in_haste:
            middle = (low + high) // 2
            if self.fits(request, within[middle], vacancy.end_ms):
                high = middle
            else:
                low = middle + 1
        self.has_skipped |= low < high
        return within[high]

    def _next_gap_ms(self, request: WindowRequest, start_ms: int, last_ms: int) -> int:
        """The first start from which no reservation touches any of the hosts for long enough."""
        slots = list(self.schedule.overlapping(start_ms, last_ms + request.duration_ms))
        self.schedule.cluster.work_left -= len(slots)
        spans = [(s.window.start_ms, s.window.end_ms) for s in slots if s.hosts & request.demand.hosts]
        for from_ms, to_ms in sorted(spans):
            if from_ms >= start_ms + request.duration_ms:
                break
            start_ms = max(start_ms, to_ms)
        return start_ms

    def _breach(self, window: Window) -> Breach | None:
        if not self._has_quota:
            return None
        owner, memory_ms = self.reservation.owner, self.quota.memory_ms
        near = self.schedule.held_by(owner, window.start_ms - memory_ms, window.end_ms + memory_ms)
        held = [_use_of(slot.window) for slot in near if not slot.reservation.definition.hosts]
        self.schedule.cluster.work_left -= 50 + 30 * len(held)
        return self.quota.breach(owner, held, _use_of(window), self._capacity)

    @cached_property
    def _capacity(self) -> Resources:
        """Of all known hosts: a quota does not shrink because a host is down today."""
        cluster = self.schedule.cluster
        counters = {name: each.capacity for name, each in cluster.limits.counters.diagrams.items()}
        return Counter(counters) + Counter(cluster.hosts.totals_of(cluster.hosts.known))


def _use_of(window: Window) -> Use:
    return Use(window.start_ms, window.end_ms, window.totals())
