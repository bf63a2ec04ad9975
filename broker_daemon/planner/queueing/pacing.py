"""When a pass is due, and carrying one over from call to call."""

from collections.abc import Iterator
from contextlib import contextmanager

from broker_daemon.planner.capacity.timeline import SOMEDAY
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.placement.holds import OVERRUN_GRACE_MS
from broker_daemon.planner.queueing.passes import PassRunner
from broker_daemon.planner.queueing.queue import RUN_LENGTH
from broker_daemon.planner.queueing.trials import Trials
from broker_daemon.planner.steps import Steps, within_budget

REORDER_MS = 5000  # the order can change with time alone, and bring a job that fits to the front


class Pacing:
    def __init__(self, runner: PassRunner) -> None:
        self._runner = runner
        self._cluster, self._queue, self._plans = runner.cluster, runner.queue, runner.plans
        self._pass: Steps[None] | None = None  # one that has paused
        self._passed_ms = 0
        self._openings_seen = -1
        self.has_news = False  # the queue has changed since the last pass began
        self.wake_ms: int | None = None

    @property
    def is_settled(self) -> bool:
        return self._pass is None and not self.has_news and self._openings_seen == self._cluster.openings

    def carry_on(self) -> None:
        """Start a pass if one is due, and run it until it ends or the budget does."""
        cluster, now_ms = self._cluster, self._cluster.now_ms
        if not self._queue.jobs and self._pass is None:
            self.has_news, self.wake_ms, self._openings_seen = False, None, cluster.openings
            return
        if self.wake_ms is not None and now_ms >= self.wake_ms:
            self.wake_ms = None
            cluster.openings += 1
        # If a pass is under way, what it has already been through deserves another look.
        self.has_news |= self._openings_seen != cluster.openings
        if self._pass is None and (self.has_news or self._is_order_stale()):
            self._pass, self.has_news, self._passed_ms = self._runner.run(), False, now_ms
        if self._pass and next(self._pass, True):
            self._pass, self.wake_ms = None, self._next_wake_ms()
            self.has_news |= self._runner.is_partial
        self._openings_seen = cluster.openings

    @contextmanager
    def trials(self, subject: Waiting | None) -> Iterator[Trials]:
        """Meanwhile the planned starts of a pass that has paused are off the timelines."""
        if self._pass is None and len(self._queue.lanes) <= RUN_LENGTH:
            self._queue.rank_at_once()
        with self.plans_lifted():
            yield Trials(self._runner, subject)

    @contextmanager
    def plans_lifted(self) -> Iterator[None]:
        lifted = self._plans.lift()
        try:
            yield
        finally:
            for plan in lifted:
                self._plans.book(plan)

    @contextmanager
    def waiting_jobs_booked(self) -> Iterator[None]:
        """Meanwhile the planned starts are on the timelines, as is whatever the next pass will start."""
        if not self._queue.jobs:
            yield
        elif self.is_settled:
            try:
                for job, shape in self._runner.blocked:
                    if job.job_id in self._queue.jobs:
                        within_budget(self._plans.add(job, shape))
                yield
            finally:
                self._plans.end_pass()
        else:
            with self.trials(None) as trials, trials.run(None) as trial:
                list(trial.book_plans())
                yield

    def _is_order_stale(self) -> bool:
        is_old = abs(self._cluster.now_ms - self._passed_ms) >= REORDER_MS
        return is_old and bool(self._queue.jobs) and not self._runner.order.is_steady

    def _next_wake_ms(self) -> int | None:
        """A planned start that comes without a release means an overrun, around which more may fit."""
        if not self._queue.jobs:
            return None
        now_ms, starts = self._cluster.now_ms, [plan.placement.start_ms for plan in self._plans.remembered]
        times = [start_ms + 2 * OVERRUN_GRACE_MS for start_ms in starts if now_ms < start_ms < SOMEDAY]
        if (stale_ms := self._cluster.matcher.stale_at_ms()) is not None:
            times.append(stale_ms)
        return min(times, default=None)
