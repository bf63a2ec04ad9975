"""The built-in queue orders. Each is a struct whose fields are its parameters."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from broker_daemon.model.needs import Resources
from broker_daemon.planner.jobs import Booking, Waiting
from broker_daemon.planner.order import QueueOrder
from broker_daemon.policies.fair.order import FairOrder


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

    def queued(self, job: Waiting, change: int) -> None:
        pass

    def started(self, booking: Booking, now_ms: int) -> None:
        pass

    def ended(self, booking: Booking, now_ms: int) -> None:
        pass


DEFAULT_ORDER = "fair"
ORDERS: Mapping[str, Callable[[], QueueOrder]] = {"fcfs": FirstComeFirstServed, "fair": FairOrder}
