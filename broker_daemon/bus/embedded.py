"""The MQTT server of `broker up`: on loopback, for whoever knows its token."""

import asyncio
import os
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Self

from broker_daemon.bus import OnConnection, OnMessage, deliver
from broker_daemon.bus.router import Router
from broker_daemon.bus.session import Session
from broker_daemon.config.login import Login
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Principal

LOOPBACK = "127.0.0.1"
FLUSH_TIMEOUT_S = 1.0


class EmbeddedServer:
    """Listens inside `async with`. Port 0 means any that is free."""

    def __init__(self, port: int = 0) -> None:
        self.port = port
        self.token = secrets.token_hex(24)
        self._router = Router()
        self._clients: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    async def __aenter__(self) -> Self:
        try:
            self._listener = await asyncio.start_server(self._accept, LOOPBACK, self.port, backlog=1024)
        except OSError as error:
            raise BrokerError(
                f"Cannot listen on port {self.port}: {os.strerror(error.errno or 0)}. "
                "Choose another --port, or leave it out.",
                Code.FAILED,
            ) from None
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *error: object) -> None:
        self._listener.close()
        await asyncio.sleep(0)  # what was just published in this process is routed first
        clients = dict(self._clients)
        for writer in clients.values():
            writer.close()
        if clients:
            _, slow = await asyncio.wait(clients, timeout=FLUSH_TIMEOUT_S)
            for client in slow:
                clients[client].transport.abort()
            await asyncio.wait(clients)

    def login(self, site: str, principal: Principal | str) -> Login:
        return Login(
            address=LOOPBACK,
            port=self.port,
            site=site,
            principal=str(principal),
            password=self.token,
            tls=False,
        )

    def bus(self) -> "InProcessBus":
        return InProcessBus(self._router)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = asyncio.create_task(Session(reader, writer, self._router).serve(self.token))
        self._clients[client] = writer
        client.add_done_callback(lambda _: self._clients.pop(client).transport.abort())


class InProcessBus:
    """A `Bus` without a socket. Clients of the server hear it, and it hears them."""

    problem: BrokerError | None = None

    def __init__(self, router: Router) -> None:
        self._router = router
        self._loop: asyncio.AbstractEventLoop | None = None

    def publish(self, topic: str, payload: bytes) -> None:
        if self._loop is not None:
            # Not at once: the receiver might answer while the sender is still in the middle of a step.
            self._loop.call_soon(self._router.route, topic, payload)

    async def run(
        self, subscriptions: Sequence[str], on_message: OnMessage, on_connection: OnConnection
    ) -> None:
        receiver, filters = partial(deliver, on_message), set(subscriptions)
        for topic_filter in filters:
            self._router.add(topic_filter, receiver)
        self._loop = asyncio.get_running_loop()
        try:
            on_connection(True)
            await self._loop.create_future()
        finally:
            self._loop = None
            for topic_filter in filters:
                self._router.remove(topic_filter, receiver)
