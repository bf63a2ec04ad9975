"""The bus over an MQTT server, which connects again whenever it must."""

import asyncio
import random
import time
from collections.abc import Sequence

from broker_daemon.bus import OnConnection, OnMessage, log
from broker_daemon.bus.link import SERVICE_CONNECT_TIMEOUT_S, Link
from broker_daemon.config.login import Login
from broker_daemon.model.errors import BrokerError, Code

FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 3.0
LONGEST_LOCAL_PAUSE_S = 0.25  # a try at a stopped `broker up` only reads a file


class MqttBus:
    def __init__(self, login: Login, connect_timeout_s: float = SERVICE_CONNECT_TIMEOUT_S) -> None:
        self.login = login
        self._connect_timeout_s = connect_timeout_s
        self.problem: BrokerError | None = None
        self._link: Link | None = None

    def publish(self, topic: str, payload: bytes) -> None:
        if self._link is not None:
            self._link.send(topic, payload)

    async def run(
        self, subscriptions: Sequence[str], on_message: OnMessage, on_connection: OnConnection
    ) -> None:
        longest_s = LONGEST_LOCAL_PAUSE_S if self.login.local else LONGEST_PAUSE_S
        pause_s = FIRST_PAUSE_S
        while True:
            began = time.monotonic()
            try:
                await self._connect_once(subscriptions, on_message, on_connection)
            except BrokerError as problem:
                if str(problem) != str(self.problem):
                    log.warning("%s", problem)
                self.problem = problem
            on_connection(False)
            lasted = time.monotonic() - began > longest_s
            pause_s = FIRST_PAUSE_S if lasted else min(2 * pause_s, longest_s)
            await asyncio.sleep(pause_s * random.uniform(0.5, 1))  # so that hosts do not return as one

    async def _connect_once(
        self, subscriptions: Sequence[str], on_message: OnMessage, on_connection: OnConnection
    ) -> None:
        login = self.login.current()
        server = f"the MQTT server at {login.address}:{login.port}"
        link = Link(login, on_message, self._connect_timeout_s)
        try:
            await link.open()
            await self._vet_server(login)
            self._link = link  # already, since a first request may come on the heels of the subscription
            await link.listen(subscriptions)
            self.problem = None
            log.info("Connected to %s as %s", server, login.principal)
            on_connection(True)
            await link.lost()
        finally:
            self._link = None
            await link.aclose()
        raise BrokerError(f"The connection to {server} was lost.", Code.UNREACHABLE)

    async def _vet_server(self, login: Login) -> None:
        """A subclass raises here to keep the bus down. The connection is open, but hears nothing yet."""
