"""The policy that decides whose turn it is.

The planner keeps like jobs of one user in a lane, oldest first, and asks only about the head of each lane.
It applies `--priority` itself, and breaks ties by job id.
"""

from typing import Protocol

from broker_daemon.model.needs import Resources
from broker_daemon.planner.jobs import Booking, Waiting


class QueueOrder(Protocol):
    @property
    def is_steady(self) -> bool:
        """Whether a job's keys never change, so that the queue need not be sorted again."""

    def key(self, job: Waiting, now_ms: int) -> float:
        """The smallest goes first: it starts, or else gets a planned start."""

    def backfill_key(self, job: Waiting, now_ms: int) -> float:
        """Of the jobs that fit around the planned starts, the smallest goes first."""

    def resized(self, capacity: Resources, now_ms: int) -> None:
        """The totals of the open hosts have changed."""

    def queued(self, job: Waiting, change: int) -> None:
        """So many more, or fewer, of a job's tasks wait."""

    def started(self, booking: Booking, now_ms: int) -> None:
        """Also called for each booking that is restored after a restart, with its start as `now_ms`."""

    def ended(self, booking: Booking, now_ms: int) -> None: ...
