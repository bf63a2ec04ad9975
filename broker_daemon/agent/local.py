"""The socket by which a job reaches its other hosts. It needs no credentials, being known by its uid."""

import asyncio
import os
import pwd
import socket
import struct
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any

import msgspec

from broker_daemon.agent.requests import Requests
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.protocol.agents import CALL
from broker_daemon.protocol.calls import MAX_PIECE_BYTES, LocalReply
from broker_daemon.protocol.envelope import Problem

MAX_LINE_BYTES = 4 * MAX_PIECE_BYTES
MAX_CONNECTIONS_PER_USER = 2000


class JobSocket:
    def __init__(
        self, requests: Requests, owner_of: Callable[[int], Awaitable[str | None]], *, single_user: bool
    ) -> None:
        self._requests, self._owner_of, self._single_user = requests, owner_of, single_user
        self._connections: Counter[int] = Counter()

    async def serve(self, listener: socket.socket) -> asyncio.Server:
        return await asyncio.start_unix_server(
            self._attend, sock=listener, limit=MAX_LINE_BYTES, backlog=1024
        )

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        credentials = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        _, uid, _ = struct.unpack("iII", credentials)
        self._connections[uid] += 1
        try:
            with closing(writer), suppress(ConnectionError, ValueError, TimeoutError, asyncio.CancelledError):
                if self._connections[uid] <= MAX_CONNECTIONS_PER_USER:
                    line = await asyncio.wait_for(reader.readline(), 10)
                    writer.write(msgspec.json.encode(await self._reply_to(line, uid)) + b"\n")
                    await asyncio.wait_for(writer.drain(), 10)
        finally:
            self._connections[uid] -= 1

    async def _reply_to(self, line: bytes, uid: int) -> LocalReply:
        try:
            return LocalReply(await self._relay(line, uid))
        except BrokerError as error:
            return LocalReply(error=Problem(error.code, str(error)))

    async def _relay(self, line: bytes, uid: int) -> dict[str, Any]:
        request = CALL.decode(line)
        owner = await self._owner_of(Selector.parse(request.id).job_id)
        if owner is None or uid != await self._uid_of(owner):
            raise BrokerError(f"Job {request.id} is not one of yours that runs on this host.", Code.FORBIDDEN)
        return await self._requests.ask(CALL, request)

    async def _uid_of(self, user: str) -> int | None:
        if self._single_user:
            return os.getuid()
        try:
            return (await asyncio.to_thread(pwd.getpwnam, user)).pw_uid  # it may ask a directory server
        except KeyError:
            return None
