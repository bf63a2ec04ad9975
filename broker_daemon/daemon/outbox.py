"""Replies and other messages on their way to the bus."""

import asyncio
import logging
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from broker_daemon.bus import Bus
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Principal
from broker_daemon.protocol.envelope import MAX_MESSAGE_BYTES, Problem, Reply
from broker_daemon.protocol.topics import reply_channel, to_topic

_BATCH_BYTES = 2**20

log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode


class Address(NamedTuple):
    """Where the reply to a request goes."""

    principal: Principal
    client: str
    id: str | None
    batched: bool = False


class Outbox:
    def __init__(self, bus: Bus, site: str) -> None:
        self._bus = bus
        self._site = site
        self._batches: dict[tuple[Principal, str], list[bytes]] = {}
        self.refusals: Counter[Code] = Counter()

    def send(self, receiver: Principal, channel: str, message: Any) -> None:
        self._bus.publish(to_topic(self._site, receiver, channel), _encode(message))

    def reply(self, address: Address, result: Any) -> None:
        payload = _encode(Reply(address.id, result))
        if len(payload) > MAX_MESSAGE_BYTES:
            self.refuse(
                address, BrokerError("The answer is over 8 MiB. Ask for less at once.", Code.TOO_LARGE)
            )
        else:
            self._post(address, payload)

    def refuse(self, address: Address, error: BrokerError) -> None:
        log.debug("Refused %s: %s", address.principal, error)
        self.refusals[error.code] += 1
        message = str(error).encode(errors="backslashreplace").decode()
        self._post(address, _encode(Reply(address.id, error=Problem(error.code, message))))

    def flush(self) -> None:
        batches, self._batches = self._batches, {}
        for (principal, client), replies in batches.items():
            first = size = 0
            for end, reply in enumerate(replies, 1):
                size += len(reply)
                if size >= _BATCH_BYTES or end == len(replies):
                    self._publish(principal, client, b"[%b]" % b",".join(replies[first:end]))
                    first, size = end, 0

    def _post(self, address: Address, payload: bytes) -> None:
        if not address.batched:
            self._publish(address.principal, address.client, payload)
            return
        if not self._batches:
            asyncio.get_running_loop().call_soon(self.flush)
        self._batches.setdefault(address[:2], []).append(payload)

    def _publish(self, principal: Principal, client: str, payload: bytes) -> None:
        self._bus.publish(to_topic(self._site, principal, reply_channel(client)), payload)
