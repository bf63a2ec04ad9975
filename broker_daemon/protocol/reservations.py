"""Booking capacity ahead of time."""

from typing import Annotated, Any

from msgspec import Meta

from broker_daemon.model.needs import Grant, Resources
from broker_daemon.model.reservations import Arrangement, Repeat, ReservationState
from broker_daemon.protocol.envelope import Answer, Message, Operation
from broker_daemon.protocol.jobs import MAX_IDS, Name, Positive, ReservationId, Wants

MAX_STAGES = 32
MAX_COPIES = 100_000
MAX_NAMED_HOSTS = 20_000

Instant = Annotated[int, Meta(ge=0, le=10**14)]  # Unix milliseconds
Copies = Annotated[int, Meta(ge=1, le=MAX_COPIES)]
People = Annotated[tuple[Name, ...], Meta(max_length=2000)]  # users, and groups as @name


class StageWants(Wants):
    """A job's request, `count` times over. `time` is another name for `duration`."""

    duration: Positive | str | None = None
    count: Copies | None = None
    gang: Copies | None = None  # copies that must be held at the same time; by default all


class Reserve(StageWants):
    """A fixed window has a start, by default now. With an arrival or a deadline the site picks the time."""

    name: Name | None = None
    start_ms: Instant | None = None
    end_ms: Instant | None = None
    arrival_ms: Instant | None = None
    deadline_ms: Instant | None = None
    latest: bool | None = None  # as late as possible, rather than as early
    stages: Annotated[tuple[StageWants, ...], Meta(max_length=MAX_STAGES)] | None = None
    arrangement: Arrangement | None = None
    repeat: Repeat | None = None
    until_ms: Instant | None = None
    zone: Name | None = None  # such as "Europe/Paris": for repeats, and for the times in a refusal
    allow: People | None = None
    deny: People | None = None
    hosts: Annotated[tuple[Name, ...], Meta(max_length=MAX_NAMED_HOSTS)] | None = None  # admins only


class UpdateReservation(Reserve, kw_only=True):
    """Changes the fields given."""

    id: ReservationId


class OneReservation(Message):
    id: ReservationId


class ListReservations(Message):
    ids: Annotated[tuple[ReservationId, ...], Meta(max_length=MAX_IDS)] = ()  # found even if finished
    owner: Name | None = None
    since_ms: Instant | None = None  # with either of these, only the windows that overlap the period
    until_ms: Instant | None = None
    finished: bool = False  # ended and removed ones too
    page: ReservationId | None = None  # `next_page` of the answer before
    degraded: bool = False  # only those that are


class WindowStatus(Answer):
    start_ms: int
    end_ms: int
    occurrence: int  # counts from 0, as does the stage
    stage: int
    grants: tuple[Grant, ...]
    totals: Resources  # all that was promised, site-wide counters included
    is_degraded: bool


class ReservationStatus(Answer):
    id: int
    name: str | None
    owner: str
    state: ReservationState
    message: str | None  # what a degraded one lacks, or who removed it
    start_ms: int  # of its first window
    end_ms: int  # of its last
    windows: list[WindowStatus]  # by start
    is_maintenance: bool
    repeat: Repeat
    zone: str
    allow: tuple[str, ...]
    deny: tuple[str, ...]
    notes: tuple[str, ...] = ()  # only in the answer to a change


class ReservationPage(Answer):
    reservations: list[ReservationStatus]
    next_page: int | None = None


ADD_RESERVATION = Operation(
    "reservations/add",
    "Book capacity.",
    Reserve,
    ReservationStatus,
    {"cpus": 8, "duration": "2h"},
    once=True,
)
UPDATE_RESERVATION = Operation(
    "reservations/update",
    "Swap a reservation for a changed one, or leave it as it is.",
    UpdateReservation,
    ReservationStatus,
    {"id": 3, "duration": "3h"},
    once=True,
)
REMOVE_RESERVATION = Operation(
    "reservations/remove",
    "Give a reservation up, and cancel its jobs.",
    OneReservation,
    ReservationStatus,
    {"id": 3},
    once=True,
)
LIST_RESERVATIONS = Operation(
    "reservations/list",
    "List reservations, a page at a time.",
    ListReservations,
    ReservationPage,
    {"owner": "alice"},
)

OPERATIONS: tuple[Operation[Any, Any], ...] = (
    ADD_RESERVATION,
    UPDATE_RESERVATION,
    REMOVE_RESERVATION,
    LIST_RESERVATIONS,
)
