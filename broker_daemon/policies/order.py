"""The built-in queue orders. Each is made from keyword parameters, which `Parameters` describes."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from broker_daemon.model.needs import Resources
from broker_daemon.planner.jobs import Booking, Waiting
from broker_daemon.policies.shares import Accounts, charge


class FirstComeFirstServed(Struct, forbid_unknown_fields=True):
    """By submission. With one planned start this is EASY backfilling."""

    @property
    def is_steady(self) -> bool:
        return True

    def key(self, job: Waiting, now_ms: int) -> float:
        return job.job_id

    def backfill_key(self, job: Waiting, now_ms: int) -> float:
        return job.job_id

    def resized(self, capacity: Resources, now_ms: int) -> None:
        pass

    def started(self, booking: Booking, now_ms: int) -> None:
        pass

    def ended(self, booking: Booking, now_ms: int) -> None:
        pass


class FairOrder(Struct, forbid_unknown_fields=True, dict=True):
    half_life_s: Annotated[int, Meta(ge=60, le=10**9)] = 86400

    def __post_init__(self) -> None:
        self._users = Accounts(self.half_life_s, {})
        self._capacity: Resources = {}
        self._charges: dict[Booking, float] = {}

    @property
    def is_steady(self) -> bool:
        return False

    def key(self, job: Waiting, now_ms: int) -> float:
        urgency = (now_ms - job.submitted_ms + 600_000) / (job.needs.time_limit_s or 86400)
        return -urgency * self._users.factor(job.owner, now_ms)

    def backfill_key(self, job: Waiting, now_ms: int) -> float:
        return job.needs.time_limit_s or 86400

    def resized(self, capacity: Resources, now_ms: int) -> None:
        self._capacity = capacity

    def started(self, booking: Booking, now_ms: int) -> None:
        self._charges[booking] = charge(booking, self._capacity)
        self._users.hold(booking.owner, self._charges[booking], now_ms)

    def ended(self, booking: Booking, now_ms: int) -> None:
        self._users.let_go(booking.owner, self._charges.pop(booking), now_ms)


DEFAULT_ORDER = "fair"
ORDERS: dict[str, Any] = {"fcfs": FirstComeFirstServed, "fair": FairOrder}
