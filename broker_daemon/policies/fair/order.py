"""The default queue order: short jobs first, no wait much beyond first come's worst, and fair share.

docs/queue-order.md gives the rules and their reasons.
"""

import math
from typing import Annotated

from msgspec import Meta, Struct

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.needs import CPUS, GPUS, Needs, Resources
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.jobs import Booking, Waiting
from broker_daemon.policies.fair.floods import FLOOD_TASKS, Floods
from broker_daemon.policies.fair.history import Backlog, Guesses, Habit, limit_of, named_limit_s
from broker_daemon.policies.fair.shares import Accounts, FairShare, factor_for, holding_of, size_of
from broker_daemon.protocol.shares import Shares

# A key is one of these ranks, plus a fraction that orders the jobs within it.
GUEST, URGENT, LATE, QUICK, OVERDUE, ORDINARY, YIELDING = range(7)

HEAD_START_S = 18 * 3600  # added to each wait, so that the guess decides among new jobs
# Cores that are kept idle for a wide job are wasted, so waiting beside them counts for much more.
# Not so for a job whose limit alone could keep the wide one waiting past the patience.
READY_AFTER_GUESSES = 0.1
READY_BONUS = 1000
QUICK_AFTER_GUESSES = 30
URGENT_AFTER_GUESSES = 400
LATE_AFTER_PATIENCES = 1.15
# Overdue jobs pack better if those that fit go first, and if wide ones follow each other.
FITTING_BONUS = 1.4
WIDTH_BONUS = 0.75
BACKFILL_WAIT_BONUS = 1.5
LIKE_JOB_RUNS_FACTOR = 2.5  # on a guess: jobs that fail at once are seldom found running
FACTOR_LIFE_MS = 600_000  # usage moves slowly, except at the user's own starts and ends

ShareTable = dict[str, Annotated[float, Meta(ge=0.001, le=1000)]]


class Memory(Struct):
    """What survives a restart."""

    at_ms: int
    users: dict[str, float]
    groups: dict[str, float]
    habits: list[Habit]
    backlog: Backlog


class _Claimant(Struct, gc=False):
    """A user with jobs that wait."""

    groups: tuple[str, ...]
    tasks: int = 0
    factor: float = 1.0
    guesses_s: dict[Needs, float] = {}
    stale_ms: int = 0  # when `factor` must be worked out again


class FairOrder(Struct, forbid_unknown_fields=True, dict=True):
    half_life: str = "1d"
    max_patience: str = "7d"
    user_shares: ShareTable = {}
    group_shares: ShareTable = {}

    def __post_init__(self) -> None:
        self._half_life_s = parse_duration_s(self.half_life)
        self._max_patience_s = parse_duration_s(self.max_patience)
        if not (self._half_life_s and self._max_patience_s):
            raise BrokerError("The order's half_life and max_patience must be at least 1s.")
        self._shares = FairShare(
            Accounts(self._half_life_s, self.user_shares), Accounts(self._half_life_s, self.group_shares)
        )
        self._guesses = Guesses()
        self._backlog = Backlog()
        self._claimants: dict[str, _Claimant] = {}
        self._floods = Floods(self._shares.users)
        self._asked_cpu_s = 0  # by all that waits
        self._held_cpus = self._held_gpus = 0
        self._running: dict[tuple[str, Needs], int] = {}  # tasks, by owner and request
        self._cpus = self._gpus = 0
        self._patience_s = 0.0
        self._flood_late_s = 0.0  # the wait after which a flood no longer yields
        self._surveyed_ms: int | None = None  # when the patience was worked out

    @property
    def is_steady(self) -> bool:
        return False

    def key(self, job: Waiting, now_ms: int) -> float:
        if now_ms != self._surveyed_ms:
            self._survey(now_ms)
        claimant, guess_s = self._standing(job, now_ms)
        wait_s = (now_ms - job.submitted_ms) / 1000 if now_ms > job.submitted_ms else 0.0
        fits = (
            job.cores <= self._cpus - self._held_cpus
            and job.needs.gpus <= self._gpus - self._held_gpus
            and named_limit_s(job.needs) is not None  # or the job that it passes could wait for ever
        )
        floods = self._floods
        if job.owner in floods.bulk_owners:
            if wait_s <= self._flood_late_s and floods.must_yield(job.owner, self._held_cpus, self._cpus):
                return YIELDING + 1 - claimant.factor / 2
        elif floods.bulk_owners and floods.is_guest(job.owner, job.cores):
            return GUEST + 1 - claimant.factor / 2
        elif fits and wait_s > URGENT_AFTER_GUESSES * guess_s:
            return URGENT + guess_s / (guess_s + HEAD_START_S)
        if wait_s > LATE_AFTER_PATIENCES * self._patience_s:
            return LATE + self._overdue_fraction(job, wait_s, fits)
        if fits and wait_s > QUICK_AFTER_GUESSES * guess_s:
            return QUICK + guess_s / (guess_s + HEAD_START_S)
        if wait_s > self._patience_s:
            return OVERDUE + self._overdue_fraction(job, wait_s, fits)
        if fits and wait_s > READY_AFTER_GUESSES * guess_s and limit_of(job.needs) < self._patience_s:
            wait_s *= READY_BONUS
        urgency = (wait_s + HEAD_START_S) * math.sqrt(job.cores) * claimant.factor / guess_s
        return ORDINARY + 1 / (2 + urgency)

    def backfill_key(self, job: Waiting, now_ms: int) -> float:
        if now_ms != self._surveyed_ms:
            self._survey(now_ms)
        claimant, guess_s = self._standing(job, now_ms)
        yields = self._floods.must_yield(job.owner, self._held_cpus, self._cpus)
        patiences = max(now_ms - job.submitted_ms, 0) / 1000 / self._patience_s
        worth = math.sqrt(job.cores) * (1 + BACKFILL_WAIT_BONUS * patiences)
        return yields + 1 / (2 + worth * claimant.factor / guess_s)

    def resized(self, capacity: Resources, now_ms: int) -> None:
        self._shares.users.site = self._shares.groups.site = size_of(capacity)
        self._cpus, self._gpus = capacity.get(CPUS, 0), capacity.get(GPUS, 0)
        self._surveyed_ms = None

    def queued(self, job: Waiting, change: int) -> None:
        claimant = self._claimants.get(job.owner)
        if claimant is None:
            claimant = self._claimants[job.owner] = _Claimant(job.groups)
        claimant.tasks += change
        self._asked_cpu_s += change * job.cores * limit_of(job.needs)
        if (claimant.tasks > FLOOD_TASKS) != (job.owner in self._floods.bulk_owners):
            self._floods.toggle(job.owner)
        if not claimant.tasks:
            del self._claimants[job.owner]
        if change > 0:
            self._surveyed_ms = None

    def started(self, booking: Booking, now_ms: int) -> None:
        self._charge(booking, +1, now_ms)
        if claimant := self._claimants.get(booking.owner):
            claimant.guesses_s.pop(booking.needs, None)
            claimant.stale_ms = 0

    def ended(self, booking: Booking, now_ms: int) -> None:
        cpus, limit_s = self._charge(booking, -1, now_ms), limit_of(booking.needs)
        run_s = (now_ms - booking.start_ms) / 1000 if now_ms > booking.start_ms else 0.0
        self._guesses.learn(booking.owner, limit_s, booking.needs.cpus, run_s)
        self._backlog.learn(cpus, limit_s, run_s)
        if claimant := self._claimants.get(booking.owner):
            claimant.guesses_s.clear()
            claimant.stale_ms = 0

    def shares(self, now_ms: int) -> Shares:
        users, groups = self._shares
        return Shares(self._half_life_s, users.describe("user", now_ms) + groups.describe("group", now_ms))

    def memory(self, now_ms: int) -> Memory:
        users, groups = self._shares
        return Memory(
            now_ms, users.usage(now_ms), groups.usage(now_ms), self._guesses.habits(), self._backlog
        )

    def remember(self, memory: Memory) -> None:
        """Call before any booking is restored."""
        self._shares.users.restore(memory.users, memory.at_ms)
        self._shares.groups.restore(memory.groups, memory.at_ms)
        self._guesses = Guesses(memory.habits)
        self._backlog = memory.backlog

    def _charge(self, booking: Booking, sign: int, now_ms: int) -> int:
        """Returns the task's cores."""
        holding, kind = holding_of(booking), (booking.owner, booking.needs)
        self._held_cpus += sign * holding.cpus
        self._held_gpus += sign * holding.gpus
        self._shares.charge(booking, holding, sign, now_ms)
        if self._floods.bulk_owners:
            self._floods.charge(booking.owner, sign * holding.cpus, self._cpus)
        if tasks := self._running.pop(kind, 0) + sign:
            self._running[kind] = tasks
        return holding.cpus

    def _standing(self, job: Waiting, now_ms: int) -> tuple[_Claimant, float]:
        claimant = self._claimants.get(job.owner) or _Claimant(job.groups)  # a dry run is not queued
        if now_ms >= claimant.stale_ms:
            claimant.factor = factor_for(self._shares.load(job.owner, claimant.groups, now_ms))
            claimant.stale_ms = now_ms + FACTOR_LIFE_MS
        guess_s = claimant.guesses_s.get(job.needs)
        if guess_s is None:
            guess_s = self._guesses.guess_s(job.owner, limit_of(job.needs), job.needs.cpus)
            if (job.owner, job.needs) in self._running:
                guess_s *= LIKE_JOB_RUNS_FACTOR
            if len(claimant.guesses_s) > 2 * claimant.tasks:
                claimant.guesses_s.clear()  # of dry runs, and of jobs that were cancelled
            claimant.guesses_s[job.needs] = guess_s
        return claimant, guess_s

    def _overdue_fraction(self, job: Waiting, wait_s: float, fits: bool) -> float:
        width = math.sqrt(job.cores / self._cpus) if job.cores < self._cpus else 1
        return self._patience_s / (wait_s * (1 + WIDTH_BONUS * width) * (FITTING_BONUS if fits else 1))

    def _survey(self, now_ms: int) -> None:
        self._surveyed_ms = now_ms
        self._patience_s = self._backlog.patience_s(
            self._asked_cpu_s, self._cpus, self._max_patience_s, now_ms
        )
        if self._floods.bulk_owners:
            # A flood that takes longer than `max_patience` to drain is late by its own doing.
            self._floods.peak_cpu_s = max(self._floods.peak_cpu_s, self._asked_cpu_s)
            allowance_s = self._backlog.allowance_s(self._floods.peak_cpu_s)
            self._flood_late_s = LATE_AFTER_PATIENCES * max(self._patience_s, allowance_s)
        if self._floods.is_stale(len(self._claimants), now_ms):
            load = self._shares.load
            loads = {owner: load(owner, each.groups, now_ms) for owner, each in self._claimants.items()}
            self._floods.find(loads, now_ms)
