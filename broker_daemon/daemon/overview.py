"""Watching the site: a census that all watchers share, samples of it, and the answers made from both."""

import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple

from msgspec.structs import astuple

from broker_daemon.core.census import Census
from broker_daemon.core.events import Effects
from broker_daemon.core.overview import Hierarchy, planned_bars, reserved_on, running_bars
from broker_daemon.core.site import Site
from broker_daemon.daemon.clock import now_ms
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import ENDED, Reason, State
from broker_daemon.model.needs import CPUS, GPUS, MEMORY
from broker_daemon.model.principals import Caller
from broker_daemon.protocol import overview as wire
from broker_daemon.protocol.envelope import Empty, Operation
from broker_daemon.protocol.overview import (
    Chart,
    ChartWindow,
    HostChoice,
    HostMap,
    Overview,
    Point,
    Reserved,
    Trend,
)
from broker_daemon.protocol.reservations import ListReservations
from broker_daemon.store.database import Store
from broker_daemon.store.overview import MAX_BARS, SAVE_SAMPLE

SAMPLE_MS = 10_000
TREND_STEPS = 120
CHART_STEPS = 300
CENSUS_SHARE = 0.01  # of the daemon's time, however many watch
_HIERARCHIES_KEPT = 8
_RESERVATION_PAGES = 4


class Activity(NamedTuple):
    """What one turn did to tasks."""

    waits_s: list[float]  # of those that started for the first time
    ends: list[tuple[State, Reason | None]]  # of those that had started

    @classmethod
    def of(cls, site: Site, effects: Effects, first_attempt_id: int) -> "Activity":
        activity = cls([], [])
        for task in effects.changes.tasks:
            if task.attempt is None:
                continue
            if task.state in ENDED:
                activity.ends.append((task.state, task.outcome.reason if task.outcome else None))
            elif task.attempt.id >= first_attempt_id and task.attempt.number == 1:
                submitted_ms = site.state.ledger.jobs[task.job_id].submitted_ms
                activity.waits_s.append(max(task.attempt.started_ms - submitted_ms, 0) / 1000)
        return activity


class Watch:
    def __init__(self, store: Store, site: Callable[[], Site]) -> None:
        self._store = store
        self._site = site
        self._census: Census | None = None
        self._census_due = 0.0
        self._hierarchies: dict[tuple[str, ...], Hierarchy] = {}  # of that census
        self._unsampled = Activity([], [])
        self._sampled_step = now_ms() // SAMPLE_MS  # hosts seem down until they have reported

    def searches(self) -> dict[Operation[Any, Any], Callable[[Caller, Any], Awaitable[Any]]]:
        return {
            wire.OVERVIEW: self._overview,
            wire.TREND: self._trend,
            wire.HOST_MAP: self._host_map,
            wire.CHART: self._chart,
        }

    def census(self) -> Census:
        """Fresh on a small site, and a few seconds old at most on a large one."""
        if (
            self._census is None
            or self._census.site is not self._site()
            or time.monotonic() >= self._census_due
        ):
            began = time.thread_time()
            self._census, self._hierarchies = Census(self._site()), {}
            self._census_due = time.monotonic() + (time.thread_time() - began) / CENSUS_SHARE
        return self._census

    async def note(self, activity: Activity) -> None:
        """Take in a turn, and store a sample if one is due."""
        self._unsampled.waits_s.extend(activity.waits_s)
        self._unsampled.ends.extend(activity.ends)
        step = now_ms() // SAMPLE_MS
        if step != self._sampled_step:
            sample = self._sample((step - 1) * SAMPLE_MS)
            self._sampled_step, self._unsampled = step, Activity([], [])
            await self._store.commit([(SAVE_SAMPLE, [astuple(sample)])])

    def _sample(self, at_ms: int) -> Point:
        census, (waits_s, ends) = self.census(), self._unsampled
        states = [state for state, _ in ends]
        return Point(
            at_ms=at_ms,
            cpus=census.total.get(CPUS, 0),
            cpus_used=census.used.get(CPUS, 0),
            memory_mb=census.total.get(MEMORY, 0),
            memory_mb_used=census.used.get(MEMORY, 0),
            gpus=census.total.get(GPUS, 0),
            gpus_used=census.used.get(GPUS, 0),
            running=census.tasks[State.RUNNING],
            pending=census.tasks[State.PENDING],
            held=census.tasks[State.HELD],
            started=len(waits_s),
            waited_s=sum(waits_s),
            longest_wait_s=max(waits_s, default=0),
            succeeded=states.count(State.SUCCEEDED),
            failed=states.count(State.FAILED),
        )

    async def _overview(self, caller: Caller, _: Empty) -> Overview:
        return self.census().overview(caller.principal.name, now_ms())

    async def _trend(self, _: Caller, period: wire.Period) -> Trend:
        step_ms = max(1000 * period.period_s // TREND_STEPS // SAMPLE_MS, 1) * SAMPLE_MS
        points = await self._store.recent_past.points(now_ms() - 1000 * period.period_s, step_ms)
        return Trend(step_ms, points)

    async def _host_map(self, _: Caller, choice: HostChoice) -> HostMap:
        return self._hierarchy(choice.levels).map(choice, now_ms())

    async def _chart(self, _: Caller, window: ChartWindow) -> Chart:
        if window.until_ms <= window.from_ms:
            raise BrokerError("A chart's until_ms must be later than its from_ms.")
        site, now, hierarchy = self._site(), now_ms(), self._hierarchy(window.levels)
        matching, rows = hierarchy.page(window, now)
        hosts = dict.fromkeys(row.host.name for row in rows)
        step_ms = max((window.until_ms - window.from_ms) // CHART_STEPS, 1)
        live = [
            bar
            for bar in (*running_bars(site, hosts, step_ms), *planned_bars(site, hosts, now))
            if bar.start_ms < window.until_ms
            and (bar.end_ms is None or max(bar.end_ms, now) >= window.from_ms)
        ]
        ended, is_partial = await self._store.recent_past.bars(
            hosts, window.from_ms, window.until_ms, step_ms
        )
        reserved, has_more = await self._reserved(hosts, window)
        return Chart(hierarchy.levels, matching, rows, ended + live, reserved, is_partial or has_more)

    async def _reserved(self, hosts: Collection[str], window: ChartWindow) -> tuple[list[Reserved], bool]:
        query = ListReservations(since_ms=window.from_ms, until_ms=window.until_ms, finished=True)
        found: list[Reserved] = []
        for _ in range(_RESERVATION_PAGES):
            page = await self._store.searches.reservations(query, now_ms())
            found += [each for reservation in page.reservations for each in reserved_on(hosts, reservation)]
            query.page = page.next_page
            if query.page is None or len(found) > MAX_BARS:
                break
        return found[:MAX_BARS], query.page is not None or len(found) > MAX_BARS

    def _hierarchy(self, levels: tuple[str, ...]) -> Hierarchy:
        census = self.census()
        if levels not in self._hierarchies:
            if len(self._hierarchies) >= _HIERARCHIES_KEPT:
                self._hierarchies.clear()
            self._hierarchies[levels] = Hierarchy(census, levels)
        return self._hierarchies[levels]
