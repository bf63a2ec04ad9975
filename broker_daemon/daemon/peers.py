"""This site's logins at its peers. All that concerns its own jobs there travels on these, both ways."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.client.connection import Connection
from broker_daemon.config.login import Login
from broker_daemon.config.peers import peer_login
from broker_daemon.core.delegation.settings import PeerSettings
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Kind, Principal
from broker_daemon.protocol.calls import LONG_POLL_S
from broker_daemon.protocol.peers import ASK, CALL_GRANTED, TELL, FromOrigin, GrantCall
from broker_daemon.protocol.topics import REPLIES, from_topic, to_topic

log = logging.getLogger(__name__)


def peer_logins(peers: Mapping[str, PeerSettings]) -> dict[str, Login]:
    return {name: peer_login(name, peer.login) for name, peer in peers.items() if peer.login}


class _Link:
    def __init__(
        self, login: Login, on_tell: Callable[[str, bytes], None], on_up: Callable[[], None]
    ) -> None:
        self.login = login
        self.bus = MqttBus(login)
        self.calls = Connection.to_site(login)  # connects when it is first used
        self._on_tell, self._on_up = on_tell, on_up
        self._tell_topic = to_topic(login.site, login.principal, TELL.name)
        topics = [self._tell_topic, to_topic(login.site, login.principal, REPLIES)]
        self._running = asyncio.create_task(self.bus.run(topics, self._on_message, self._on_connection))

    async def close(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])
        await self.calls.close()

    def _on_connection(self, is_up: bool) -> None:
        if is_up:
            self._on_up()

    def _on_message(self, topic: str, payload: bytes) -> None:
        if topic == self._tell_topic:
            self._on_tell(self.login.site, payload)
        else:
            log.warning("Site %s refused a message: %r", self.login.site, payload[:500])


class PeerLinks:
    def __init__(self, site: str, receive: Callable[[str, bytes], None], on_up: Callable[[], None]) -> None:
        self._site = site
        self._receive = receive
        self._on_up = on_up
        self._links: dict[str, _Link] = {}

    async def connect_to(self, logins: Mapping[str, Login]) -> None:
        """And to no others."""
        for name in [name for name, link in self._links.items() if logins.get(name) != link.login]:
            await self._links.pop(name).close()
        for name in logins.keys() - self._links.keys():
            self._links[name] = _Link(logins[name], self._on_tell, self._on_up)

    def ask(self, peer: str, message: FromOrigin) -> None:
        if link := self._links.get(peer):
            link.bus.publish(from_topic(peer, link.login.principal, ASK.name), msgspec.json.encode(message))

    async def call(self, peer: str, call: GrantCall) -> dict[str, Any]:
        if peer not in self._links:
            raise BrokerError(
                f"The job went to site {peer}, where this site has no login now.", Code.NOT_FOUND
            )
        try:
            return await self._links[peer].calls.call(CALL_GRANTED, call, held_s=LONG_POLL_S)
        except BrokerError as error:
            raise BrokerError(f"At site {peer}: {error}", error.code) from None

    def _on_tell(self, peer: str, payload: bytes) -> None:
        self._receive(from_topic(self._site, Principal(Kind.SITE, peer), TELL.name), payload)
