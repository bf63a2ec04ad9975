"""Booking capacity ahead of time."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack

from broker_daemon.client.connection import Calls
from broker_daemon.client.moments import future_ms, local_zone
from broker_daemon.client.offers import fields_of
from broker_daemon.client.options import Duration, Size, as_tuple
from broker_daemon.client.paging import pages
from broker_daemon.client.times import Moment
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.reservations import Arrangement, Repeat
from broker_daemon.model.spelling import quoted
from broker_daemon.model.zones import zone_named
from broker_daemon.protocol.reservations import (
    ADD_RESERVATION,
    LIST_RESERVATIONS,
    REMOVE_RESERVATION,
    UPDATE_RESERVATION,
    ListReservations,
    OneReservation,
    ReservationStatus,
    Reserve,
    StageWants,
    UpdateReservation,
)


class StageOptions(TypedDict, total=False):
    """A job's request, and for how long and how many times over it is wanted."""

    duration: Duration | None
    count: int | None
    gang: int | None  # copies that must be held at the same time; by default all
    cpus: int | None
    memory: Size | None
    memory_per_cpu: Size | None
    gpus: int | None
    assets: Mapping[str, int] | None
    resources: str | Sequence[str] | None
    queue: str | None
    parallel_environment: str | None
    exclusive: bool | None
    require: str | None
    rank: str | None
    attributes: Mapping[str, Any] | None


class ReservationOptions(StageOptions, total=False):
    name: str | None
    start: Moment | None  # a length of time is that far ahead
    end: Moment | None
    arrival: Moment | None
    deadline: Moment | None
    latest: bool | None
    stages: Sequence[StageOptions] | None
    arrangement: Arrangement | str | None
    repeat: Repeat | str | None
    until: Moment | None  # a day is included
    zone: str | None  # by default this machine's
    allow: str | Iterable[str] | None
    deny: str | Iterable[str] | None
    hosts: str | Iterable[str] | None  # for maintenance


class ReservationCalls(Calls):
    async def reserve(self, **options: Unpack[ReservationOptions]) -> ReservationStatus:
        """Book capacity, or raise with the reason and the earliest window that would be accepted."""
        return await self.connection.call(ADD_RESERVATION, Reserve(**request_fields(options)))

    async def update_reservation(
        self, reservation_id: int, **changes: Unpack[ReservationOptions]
    ) -> ReservationStatus:
        """If the change is refused, the reservation stays as it was."""
        request = UpdateReservation(id=reservation_id, **request_fields(changes))
        return await self.connection.call(UPDATE_RESERVATION, request)

    async def remove_reservation(self, reservation_id: int) -> ReservationStatus:
        """Its jobs are cancelled."""
        return await self.connection.call(REMOVE_RESERVATION, OneReservation(reservation_id))

    async def reservations(
        self,
        ids: int | Iterable[int] = (),
        *,
        owner: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        finished: bool = False,
    ) -> list[ReservationStatus]:
        """Everyone's, by id. With `since` or `until`, only the windows that overlap that period."""
        now = datetime.now(UTC)
        since_ms = None if since is None else future_ms(since, None, now)
        until_ms = None if until is None else future_ms(until, None, now, is_end=True)
        query = ListReservations(as_tuple(ids), owner, since_ms, until_ms, finished)
        found = pages(self.connection, LIST_RESERVATIONS, query)
        return [each async for page in found for each in page.reservations]


def request_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields, now = fields_of(options, ReservationOptions), datetime.now(UTC)
    zone = fields["zone"] = fields.get("zone") or local_zone()
    if zone:
        zone_named(zone)
    for key in ("start", "arrival", "end", "deadline", "until"):
        if key in fields:
            after_ms = fields.get("start_ms", fields.get("arrival_ms"))
            fields[f"{key}_ms"] = future_ms(
                fields.pop(key), zone, now, is_end=key in ("end", "until"), after_ms=after_ms
            )
    for key, kind in (("arrangement", Arrangement), ("repeat", Repeat)):
        if key in fields:
            fields[key] = _choice(fields[key], kind)
    for key in {"allow", "deny", "hosts"}.intersection(fields):
        fields[key] = as_tuple(fields[key])
    if "stages" in fields:
        fields["stages"] = tuple(StageWants(**fields_of(stage, StageOptions)) for stage in fields["stages"])
    return fields


def _choice(text: str, kind: type[Arrangement | Repeat]) -> Arrangement | Repeat:
    try:
        return kind(text.strip().lower().replace("-", "_"))
    except ValueError:
        raise BrokerError(f"{quoted(text)} is not one of {', '.join(kind)}.") from None
