"""Watching the site: a census that all watchers share, samples of it, and the answers made from both."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import astuple

from broker_daemon.core.census import Census, Sliced, take_census
from broker_daemon.core.events import Effects
from broker_daemon.core.overview import Hierarchy, group_hosts, planned_bars, reserved_on, running_bars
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

T = TypeVar("T")


class Activity(NamedTuple):
    """What one turn did to tasks."""

    waits_s: list[float]  # of those that started for the first time
    ends: Counter[tuple[State, Reason | None]]  # of those that had started

    @classmethod
    def of(cls, site: Site, effects: Effects, first_attempt_id: int) -> "Activity":
        activity = cls([], Counter())
        for task in effects.changes.tasks:
            if task.attempt is None:
                continue
            if task.state in ENDED:
                activity.ends[task.state, task.outcome.reason if task.outcome else None] += 1
            elif task.attempt.id >= first_attempt_id and task.attempt.number == 1:
                submitted_ms = site.state.ledger.jobs[task.job_id].submitted_ms
                activity.waits_s.append(max(task.attempt.started_ms - submitted_ms, 0) / 1000)
        return activity


async def finish(work: Sliced[T]) -> tuple[T, float]:
    """The result and its CPU seconds. Between slices the loop serves others."""
    cost_s = 0.0
    while True:
        began = time.thread_time()
        try:
            next(work)
        except StopIteration as done:
            return done.value, cost_s + time.thread_time() - began
        cost_s += time.thread_time() - began
        await asyncio.sleep(0)


class Watch:
    def __init__(self, store: Store, site: Callable[[], Site]) -> None:
        self._store = store
        self._site = site
        self._census: Census | None = None
        self._census_due = 0.0
        self._hierarchies: dict[tuple[str, ...], Hierarchy] = {}  # of that census
        self._counting = asyncio.Lock()
        self._unsampled = Activity([], Counter())
        self._sampling: asyncio.Task[Point] | None = None
        self._sampled_step = now_ms() // SAMPLE_MS  # hosts seem down until they have reported

    def searches(self) -> dict[Operation[Any, Any], Callable[[Caller, Any], Awaitable[Any]]]:
        return {
            wire.OVERVIEW: self._overview,
            wire.TREND: self._trend,
            wire.HOST_MAP: self._host_map,
            wire.CHART: self._chart,
        }

    async def census(self) -> Census:
        """Fresh on a small site, and a few seconds old at most on a large one."""
        async with self._counting:
            site = self._site()
            if self._census is None or self._census.site is not site or time.monotonic() >= self._census_due:
                self._census, cost_s = await finish(take_census(site))
                self._census_due, self._hierarchies = time.monotonic() + cost_s / CENSUS_SHARE, {}
            return self._census

    async def note(self, activity: Activity) -> None:
        """Take in a turn. Samples are taken beside the turns, and stored by the next one."""
        self._unsampled.waits_s.extend(activity.waits_s)
        self._unsampled.ends.update(activity.ends)
        if self._sampling and self._sampling.done():
            sample, self._sampling = self._sampling.result(), None
            await self._store.commit([(SAVE_SAMPLE, [astuple(sample)])])
        step = now_ms() // SAMPLE_MS
        if step != self._sampled_step and not self._sampling:
            self._sampling = asyncio.create_task(self._sample((step - 1) * SAMPLE_MS, self._unsampled))
            self._sampled_step, self._unsampled = step, Activity([], Counter())

    async def _sample(self, at_ms: int, activity: Activity) -> Point:
        census, waits_s = await self.census(), activity.waits_s
        states: Counter[State] = Counter()
        for (state, _), tasks in activity.ends.items():
            states[state] += tasks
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
            succeeded=states[State.SUCCEEDED],
            failed=states[State.FAILED],
        )

    async def _overview(self, caller: Caller, _: Empty) -> Overview:
        return (await self.census()).overview(caller.principal.name, now_ms())

    async def _trend(self, _: Caller, period: wire.Period) -> Trend:
        past, now = self._store.recent_past, now_ms()
        since_ms = await past.oldest_sample_ms()
        from_ms = max(now - 1000 * period.period_s, since_ms or 0)
        step_ms = max((now - from_ms) // TREND_STEPS // SAMPLE_MS, 1) * SAMPLE_MS
        return Trend(step_ms, await past.points(from_ms, step_ms), since_ms)

    async def _host_map(self, _: Caller, choice: HostChoice) -> HostMap:
        return (await self._hierarchy(choice.levels)).map(choice, now_ms())

    async def _chart(self, _: Caller, window: ChartWindow) -> Chart:
        if window.until_ms <= window.from_ms:
            raise BrokerError("A chart's until_ms must be later than its from_ms.")
        hierarchy, now = await self._hierarchy(window.levels), now_ms()
        site = hierarchy.site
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

    async def _hierarchy(self, levels: tuple[str, ...]) -> Hierarchy:
        census = await self.census()
        kept = self._hierarchies  # a newer census may come meanwhile, and has its own
        if levels not in kept:
            if len(kept) >= _HIERARCHIES_KEPT:
                kept.clear()
            kept[levels], _ = await finish(group_hosts(census, levels))
        return kept[levels]
