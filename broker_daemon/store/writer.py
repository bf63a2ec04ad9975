"""The one connection that writes."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite

from broker_daemon.store.rows import Statement, write

T = TypeVar("T")

_FEW_ROWS = 100
_QUICK_S = 0.002


class Writer(aiosqlite.Connection):
    def __init__(self, path: Path) -> None:
        super().__init__(lambda: sqlite3.connect(path, isolation_level=None, check_same_thread=False), 64)
        self._one_at_a_time = asyncio.Lock()
        self._disk_is_quick = False

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """A whole transaction in one hop to the thread, where each statement would take one of its own."""
        async with self._one_at_a_time:
            # Forgotten meanwhile, since the thread goes on with the connection if we are cancelled.
            was_quick, self._disk_is_quick = self._disk_is_quick, False
            result: T = await self._execute(work, self._conn, *arguments)  # type: ignore[no-untyped-call]
            self._disk_is_quick = was_quick
            return result

    async def save(self, batch: Sequence[Statement]) -> int:
        """On a quick disk the hop costs as much as a small commit, which is then made on the loop."""
        if sum([len(rows) for _, rows in batch]) > _FEW_ROWS:
            return await self.run(write, batch)
        if self._disk_is_quick:
            changed, seconds = _timed_write(self._conn, batch)
        else:
            changed, seconds = await self.run(_timed_write, batch)
        self._disk_is_quick = seconds < _QUICK_S
        return changed


def _timed_write(database: sqlite3.Connection, batch: Sequence[Statement]) -> tuple[int, float]:
    began = time.monotonic()
    return write(database, batch), time.monotonic() - began
