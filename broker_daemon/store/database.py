"""The open database: one writer, and readers that never wait for it."""

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path

from broker_daemon.config.locks import locked_folder
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.store import reservations, schema
from broker_daemon.store.lookups import Lookups
from broker_daemon.store.overview import RecentPast, pruning
from broker_daemon.store.readers import Readers, open_readers
from broker_daemon.store.rows import Statement, write
from broker_daemon.store.searches import Searches
from broker_daemon.store.writer import Writer

PRUNED_AT_ONCE = 2000
RECEIPT_LIFETIME_MS = 7 * 86_400_000


@contextmanager
def reporting_failure(doing: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        is_damaged = type(error) is sqlite3.DatabaseError  # its subclasses are for other troubles
        remedy = "Restore a sound backup" if is_damaged else "Check the disk's free space"
        raise BrokerError(
            f"Cannot {doing} {path}: {error}. {remedy}, and see `broker doctor`.", Code.FAILED
        ) from None


class Store:
    def __init__(self, path: Path, writer: Writer, lookups: Lookups, readers: Readers) -> None:
        self._path = path
        self._writer = writer
        self.lookups = lookups
        self.searches = Searches(readers)
        self.recent_past = RecentPast(readers)

    async def commit(self, batch: Sequence[Statement]) -> int:
        """On disk when this returns. After a failure memory is ahead of the disk, so the daemon must exit."""
        if not batch:
            return 0
        with reporting_failure("write to", self._path):
            return await self._writer.save(batch)

    async def prune(self, now_ms: int, keep_history_ms: int | None) -> bool:
        """Delete a little of what is past keeping. True if there may be more."""
        oldest_receipts = f"SELECT rowid FROM receipts ORDER BY rowid LIMIT {PRUNED_AT_ONCE}"
        batch: list[Statement] = [
            (
                f"DELETE FROM receipts WHERE rowid IN ({oldest_receipts}) AND at_ms < ?",
                [(now_ms - RECEIPT_LIFETIME_MS,)],
            )
        ]
        batch += pruning(now_ms, keep_history_ms, PRUNED_AT_ONCE)
        if keep_history_ms is not None:
            batch += [(sql, [(now_ms - keep_history_ms,)]) for sql in _PRUNE_HISTORY]
            batch += [(sql, [()]) for sql in _PRUNE_ATTACHMENTS]
        with reporting_failure("write to", self._path):
            return await self._writer.run(write, batch) > 0


_OLD_JOBS = f"SELECT id FROM jobs WHERE ended_ms < ? ORDER BY ended_ms LIMIT {PRUNED_AT_ONCE}"
_PRUNE_HISTORY = (
    reservations.PRUNE,
    f"DELETE FROM tasks WHERE job_id IN ({_OLD_JOBS})",
    f"DELETE FROM jobs WHERE id IN ({_OLD_JOBS})",
    "DELETE FROM charges WHERE (ended_ms, attempt) IN "
    f"(SELECT ended_ms, attempt FROM charges WHERE ended_ms < ? LIMIT {PRUNED_AT_ONCE})",
)
_UNUSED = f"FROM attachment_uses WHERE last_job_id < coalesce((SELECT min(id) FROM jobs), {schema.NOT_ENDED})"
_PRUNE_ATTACHMENTS = (
    f"DELETE FROM attachments WHERE digest IN (SELECT digest {_UNUSED})",
    f"DELETE {_UNUSED}",
)


@asynccontextmanager
async def open_store(folder: Path) -> AsyncIterator[Store]:
    path = folder / schema.DATABASE_NAME
    async with AsyncExitStack() as stack:
        stack.enter_context(locked_folder(folder, "daemon"))
        with reporting_failure("open", path):
            folder.chmod(0o700)
            os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
            with closing(schema.open_to_read(path)) as first_look:  # a writer would checkpoint as it closes
                schema.checked_version(first_look, path)
            writer = Writer(path)
            await stack.enter_async_context(writer)
            await writer.run(schema.prepare, path)
            reader = stack.enter_context(closing(schema.open_to_read(path)))
            readers = await stack.enter_async_context(open_readers(schema.read_only_uri(path)))
        yield Store(path, writer, Lookups(reader), readers)
