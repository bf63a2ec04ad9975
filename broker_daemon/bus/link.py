"""One connection to an MQTT server, and the reasons why there may be none."""

import asyncio
import os
import socket
import ssl
from collections import deque
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

import aiomqtt

from broker_daemon.bus import MAX_PACKET_BYTES, MAX_UNSENT_BYTES, OnMessage, deliver, log
from broker_daemon.bus.reading import Sieve
from broker_daemon.config.login import Login
from broker_daemon.model.errors import BrokerError, Code

CONNECT_TIMEOUT_S = 4.0
FLUSH_TIMEOUT_S = 2.0
KEEPALIVE_S = 20
_PACKET_OVERHEAD_BYTES = 1000  # what paho keeps in memory beside each unsent payload
_HUNG_UP = "it hung up. Check 'port' and 'tls' in the credential file"
_SILENT = "it does not answer. Check the network, and 'port' and 'tls' in the credential file"
_REFUSED_LOGIN = (134, 135)  # bad user name or password, not authorised


class LoginRefused(BrokerError):
    """The server was reached, and said no."""


class Link(aiomqtt.Client):
    """An aiomqtt client whose messages go straight to paho, which it wraps, and come from the socket.

    aiomqtt spends a task and three turns of the loop on each message, and queues inbound ones
    without bound. Here they are handled as they are read, so TCP slows a sender that is too fast.
    """

    def __init__(self, login: Login, on_message: OnMessage, *, anonymous: bool = False) -> None:
        super().__init__(
            login.address,
            login.port,
            username=None if anonymous else login.principal,
            password=None if anonymous else login.password,
            identifier=os.urandom(11).hex(),  # a second login with the same id would evict the first
            protocol=aiomqtt.ProtocolVersion.V311,
            clean_session=True,
            keepalive=KEEPALIVE_S,
            timeout=CONNECT_TIMEOUT_S,
            tls_context=tls_context(login) if login.tls else None,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        self._client.connect_timeout = CONNECT_TIMEOUT_S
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
        raise aiomqtt.MqttError(_HUNG_UP if self._disconnected.done() else _SILENT)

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


async def try_login(login: Login, *, anonymous: bool = False) -> None:
    """Log in and out again, or raise the reason why not."""
    async with aclosing(Link(login, lambda topic, payload: None, anonymous=anonymous)) as link:
        await link.open()


class _ImpatientSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        self.settimeout(CONNECT_TIMEOUT_S)  # paho would wait out the keepalive, and hold up an exit
        super().do_handshake(block)


def tls_context(login: Login) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=login.ca)
    except (ssl.SSLError, TypeError, ValueError):
        raise BrokerError(
            f"The key 'ca' in {login.file or 'the login'} does not hold a PEM certificate. "
            "Ask your admin for a new credential file."
        ) from None
    context.sslsocket_class = _ImpatientSocket
    return context


def explain(error: Exception, login: Login) -> BrokerError:
    server = f"the MQTT server at {login.address}:{login.port}"
    cause = error.__context__  # aiomqtt turns every OSError into text
    if isinstance(error, aiomqtt.MqttCodeError) and error.rc in _REFUSED_LOGIN:
        return LoginRefused(
            f"The login {login.principal} was refused by {server}. Its password is wrong or was revoked: "
            "ask your admin for a new credential file.",
            Code.FORBIDDEN,
        )
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BrokerError(
            f"The certificate of {server} is not trusted: {cause.verify_message.rstrip('.')}. "
            "Check this machine's clock, and have your admin run `broker doctor` on the head node.",
            Code.FORBIDDEN,
        )
    if isinstance(cause, ConnectionRefusedError):
        reason = "nothing is listening there. Check that it is running"
    elif isinstance(cause, socket.gaierror) or isinstance(error, UnicodeError):
        reason = "that name is not known. Check 'address' in the credential file"
    elif isinstance(cause, ssl.SSLError | ConnectionResetError):
        reason = _HUNG_UP
    elif isinstance(cause, TimeoutError):
        reason = _SILENT
    else:
        reason = str(error)
    return BrokerError(f"Cannot reach {server}: {reason}.", Code.UNREACHABLE)
