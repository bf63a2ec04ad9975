"""The record of a reservation: what was asked for, and the windows on hosts that were promised."""

from enum import StrEnum

from msgspec import Struct

from broker_daemon.model.needs import Grant, Needs, Resources

STEP_MS = 1000  # reservations begin and end on whole seconds


class Arrangement(StrEnum):
    """How the stages of a reservation lie in time."""

    ALL = "all"
    ANY = "any"  # exactly one of them
    ORDER = "order"  # each ends before the next starts
    ORDER_NO_GAP = "order_no_gap"


class Repeat(StrEnum):
    NEVER = "never"
    DAILY = "daily"
    WEEKLY = "weekly"


class ReservationState(StrEnum):
    PENDING = "pending"  # also between two of its windows
    ACTIVE = "active"
    DEGRADED = "degraded"
    ENDED = "ended"
    REMOVED = "removed"


class Stage(Struct, frozen=True, omit_defaults=True):
    needs: Needs  # of one copy; the time limit is the stage's duration
    count: int = 1
    gang: int = 1  # copies that must be held at the same time


class Definition(Struct, frozen=True, omit_defaults=True):
    """All that decides where and when a reservation lies."""

    arrival_ms: int  # of the first occurrence, as is the deadline
    deadline_ms: int
    stages: tuple[Stage, ...]
    is_fixed: bool = True  # a start was named, rather than a period to choose from
    arrangement: Arrangement = Arrangement.ALL
    latest: bool = False
    repeat: Repeat = Repeat.NEVER
    until_ms: int | None = None  # the last occurrence arrives before then
    zone: str = "UTC"
    hosts: tuple[str, ...] = ()  # taken whole, for maintenance

    @property
    def is_pinned(self) -> bool:
        """Whether there is no choice of time at all."""
        return self.is_fixed and len(self.stages) == 1 and self.stages[0].count == self.stages[0].gang


class Window(Struct, omit_defaults=True):
    """Copies of one stage that are held at the same time."""

    start_ms: int
    end_ms: int
    grants: tuple[Grant, ...]
    counters: Resources = {}  # site-wide, such as licences
    copies: int = 1
    occurrence: int = 0
    stage: int = 0
    alternative: int = 0
    missing: tuple[Grant, ...] = ()  # promised, and since lost
    is_degraded: bool = False  # something is missing, or a host of its grants is closed

    def totals(self) -> Resources:
        totals = dict(self.counters)
        for grant in (*self.grants, *self.missing):
            for resource, amount in grant.resources.items():
                totals[resource] = totals.get(resource, 0) + amount
        return totals


class Reservation(Struct, omit_defaults=True):
    id: int
    owner: str
    definition: Definition
    accepted_ms: int  # when capacity is lost, the newest give way
    groups: tuple[str, ...] = ()  # the owner's
    name: str | None = None
    allow: tuple[str, ...] = ()  # who may use it besides the owner: users, and groups as @name
    deny: tuple[str, ...] = ()
    windows: list[Window] = []  # by start, past ones included
    ended_ms: int | None = None
    removed_by: str | None = None
    is_archived: bool = False  # it no longer counts against a quota

    def admits(self, user: str, groups: tuple[str, ...]) -> bool:
        names = {user, *(f"@{group}" for group in groups)}
        return names.isdisjoint(self.deny) and not names.isdisjoint((self.owner, *self.allow))

    def state(self, now_ms: int) -> ReservationState:
        if self.removed_by is not None:
            return ReservationState.REMOVED
        to_come = [window for window in self.windows if window.end_ms > now_ms]
        if self.ended_ms is not None or not to_come:
            return ReservationState.ENDED
        if any(window.is_degraded for window in to_come):
            return ReservationState.DEGRADED
        return ReservationState.ACTIVE if to_come[0].start_ms <= now_ms else ReservationState.PENDING


def degraded_note(reservation_id: int) -> str:
    return (
        f"Reservation {reservation_id} is degraded: it has lost capacity. "
        f"See `broker reserve list {reservation_id}`."
    )


def step_up(time_ms: int) -> int:
    return -(-time_ms // STEP_MS) * STEP_MS


def step_down(time_ms: int) -> int:
    return time_ms // STEP_MS * STEP_MS
