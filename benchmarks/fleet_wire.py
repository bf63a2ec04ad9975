"""The simulated agents' MQTT connections: as the real ones on the wire, at a fraction of the cost.

paho connects in a thread and wakes every second, which one process cannot afford thousands of times over.
The pauses between tries, the time allowed for each step and the keepalive are the real ones.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache
from typing import Any

from broker_daemon.bus import OnConnection, OnMessage
from broker_daemon.bus.link import CONNECT_TIMEOUT_S, KEEPALIVE_S, SERVICE_CONNECT_TIMEOUT_S
from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.bus.reading import Sieve
from broker_daemon.config.login import Login
from broker_daemon.model.errors import BrokerError, Code

_CONNECT, _PUBLISH, _SUBSCRIBE = 0x10, 0x30, 0x82
_VERSION_AND_FLAGS = b"\x04\xc2"  # 3.1.1; a name, a password and a clean session
_ACCEPTED = b"\x20\x02\x00\x00"
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@cache
def _tls_context(ca: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=ca)


def _text(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode("ascii")


def _packet(kind: int, body: bytes) -> bytes:
    head, length = [kind], len(body)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + body


class LightLink:
    def __init__(self, login: Login, on_message: OnMessage) -> None:
        self._login = login
        self._loop = asyncio.get_running_loop()
        self._socket: Any = socket.socket()
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._unsent = b""
        self._sieve = Sieve(lambda size: self._socket.recv(size), on_message, lambda: None)

    async def open(self, subscriptions: Sequence[str]) -> None:
        login = self._login
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            await self._loop.sock_connect(self._socket, (login.address, login.port))
        self._socket = _tls_context(login.ca).wrap_socket(
            self._socket, server_hostname=login.address, do_handshake_on_connect=False
        )
        await self._once_ready(self._socket.do_handshake)
        who = b"".join(map(_text, (os.urandom(11).hex(), login.principal, login.password)))
        self.send(_CONNECT, _text("MQTT") + _VERSION_AND_FLAGS + KEEPALIVE_S.to_bytes(2) + who)
        if await self._once_ready(lambda: self._sieve.recv(256)) != _ACCEPTED:
            raise ConnectionRefusedError
        self.send(_SUBSCRIBE, b"\x00\x01" + b"".join(_text(topic) + b"\x00" for topic in subscriptions))
        await self._once_ready(lambda: self._sieve.recv(256))

    async def listen_until_lost(self) -> None:
        lost = asyncio.Event()

        def read() -> None:
            try:
                if not self._sieve.recv(256):
                    lost.set()
            except _NOT_NOW:
                pass
            except OSError:
                lost.set()

        self._loop.add_reader(self._socket.fileno(), read)
        await lost.wait()

    def send(self, kind: int, body: bytes) -> None:
        """An agent sends so little that the socket takes it, or else has by the next message."""
        self._unsent += _packet(kind, body)
        with suppress(OSError):
            self._unsent = self._unsent[self._socket.send(self._unsent) :]

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
        self._socket.close()

    async def _once_ready(self, step: Callable[[], Any]) -> Any:
        readable = asyncio.Event()
        self._loop.add_reader(self._socket.fileno(), readable.set)
        async with asyncio.timeout(SERVICE_CONNECT_TIMEOUT_S):
            while True:
                with suppress(*_NOT_NOW):
                    return step()
                readable.clear()
                await readable.wait()


class LightBus(MqttBus):
    def __init__(self, login: Login, turnstile: asyncio.Semaphore) -> None:
        super().__init__(login)
        self._turnstile = turnstile  # shared: it limits how many are connecting at once
        self._light_link: LightLink | None = None

    def publish(self, topic: str, payload: bytes) -> None:
        if self._light_link:
            self._light_link.send(_PUBLISH, _text(topic) + payload)

    async def _connect_once(
        self, subscriptions: Sequence[str], on_message: OnMessage, on_connection: OnConnection
    ) -> None:
        with suppress(OSError), closing(LightLink(self.login, on_message)) as link:
            async with self._turnstile:
                await link.open(subscriptions)
            self._light_link = link
            on_connection(True)
            await link.listen_until_lost()
        self._light_link = None
        raise BrokerError("The connection was lost, or could not be made.", Code.UNREACHABLE)
