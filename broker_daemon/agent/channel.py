"""Typed messages over a Unix socket, and the small event loop of the keeper and the shepherds."""

import logging
import select
import socket
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

M = TypeVar("M")

READ_BYTES = 2**16
_HEADER_BYTES = 4
log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


def frame(message: msgspec.Struct) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(_HEADER_BYTES) + body


class Unframer(Generic[M]):
    def __init__(self, decoder: "msgspec.msgpack.Decoder[M]") -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[M]:
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= _HEADER_BYTES:
            end = _HEADER_BYTES + int.from_bytes(buffer[:_HEADER_BYTES])
            if len(buffer) < end:
                break
            body = buffer[_HEADER_BYTES:end]
            del buffer[:end]
            try:
                messages.append(self._decode(body))
            except msgspec.DecodeError as error:
                log.warning("Ignored a message of another version: %s", error)
        return messages


class Poller:
    """Calls back when a file is ready. A callback must bear being called for nothing."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[], Any]] = {}

    def watch(self, fd: int, callback: Callable[[], Any], events: int = select.EPOLLIN) -> None:
        (self._epoll.modify if fd in self._callbacks else self._epoll.register)(fd, events)
        self._callbacks[fd] = callback

    def unwatch(self, fd: int) -> None:
        if self._callbacks.pop(fd, None):
            self._epoll.unregister(fd)

    def run_once(self, timeout_s: float | None) -> bool:
        """False if the time ran out."""
        ready = self._epoll.poll(timeout_s, 64)
        for fd, _ in ready:
            if callback := self._callbacks.get(fd):
                callback()
        return bool(ready)


class Channel(Generic[M]):
    """Never blocks, so that a peer that hangs holds up nobody else."""

    def __init__(
        self,
        peer: socket.socket,
        poller: Poller,
        decoder: "msgspec.msgpack.Decoder[M]",
        on_message: Callable[[M], None],
        on_closed: Callable[[], None],
    ) -> None:
        peer.setblocking(False)
        self.unsent = bytearray()
        self.is_open = True
        self._peer, self._poller = peer, poller
        self._unframer = Unframer(decoder)
        self._on_message, self._on_closed = on_message, on_closed
        poller.watch(peer.fileno(), self._on_ready)

    def send(self, message: msgspec.Struct) -> None:
        if not self.is_open:
            return
        data = frame(message)
        if self.unsent:
            self.unsent += data
        elif (sent := self._write(data)) < len(data):
            self.unsent += memoryview(data)[sent:]
            self._poller.watch(self._peer.fileno(), self._on_ready, select.EPOLLIN | select.EPOLLOUT)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._poller.unwatch(self._peer.fileno())
            self._peer.close()

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._peer.send(data)
        except BlockingIOError:
            return 0
        except ConnectionError:
            return len(data)  # reading will tell that the peer has gone

    def _on_ready(self) -> None:
        if self.unsent:
            del self.unsent[: self._write(self.unsent)]
            if not self.unsent:
                self._poller.watch(self._peer.fileno(), self._on_ready)
        try:
            data = self._peer.recv(READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self.close()
            self._on_closed()
        for message in self._unframer.feed(data):
            self._on_message(message)
