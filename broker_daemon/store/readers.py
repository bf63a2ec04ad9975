"""A few read-only connections, each with a thread, so that one long search does not hold up the others."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiosqlite

_CONNECTIONS = 3


class Readers:
    def __init__(self, connections: Iterable[aiosqlite.Connection]) -> None:
        # The one that was used last has the warmest cache.
        self._idle: asyncio.LifoQueue[aiosqlite.Connection] = asyncio.LifoQueue()
        for connection in connections:
            self._idle.put_nowait(connection)

    async def execute_fetchall(self, sql: str, values: Any = ()) -> list[Any]:
        connection = await self._idle.get()
        try:
            return list(await connection.execute_fetchall(sql, values))
        finally:
            self._idle.put_nowait(connection)


@asynccontextmanager
async def open_readers(uri: str) -> AsyncIterator[Readers]:
    """Leaving the block breaks off the searches that are under way."""
    async with AsyncExitStack() as stack:
        connections = []
        for _ in range(_CONNECTIONS):
            connections.append(await stack.enter_async_context(aiosqlite.connect(uri, uri=True)))
            stack.push_async_callback(connections[-1].interrupt)
        yield Readers(connections)
