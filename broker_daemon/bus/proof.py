"""Proving that the MQTT server keeps logins apart, on which all authorisation rests.

A server drops a forbidden message without a word. So each sender follows its forbidden messages with
a permitted one: when that has arrived, those before it have arrived too, or never will.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress

from msgspec.structs import replace

from broker_daemon.bus.failures import LoginRefused
from broker_daemon.bus.link import CONNECT_TIMEOUT_S, Link, try_login
from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.config.login import Login
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Kind
from broker_daemon.protocol.topics import from_topic, to_topic

_CHANNEL = "acl/proof"
_REMEDY = "Give it the ACL and the password file that `broker init` wrote, and `allow_anonymous false`."


class ProvenBus(MqttBus):
    """The daemon's bus. On each connection it hears nothing, and is not up, until the proof has passed."""

    def __init__(self, login: Login, probe_login: Login) -> None:
        super().__init__(login)
        self._probe_login = probe_login

    async def _vet_server(self, login: Login) -> None:
        await prove_acl(login, self._probe_login.current(), self._connect_timeout_s)


async def prove_acl(daemon: Login, probe: Login, timeout_s: float = CONNECT_TIMEOUT_S) -> None:
    """Raise FORBIDDEN if the server is unsafe, and UNREACHABLE if that could not be found out."""
    if (probe.address, probe.port, probe.site) != (daemon.address, daemon.port, daemon.site):
        raise BrokerError("The daemon's login and its probe login must name the same server and site.")
    await _prove_topics(daemon, probe, timeout_s)
    with suppress(LoginRefused):
        await try_login(probe, timeout_s, anonymous=True)
        raise _unsafe(daemon, "accepted a login without a name")
    with suppress(LoginRefused):
        await try_login(replace(probe, password=os.urandom(16).hex()), timeout_s)
        raise _unsafe(daemon, "accepted a wrong password")


async def _prove_topics(daemon: Login, probe: Login, timeout_s: float) -> None:
    site, nonce = daemon.site, os.urandom(8).hex()
    strangers = [f"{kind}.proof-{nonce}" for kind in (Kind.USER, Kind.HOST, Kind.SITE)]
    from_daemon, to_daemon = (name(site, daemon.principal, _CHANNEL) for name in (from_topic, to_topic))
    from_probe, to_probe = (name(site, probe.principal, _CHANNEL) for name in (from_topic, to_topic))
    forged = [*(from_topic(site, name, _CHANNEL) for name in strangers), from_daemon, to_daemon]
    private = [*(to_topic(site, name, _CHANNEL) for name in strangers), from_daemon]
    wildcards = [from_topic(site, "+", _CHANNEL), to_topic(site, "+", _CHANNEL)]

    reads, writes = f"{nonce} read".encode(), f"{nonce} write".encode()
    async with (
        _listener(daemon, writes, [wildcards[0]], [to_daemon], timeout_s) as witness,
        _listener(probe, reads, [to_probe], [*private, *wildcards], timeout_s) as intruder,
    ):
        for topic in (*forged, from_probe):
            intruder.link.send(topic, writes)
        for topic in (*private, to_probe):
            witness.link.send(topic, reads)
        if leaked := await witness.heard_before(from_probe):
            raise _unsafe(daemon, f"let {probe.principal} write to {leaked[0].replace(nonce, 'X')}")
        if leaked := await intruder.heard_before(to_probe):
            raise _unsafe(daemon, f"let {probe.principal} read {leaked[0].replace(nonce, 'X')}")


class _Listener:
    """Notes the topics on which one payload arrives, so that proofs which overlap do not mix."""

    def __init__(self, login: Login, payload: bytes, timeout_s: float) -> None:
        self.link = Link(login, self._note, timeout_s)
        self._login = login
        self._payload = payload
        self._timeout_s = timeout_s
        self._topics: asyncio.Queue[str | None] = asyncio.Queue()  # None once the link is lost

    def _note(self, topic: str, payload: bytes) -> None:
        if payload == self._payload:
            self._topics.put_nowait(topic)

    async def heard_before(self, permitted: str) -> list[str]:
        topics = []
        lost = asyncio.create_task(self.link.lost())
        lost.add_done_callback(lambda _: self._topics.put_nowait(None))
        try:
            async with asyncio.timeout(self._timeout_s):
                while (topic := await self._topics.get()) != permitted:
                    if topic is None:
                        raise BrokerError(
                            "The MQTT server hung up while its ACL was tested.", Code.UNREACHABLE
                        )
                    topics.append(topic)
        except TimeoutError:
            raise BrokerError(
                f"The MQTT server at {self._login.address}:{self._login.port} did not deliver a permitted "
                f"message on {permitted}, so its ACL is wrong or it is overloaded. {_REMEDY}",
                Code.UNREACHABLE,
            ) from None
        finally:
            lost.cancel()
        return topics


@asynccontextmanager
async def _listener(
    login: Login, payload: bytes, needed: Sequence[str], wanted: Sequence[str], timeout_s: float
) -> AsyncIterator[_Listener]:
    listener = _Listener(login, payload, timeout_s)
    async with aclosing(listener.link) as link:
        await link.open()
        await link.listen(needed)
        await link.try_to_listen(wanted)
        yield listener


def _unsafe(login: Login, deed: str) -> BrokerError:
    return BrokerError(
        f"The MQTT server at {login.address}:{login.port} is unsafe: it {deed}. {_REMEDY}", Code.FORBIDDEN
    )
