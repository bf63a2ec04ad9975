"""What the default order learns from the past: how long jobs run, and how long queues get."""

import math
from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from broker_daemon.model.needs import Needs
from broker_daemon.planner.requests import time_limits_s

ENDLESS_S = 86400  # stands in for the limit of a job that has none
SHORTEST_RUN_S = 10
# A guess rises faster than it falls, since a few quick failures promise little about the next run.
LONGER_RUN_WEIGHT, SHORTER_RUN_WEIGHT = 0.65, 0.45
OTHER_SIZES_WEIGHT = 0.25
OTHER_JOBS_WEIGHT = 0.4  # a user whose jobs have just been failing is likely to fail again
MAX_HABITS = 20_000

BACKLOG_HALF_LIFE_MS = 90 * 86400 * 1000
PART_OF_BACKLOG = 0.78
# When the site is far behind, packing matters most, and overdue jobs pack best.
PART_LOST_AT_PEAK = 0.2
SHORTEST_GRACE_S, LONGEST_GRACE_S = 600, 6 * 3600

Kind = tuple[str, int, int]  # owner, limit and cores, where 0 is any
Habit = tuple[Kind, float]


def named_limit_s(needs: Needs) -> int | None:
    """A hierarchical request may carry its own. Of moldable alternatives, the first stands for all."""
    return time_limits_s(needs)[0] if needs.resources else needs.time_limit_s


def limit_of(needs: Needs) -> int:
    return (named_limit_s(needs) if needs.resources else needs.time_limit_s) or ENDLESS_S


class Guesses:
    """Run times, as geometric means in which each run counts about as much as all before it."""

    def __init__(self, habits: Iterable[Habit] = ()) -> None:
        self._log_runs = dict(habits)  # the least recently used first

    def guess_s(self, owner: str, limit_s: int, cpus: int) -> float:
        log_limit, log_runs = math.log(limit_s), self._log_runs
        any_size = log_runs.get((owner, limit_s, 0), log_limit)
        guess = log_runs.get((owner, limit_s, cpus), any_size)
        guess += OTHER_SIZES_WEIGHT * (any_size - guess)
        guess += OTHER_JOBS_WEIGHT * (min(log_runs.get((owner, 0, 0), guess), log_limit) - guess)
        return min(limit_s, math.exp(guess))

    def learn(self, owner: str, limit_s: int, cpus: int, run_s: float) -> None:
        log_runs, newest = self._log_runs, math.log(run_s if run_s > SHORTEST_RUN_S else SHORTEST_RUN_S)
        for kind in (owner, limit_s, cpus), (owner, limit_s, 0), (owner, 0, 0):
            before = log_runs.pop(kind, newest)
            weight = LONGER_RUN_WEIGHT if newest > before else SHORTER_RUN_WEIGHT
            log_runs[kind] = before + weight * (newest - before)
        if len(log_runs) > MAX_HABITS:
            self._log_runs = dict(islice(log_runs.items(), MAX_HABITS // 10, None))

    def habits(self) -> list[Habit]:
        return list(self._log_runs.items())


class Backlog(Struct):
    """The site's own scale of time: how long its worst recent queue would have taken to drain.

    First come, first served would have made some job wait that long, so waits below it are no loss.
    """

    peak_cpu_s: float = 0.0  # that waiting jobs asked for
    site_cpus: float = 1.0  # the recent most, since a restart or a drain closes hosts only for a while
    asked_cpu_s: float = 1.0  # by the jobs that have ended
    used_cpu_s: float = 1.0
    typical_run_s: float = LONGEST_GRACE_S  # their mean, by the work that each did
    at_ms: int = 0

    def learn(self, cpus: int, limit_s: int, run_s: float) -> None:
        self.asked_cpu_s += cpus * limit_s
        self.used_cpu_s += cpus * run_s
        self.typical_run_s += (run_s - self.typical_run_s) * cpus * run_s / self.used_cpu_s

    def patience_s(self, waiting_cpu_s: int, open_cpus: int, longest_s: int, now_ms: int) -> float:
        """The wait after which a job is overdue."""
        if now_ms > self.at_ms:
            kept = 0.5 ** ((now_ms - self.at_ms) / BACKLOG_HALF_LIFE_MS)
            self.peak_cpu_s *= kept
            self.site_cpus *= kept
            self.asked_cpu_s = max(1.0, self.asked_cpu_s * kept)
            self.used_cpu_s = max(1.0, self.used_cpu_s * kept)
            self.at_ms = now_ms
        self.site_cpus = max(self.site_cpus, open_cpus, 1)
        scale = self.allowance_s(1)
        # The peak is capped too, or one huge array, even if cancelled, would be remembered for years.
        self.peak_cpu_s = min(max(self.peak_cpu_s, waiting_cpu_s), longest_s / scale)
        grace_s = min(max(self.typical_run_s, SHORTEST_GRACE_S), LONGEST_GRACE_S)
        backlog_cpu_s = self.peak_cpu_s - PART_LOST_AT_PEAK * min(waiting_cpu_s, self.peak_cpu_s)
        return min(grace_s + scale * backlog_cpu_s, longest_s)

    def allowance_s(self, waiting_cpu_s: float) -> float:
        """Most of the time that a queue which asks for so much takes to drain."""
        return PART_OF_BACKLOG * waiting_cpu_s * self.used_cpu_s / self.asked_cpu_s / self.site_cpus
