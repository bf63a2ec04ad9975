"""One connection to an MQTT server."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

import aiomqtt

from broker_daemon.bus import MAX_PACKET_BYTES, MAX_UNSENT_BYTES, OnMessage, deliver, log
from broker_daemon.bus.failures import HUNG_UP, SILENT, explain
from broker_daemon.bus.reading import Sieve
from broker_daemon.bus.tls import Handshake
from broker_daemon.config.login import Login
from broker_daemon.model.errors import BrokerError, Code

CONNECT_TIMEOUT_S = 4.0
# When thousands of hosts return at once, the server has a line of handshakes. Whoever gave up and joined
# the line again would keep it busy with those who have gone.
SERVICE_CONNECT_TIMEOUT_S = 30.0
FLUSH_TIMEOUT_S = 2.0
KEEPALIVE_S = 20
_PACKET_OVERHEAD_BYTES = 1000  # what paho keeps in memory beside each unsent payload


class Link(aiomqtt.Client):
    """An aiomqtt client whose messages go straight to paho, which it wraps, and come from the socket.

    aiomqtt spends a task and three turns of the loop on each message, and queues inbound ones
    without bound. Here they are handled as they are read, so TCP slows a sender that is too fast.
    """

    def __init__(
        self, login: Login, on_message: OnMessage, timeout_s: float, *, anonymous: bool = False
    ) -> None:
        self._handshake = Handshake(login, timeout_s) if login.tls else None
        super().__init__(
            login.address,
            login.port,
            username=None if anonymous else login.principal,
            password=None if anonymous else login.password,
            identifier=os.urandom(11).hex(),  # a second login with the same id would evict the first
            protocol=aiomqtt.ProtocolVersion.V311,
            clean_session=True,
            keepalive=KEEPALIVE_S,
            timeout=timeout_s,
            tls_context=self._handshake.context if self._handshake else None,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        self._client.connect_timeout = CONNECT_TIMEOUT_S  # of TCP, which nothing can break off
        self._client.disable_logger()
        sieve = Sieve(self._client._sock_recv, self._hear, self._read_again)
        self._client._sock_recv = sieve.recv  # type: ignore[method-assign, assignment]
        self._login = login
        self._receiver = on_message
        self._unsent: deque[int] = deque()
        self._unsent_bytes = 0
        self._is_closed = False

    async def open(self) -> None:
        """Log in. Whatever comes of it, call `aclose` afterwards."""
        try:
            await self.__aenter__()
        except (aiomqtt.MqttError, UnicodeError) as error:
            raise explain(error, self._login) from None

    async def listen(self, filters: Sequence[str]) -> None:
        if refused := await self.try_to_listen(filters):
            raise BrokerError(
                f"The MQTT server does not let {self._login.principal} read {refused[0]}. Check its ACL.",
                Code.FORBIDDEN,
            )

    async def try_to_listen(self, filters: Sequence[str]) -> list[str]:
        """Subscribe, and return the filters that the server refused."""
        try:
            grants: Any = await self.subscribe([(each, 0) for each in filters]) if filters else ()
        except aiomqtt.MqttError as error:
            raise explain(error, self._login) from None
        return [each for each, grant in zip(filters, grants, strict=False) if grant.is_failure]

    def send(self, topic: str, payload: bytes) -> None:
        size = len(payload) + _PACKET_OVERHEAD_BYTES
        if size > MAX_PACKET_BYTES or self._unsent_bytes + size > MAX_UNSENT_BYTES:
            log.debug("Dropped %d bytes for %r", len(payload), topic)
            return
        try:
            outcome = self._client.publish(topic, payload)
        except ValueError as error:  # a reply's topic is built from what its asker chose
            log.warning("Dropped a message for %r: %s", topic[:200], error)
            return
        if outcome.rc == 0:
            self._unsent.append(size)
            self._unsent_bytes += size

    async def lost(self) -> None:
        """Return when the connection has ended."""
        await asyncio.wait([self._disconnected])

    async def aclose(self) -> None:
        """Say goodbye behind all that is unsent, and free the socket even if the server is deaf."""
        self._is_closed = True
        if self._handshake:
            self._handshake.break_off()
        try:
            if self._client.is_connected() and not self._disconnected.done():
                self._client.disconnect()
                await asyncio.wait([self._disconnected], timeout=FLUSH_TIMEOUT_S)
            else:
                await asyncio.sleep(0)  # lets what the connecting thread has scheduled run first
        finally:
            self._client._sock_close()
            for outcome in (self._connected, self._disconnected):
                if not outcome.cancel() and not outcome.cancelled():
                    outcome.exception()  # or asyncio logs that nobody looked

    async def _wait_for(self, fut: Any, timeout: float | None) -> Any:
        """aiomqtt's own sits out a lost connection, and in Python 3.11 can swallow a cancellation."""
        await asyncio.wait([fut, self._disconnected], timeout=self.timeout, return_when="FIRST_COMPLETED")
        if fut.done():
            return fut.result()
        fut.cancel()
        raise aiomqtt.MqttError(HUNG_UP if self._disconnected.done() else SILENT)

    def _on_disconnect(self, *_: Any) -> None:
        if not self._disconnected.done():
            self._disconnected.set_result(None)

    def _on_subscribe(self, client: Any, userdata: Any, mid: int, *answer: Any, **more: Any) -> None:
        if mid in self._pending_subscribes:  # else we were stopped meanwhile, which aiomqtt logs as an error
            super()._on_subscribe(client, userdata, mid, *answer, **more)

    def _hear(self, topic: str, payload: bytes) -> None:
        if not self._is_closed:
            deliver(self._receiver, topic, payload)

    def _read_again(self) -> None:
        self._loop.call_soon(self._client.loop_read)

    def _on_publish(self, *_: Any) -> None:
        self._unsent_bytes -= self._unsent.popleft()

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        if self._is_closed:  # the caller gave up while the connecting thread went on
            sock.close()
            raise ConnectionAbortedError
        super()._on_socket_open(client, userdata, sock)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        if self._client.is_connected():  # so this is the loop's own thread
            self._loop.call_soon(self._write)
        else:
            super()._on_socket_register_write(client, userdata, sock)

    def _write(self) -> None:
        """Nearly always the socket takes everything, and the loop need not watch it."""
        self._client.loop_write()
        sock = self._client.socket()
        if sock is not None and self._client.want_write():
            self._loop.add_writer(sock.fileno(), self._client.loop_write)


async def try_login(login: Login, timeout_s: float = CONNECT_TIMEOUT_S, *, anonymous: bool = False) -> None:
    """Log in and out again, or raise the reason why not."""
    async with aclosing(Link(login, lambda topic, payload: None, timeout_s, anonymous=anonymous)) as link:
        await link.open()
