"""The agent's link to the keeper, which it starts if none is running."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from broker_daemon.agent.channel import Unframer, frame
from broker_daemon.agent.keeper import SOCKET_NAME
from broker_daemon.agent.messages import ToAgent, ToKeeper
from broker_daemon.model.errors import BrokerError, Code

LOG_NAME = "keeper.log"
MAX_LOG_BYTES = 2**20  # a longer log is emptied when a keeper starts
MAX_UNSENT_BYTES = 64 * 2**20
START_PATIENCE_S = 30


class KeeperLink(asyncio.Protocol):
    def __init__(self, on_message: Callable[[ToAgent], None], job_socket: socket.socket) -> None:
        self.job_socket = job_socket
        self.lost = asyncio.Event()
        self._on_message = on_message
        self._unframer: Unframer[ToAgent] = Unframer(msgspec.msgpack.Decoder(ToAgent))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        for message in self._unframer.feed(data):
            self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()

    def send(self, message: ToKeeper) -> None:
        """Dropped if the keeper has gone or does not read, as the bus might have dropped it."""
        if not self._transport.is_closing() and self._transport.get_write_buffer_size() < MAX_UNSENT_BYTES:
            self._transport.write(frame(message))

    def close(self) -> None:
        self._transport.abort()
        self.job_socket.close()


class KeeperStarter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None

    async def connect(self, on_message: Callable[[ToAgent], None]) -> KeeperLink:
        """Raises BrokerError if no keeper can be had."""
        try:
            async with asyncio.timeout(START_PATIENCE_S):
                peer, job_socket = await self._reach()
        except TimeoutError:
            raise BrokerError(
                f"The keeper does not answer. See {self._folder / LOG_NAME}.", Code.FAILED
            ) from None
        except OSError as error:
            raise BrokerError(f"Cannot start the keeper in {self._folder}: {error}.", Code.FAILED) from None
        loop = asyncio.get_running_loop()
        _, link = await loop.create_unix_connection(lambda: KeeperLink(on_message, job_socket), sock=peer)
        return link

    async def _reach(self) -> tuple[socket.socket, socket.socket]:
        if self._process:
            self._process.poll()
        started = None
        while True:
            with suppress(ConnectionError, FileNotFoundError):
                return await self._knock()
            if started is None:
                started = self._process = self._start()
            elif started.poll() is not None:
                last_words = (self._folder / LOG_NAME).read_text(errors="replace").strip().rpartition("\n")[2]
                raise BrokerError(f"The keeper did not start in {self._folder}. {last_words}", Code.FAILED)
            await asyncio.sleep(0.01)

    async def _knock(self) -> tuple[socket.socket, socket.socket]:
        peer = socket.socket(socket.AF_UNIX)
        folder = os.open(self._folder, os.O_PATH)  # a socket's path must be short
        try:
            peer.setblocking(False)
            peer.connect(f"/proc/self/fd/{folder}/{SOCKET_NAME}")
            return peer, socket.socket(fileno=await _receive_file(peer))
        except BaseException:
            peer.close()
            raise
        finally:
            os.close(folder)

    def _start(self) -> "subprocess.Popen[bytes]":
        log = os.open(self._folder / LOG_NAME, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            if os.fstat(log).st_size > MAX_LOG_BYTES:
                os.ftruncate(log, 0)
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "broker_daemon.agent.keeper", self._folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )
        finally:
            os.close(log)


async def _receive_file(peer: socket.socket) -> int:
    while True:
        try:
            _, files, _, _ = socket.recv_fds(peer, 1, 1)
        except BlockingIOError:
            await asyncio.sleep(0.002)
            continue
        if not files:
            raise ConnectionResetError
        os.set_inheritable(files[0], False)
        return files[0]
