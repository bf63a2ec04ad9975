"""The agent's own requests to the daemon. Each is sent once: whoever needs more asks again."""

import asyncio
import os
from contextlib import suppress
from itertools import count
from typing import TypeVar

import msgspec

from broker_daemon.bus import Bus
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Principal
from broker_daemon.protocol.envelope import Operation, Reply
from broker_daemon.protocol.topics import from_topic, reply_channel, to_topic

Q = TypeVar("Q")
A = TypeVar("A")

PATIENCE_S = 4.0


class Requests:
    def __init__(self, bus: Bus, site: str, principal: Principal) -> None:
        self._bus, self._site, self._principal = bus, site, principal
        self._client = os.urandom(8).hex()
        self._numbers = count(1)
        self._waiting: dict[str, asyncio.Future[Reply]] = {}
        self.reply_topic = to_topic(site, principal, reply_channel(self._client))

    async def ask(self, operation: Operation[Q, A], request: Q) -> A:
        request_id = f"{self._client}-{next(self._numbers)}"
        future = self._waiting[request_id] = asyncio.get_running_loop().create_future()
        topic = from_topic(self._site, self._principal, operation.name, self._client, request_id)
        self._bus.publish(topic, msgspec.json.encode(request))
        try:
            async with asyncio.timeout(PATIENCE_S):
                reply = await future
        except TimeoutError:
            raise BrokerError("The daemon does not answer.", Code.OUTCOME_UNKNOWN) from None
        finally:
            del self._waiting[request_id]
        if reply.error:
            raise BrokerError(reply.error.message, reply.error.code)
        try:
            return msgspec.json.decode(reply.result, type=operation.answer)
        except msgspec.DecodeError as error:
            raise BrokerError(f"The daemon's answer cannot be read: {error}.", Code.FAILED) from None

    def on_reply(self, payload: bytes) -> None:
        with suppress(msgspec.DecodeError):
            reply = msgspec.json.decode(payload, type=Reply)
            future = self._waiting.get(reply.id or "")
            if future and not future.done():
                future.set_result(reply)
