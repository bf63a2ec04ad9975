"""What the planner asks of the policy that limits how much one user may reserve."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from broker_daemon.model.needs import Resources


class Use(NamedTuple):
    start_ms: int
    end_ms: int
    amounts: Resources


class Rule(StrEnum):
    OVERCOMMIT = "Over capacity"
    INSTANT = "Over the instantaneous quota"
    AVERAGE = "Over the average quota"


class Breach(NamedTuple):
    rule: Rule
    at_ms: int  # for an average, the start of the sliding window
    resource: str
    amount: float
    allowed: float
    retry_ms: int  # the same use would be refused with any start before this


class QuotaPolicy(Protocol):
    @property
    def memory_ms(self) -> int:
        """How far apart two uses can be, and still bear on each other."""

    def applies_to(self, owner: str) -> bool: ...

    def breach(self, owner: str, held: Sequence[Use], new: Use, capacity: Resources) -> Breach | None:
        """`held` is what the owner has within `memory_ms` of the new use, past use included."""
