"""Reservations in the database. Finished ones stay there as history."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from broker_daemon.core.reservations.views import span_of, status_of
from broker_daemon.model.reservations import Reservation, ReservationState
from broker_daemon.protocol.reservations import ListReservations, ReservationPage

SCHEMA = """
    CREATE TABLE reservations (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, start_ms INTEGER NOT NULL, end_ms INTEGER NOT NULL,
        ended_ms INTEGER, is_archived INTEGER NOT NULL, record BLOB NOT NULL
    );
    CREATE INDEX reservations_in_memory ON reservations (id) WHERE NOT is_archived;
"""
SAVE = "INSERT OR REPLACE INTO reservations VALUES (?, ?, ?, ?, ?, ?, ?)"
PRUNE = "DELETE FROM reservations WHERE is_archived AND ended_ms < ?"

_PAGE_ROWS = 500
_PAGE_BYTES = 2**20

_decode = msgspec.json.Decoder(Reservation).decode


def rows(reservations: Iterable[Reservation]) -> list[tuple[Any, ...]]:
    return [
        (each.id, each.owner, *span_of(each), each.ended_ms, each.is_archived, msgspec.json.encode(each))
        for each in reservations
    ]


def unarchived(database: sqlite3.Connection) -> list[Reservation]:
    found = database.execute("SELECT record FROM reservations WHERE NOT is_archived ORDER BY id")
    return [_decode(record) for (record,) in found]


def query(request: ListReservations) -> tuple[str, dict[str, Any]]:
    """SQL and its values, for `page_of`."""
    conditions = {
        "id >= :page": True,
        "id IN (SELECT value FROM json_each(:ids))": request.ids,
        "NOT is_archived AND ended_ms IS NULL": not request.finished and not request.ids,
        """instr(record, CAST('"is_degraded":true' AS BLOB))""": request.degraded,
        "owner = :owner": request.owner,
        "end_ms > :since_ms": request.since_ms is not None,
        "start_ms < :until_ms": request.until_ms is not None,
    }
    where = " AND ".join(condition for condition, applies in conditions.items() if applies)
    values = msgspec.structs.asdict(request) | {
        "ids": msgspec.json.encode(request.ids).decode(),
        "page": request.page or 0,
    }
    return f"SELECT id, record FROM reservations WHERE {where} ORDER BY id LIMIT {_PAGE_ROWS + 1}", values


def page_of(found: Sequence[tuple[int, bytes]], request: ListReservations, now_ms: int) -> ReservationPage:
    page, size = ReservationPage([]), 0
    for position, (reservation_id, record) in enumerate(found):
        size += len(record)
        if position == _PAGE_ROWS or (position and size > _PAGE_BYTES):
            page.next_page = reservation_id
            break
        status = status_of(_decode(record), now_ms, request)
        if request.degraded and status.state is not ReservationState.DEGRADED:
            continue  # only a past window was
        if status.windows or (request.since_ms is None and request.until_ms is None):
            page.reservations.append(status)
    return page
