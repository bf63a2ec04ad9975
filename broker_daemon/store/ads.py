"""The SQL for the collector's records: pages of ads, and admins' overlays."""

from collections.abc import Iterable
from typing import Any

from broker_daemon.collector.pages import Saved

SCHEMA = """
CREATE TABLE ad_records (
    shelf TEXT NOT NULL,
    type TEXT NOT NULL COLLATE NOCASE,
    part TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (shelf, type, part)
);
"""
LOAD = "SELECT shelf, type, part, body FROM ad_records"
_WRITE = "INSERT OR REPLACE INTO ad_records VALUES (?, ?, ?, ?)"
_DELETE = "DELETE FROM ad_records WHERE shelf = ? AND type = ? AND part = ?"


def statements(records: Iterable[Saved]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """SQL, each with its rows for `executemany`. Of two records for one place, the later counts."""
    latest = {(record.shelf, record.type.lower(), record.part): record for record in records}.values()
    written: list[tuple[Any, ...]] = [record for record in latest if record.body is not None]
    deleted: list[tuple[Any, ...]] = [record[:3] for record in latest if record.body is None]
    return [(sql, rows) for sql, rows in ((_DELETE, deleted), (_WRITE, written)) if rows]


def loaded(rows: Iterable[Any]) -> Iterable[Saved]:
    """What `AdService.restore` takes, from the rows of `LOAD`."""
    return map(Saved._make, rows)
