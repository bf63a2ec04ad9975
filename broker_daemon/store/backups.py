"""Copying a site's state while it runs, and bringing a copy back without running anything twice."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from broker_daemon.config.locks import LOCK_NAME, folder_is_locked, locked_folder
from broker_daemon.core.records import Counters
from broker_daemon.core.restoring import distrust
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.store import schema
from broker_daemon.store.database import reporting_failure
from broker_daemon.store.lookups import Lookups
from broker_daemon.store.rows import SAVE_META, decode_counters, statements, write

_TAKEN_AT = "backup_taken_ms"
_SUFFIXES = ("", "-wal", "-shm")


class Restored(NamedTuple):
    unfinished_jobs: int
    next_job_id: int
    set_aside: Path | None  # the database that it replaced


def back_up(folder: Path, target: Path, now_ms: int) -> None:
    source = folder / schema.DATABASE_NAME
    _require_access(folder)
    if not source.exists():
        raise BrokerError(f"There is no database in {folder}.", Code.NOT_FOUND)
    if os.path.lexists(target):
        raise BrokerError(f"{target} exists. Choose another name.", Code.CONFLICT)
    if not os.access(target.parent, os.W_OK):
        raise BrokerError(f"There is no folder {target.parent} that you may write to.", Code.NOT_FOUND)
    with reporting_failure("back up to", target), _copy(source, target) as copy:
        write(copy, [(SAVE_META, [(_TAKEN_AT, msgspec.json.encode(now_ms))])])


def restore(backup: Path, folder: Path, now_ms: int) -> Restored:
    if not backup.is_file():
        raise BrokerError(f"There is no file {backup}.", Code.NOT_FOUND)
    _require_access(folder)
    if folder_is_locked(folder):
        raise BrokerError(
            f"A daemon is using {folder}. Stop it first: `systemctl stop broker-daemon`, or end `broker up`.",
            Code.CONFLICT,
        )
    target, staged = folder / schema.DATABASE_NAME, folder / "restored.db"
    with locked_folder(folder, "daemon"), reporting_failure("restore", backup):
        with _copy(backup, staged) as copy:
            if copy.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise BrokerError(f"{backup} is damaged. Use another backup.", Code.FAILED)
            schema.prepare(copy, backup)
            lookups = Lookups(copy)
            taken_at = lookups.meta(_TAKEN_AT)
            if taken_at is None:
                raise BrokerError(f"{backup} was not made by `broker backup`.", Code.FAILED)
            snapshot = lookups.snapshot()
            changes = distrust(snapshot, int(taken_at), _readable_counters(target), now_ms)
            write(copy, [*statements(changes), ("DELETE FROM meta WHERE key = ?", [(_TAKEN_AT,)])])
        set_aside = _set_aside(target, now_ms)
        owner = folder.stat()
        for path in (staged, folder / LOCK_NAME):
            os.chown(path, owner.st_uid, owner.st_gid)  # root restores for an unprivileged daemon
        staged.replace(target)
    return Restored(len(changes.jobs), snapshot.counters.next_job_id, set_aside)


def _require_access(folder: Path) -> None:
    if folder.exists() and not os.access(folder, os.R_OK | os.X_OK):
        raise BrokerError(f"You may not look into {folder}. Run this with sudo.", Code.FORBIDDEN)


@contextmanager
def _copy(source: Path, target: Path) -> Iterator[sqlite3.Connection]:
    """A consistent copy, which gets its name only once it is whole."""
    draft = target.with_name(f".{target.name}.{os.urandom(6).hex()}")
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    try:
        with closing(schema.open_to_read(source)) as original:
            schema.checked_version(original, source)
            with closing(sqlite3.connect(draft, isolation_level=None)) as copy:
                original.backup(copy)
                yield copy
                copy.execute("PRAGMA journal_mode = DELETE")  # one file, readable on a read-only disk
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _readable_counters(path: Path) -> Counters | None:
    with suppress(sqlite3.Error, msgspec.DecodeError), closing(schema.open_to_read(path)) as database:
        if counters := Lookups(database).meta("counters"):
            return decode_counters(counters)
    return None


def _set_aside(database: Path, now_ms: int) -> Path | None:
    kept = database.with_name(f"replaced-{now_ms}.db")
    for suffix in _SUFFIXES:
        with suppress(FileNotFoundError):
            os.rename(f"{database}{suffix}", f"{kept}{suffix}")
    return kept if kept.exists() else None
