"""An attempt while it is on a host: its deadlines, and why it is being stopped."""

from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from broker_daemon.core.host.events import AttemptEnded, Effect, Kill, SendSignal, Terminate
from broker_daemon.model.jobs import Reason
from broker_daemon.model.needs import Resources
from broker_daemon.model.units import format_duration
from broker_daemon.protocol.agents import Exit, Running, Start

NEVER = 2**62
LEASE_MESSAGE = "its host lost contact with the broker for too long"
_LONGEST_LEASE_MARGIN_MS = 10_000


class Lease(Struct, frozen=True, gc=False):
    """When leased attempts get TERM and KILL, so as to be gone before the daemon gives them up."""

    terminate_ms: int = 0
    kill_ms: int = 0

    @classmethod
    def granted(cls, from_ms: int, length_s: int, kill_after_s: int) -> "Lease":
        quarter_ms = length_s * 250
        kill_ms = from_ms + length_s * 1000 - min(quarter_ms, _LONGEST_LEASE_MARGIN_MS)
        return cls(kill_ms - min(quarter_ms, kill_after_s * 1000), kill_ms)


class Cause(Enum):
    ORDER = auto()
    TIME_LIMIT = auto()
    LEASE = auto()


class HeldAttempt(Struct, gc=False):
    start: Start
    resources: Resources
    cores: tuple[int, ...]
    gpus: tuple[str, ...]
    started_ms: int
    time_limit_s: int | None
    warned: bool = False
    cause: Cause | None = None
    why: str | None = None
    kill_ms: int = NEVER
    killed_for_lease: bool = False

    def as_running(self) -> Running:
        start = self.start
        return Running(
            start.attempt, start.job_id, start.index, start.number, self.resources, self.time_limit_s
        )

    def next_deadline_ms(self, lease: Lease) -> int:
        if self.cause is None:
            own_ms = min(self._limit_ms(), self._warning_ms())
            return min(own_ms, lease.terminate_ms) if self.start.leased else own_ms
        if self.start.leased and not self.killed_for_lease:
            return min(self.kill_ms, lease.kill_ms)
        return self.kill_ms

    def enforce(self, lease: Lease, kill_after_s: int, now_ms: int) -> list[Effect]:
        effects: list[Effect] = []
        attempt, early = self.start.attempt, self.start.launch.early_signal
        if early and self.cause is None and now_ms >= self._warning_ms():
            self.warned = True
            effects.append(SendSignal(attempt, early.number, early.to_steps))
        if now_ms >= self._limit_ms():
            why = f"it reached its time limit of {format_duration(self.time_limit_s or 0)}"
            effects += self.stop(Cause.TIME_LIMIT, why, kill_after_s, now_ms)
        if self.start.leased and now_ms >= lease.terminate_ms:
            effects += self.stop(Cause.LEASE, LEASE_MESSAGE, kill_after_s, now_ms)
        if self.start.leased and now_ms >= lease.kill_ms and not self.killed_for_lease:
            self.killed_for_lease, self.kill_ms = True, NEVER
            effects.append(Kill(attempt, urgent=True))
        if now_ms >= self.kill_ms:
            self.kill_ms = NEVER
            effects.append(Kill(attempt, urgent=False))
        return effects

    def stop(self, cause: Cause, why: str | None, kill_after_s: int, now_ms: int) -> list[Effect]:
        if self.cause is not None:
            return []
        self.cause, self.why, self.kill_ms = cause, why, now_ms + kill_after_s * 1000
        return [Terminate(self.start.attempt, why)]

    def exit_for(self, event: AttemptEnded) -> Exit:
        """A command that obeys TERM and exits with 0 has still not finished its work."""
        if event.finished_first or self.cause in (None, Cause.ORDER):
            stopped = self.cause is Cause.ORDER and not event.finished_first
            return Exit(event.attempt, event.outcome, host_fault=event.host_fault, stopped=stopped)
        lease_ended = self.cause is Cause.LEASE
        reason = Reason.HOST_LOST if lease_ended else Reason.TIMEOUT
        outcome = replace(event.outcome, reason=reason, message=self.why)
        return Exit(event.attempt, outcome, lease_ended=lease_ended)

    def _limit_ms(self) -> int:
        return NEVER if self.time_limit_s is None else self.started_ms + self.time_limit_s * 1000

    def _warning_ms(self) -> int:
        early = self.start.launch.early_signal
        if early is None or self.warned or self.time_limit_s is None:
            return NEVER
        # Sent at the very start, it would end a command that has had no time to set its handler.
        return max(self._limit_ms() - early.before_s * 1000, self.started_ms + 1000)
