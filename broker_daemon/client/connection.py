"""Requests and their replies over a wire that may lose either."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any, Self, TypeVar

import msgspec

from broker_daemon.bus import Bus
from broker_daemon.bus.link import CONNECT_TIMEOUT_S
from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.client.pending import Pending
from broker_daemon.config.login import Login, find_login
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol.envelope import BATCH, MAX_MESSAGE_BYTES, Envelope, Operation, Reply
from broker_daemon.protocol.topics import from_topic, reply_channel, to_topic

Q = TypeVar("Q")
A = TypeVar("A")

DEFAULT_PATIENCE_S = 5.0
# Small batches let the daemon work on one while we prepare the next. With the window, they stay
# far below what an MQTT server queues for one client.
_BATCH_REQUESTS = 250
_BATCH_BYTES = 2**20
_WINDOW_REQUESTS = 2000
_WINDOW_BYTES = 2 * MAX_MESSAGE_BYTES
_MAX_BODY_BYTES = MAX_MESSAGE_BYTES - 1024  # leaves room for the envelope
_FIRST_CONTACT_S = 1.0
_TICK_S = 0.1

_encode = msgspec.json.Encoder().encode
_decode_replies: Callable[[bytes], Reply | list[Reply]] = msgspec.json.Decoder(Reply | list[Reply]).decode


@cache
def _answer_decoder(operation: Operation[Any, Any]) -> Callable[[msgspec.Raw], Any]:
    return msgspec.json.Decoder(operation.answer).decode


class Connection:
    """One login's link to its site. It connects on first use, and reconnects by itself."""

    def __init__(self, bus: Bus, site: str, principal: str, patience_s: float = DEFAULT_PATIENCE_S) -> None:
        self.bus = bus
        self.site = site
        self.principal = principal
        self.patience_s = patience_s
        self.client_id = os.urandom(8).hex()
        self._reply_topic = to_topic(site, principal, reply_channel(self.client_id))
        self._batch_topic = from_topic(site, principal, BATCH, self.client_id)
        self._numbers = count(1)
        self._pending: dict[str, Pending] = {}
        self._queue: deque[Pending] = deque()  # never yet sent
        self._due: list[Pending] = []  # to be sent again
        self._window_requests = self._window_bytes = 0
        self._listeners: dict[str, Callable[[bytes], None]] = {}
        self._is_up = self._was_up = False
        self._heard_at = 0.0
        self._runner: asyncio.Task[None] | None = None
        self._flusher: asyncio.Handle | None = None
        self._ticker: asyncio.TimerHandle | None = None

    @classmethod
    def to_site(
        cls, config: Login | Path | str | None = None, patience_s: float = DEFAULT_PATIENCE_S
    ) -> Self:
        """To the site of a login or a credential file, or else the one that is found in the usual places."""
        login = config if isinstance(config, Login) else find_login(config)
        return cls(MqttBus(login, CONNECT_TIMEOUT_S), login.site, login.principal, patience_s)

    @property
    def user(self) -> str:
        return self.principal.partition(".")[2]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if runner := self._runner:
            runner.cancel()
            await asyncio.wait([runner])

    async def call(
        self, operation: Operation[Q, A], request: Q, *, patience_s: float | None = None, held_s: float = 0.0
    ) -> A:
        """Ask the daemon, again and again under one id, until it answers or `patience_s` has passed.

        `math.inf` rides out any outage. `held_s` is how long the daemon may hold this request on purpose.
        """
        loop = asyncio.get_running_loop()
        envelope = Envelope(operation.name, f"{self.client_id}-{next(self._numbers)}", _body_of(request))
        patience_s = self.patience_s if patience_s is None else patience_s
        pending = Pending(envelope, operation.once, loop.create_future(), patience_s, held_s, monotonic())
        self._pending[envelope.id] = pending
        self._queue.append(pending)
        if self._runner is None:
            self._start_bus()
        if self._ticker is None:
            self._ticker = loop.call_later(_TICK_S, self._tick)
        self._flush_soon()
        try:
            result = await pending.result
        finally:
            self._forget(pending)
        try:
            answer: A = _answer_decoder(operation)(result)
        except msgspec.DecodeError as error:
            raise BrokerError(
                f"The daemon's answer to {operation.name} cannot be read ({error}). "
                "Use the same version of broker on both sides.",
                Code.OUTCOME_UNKNOWN if operation.once else Code.FAILED,
            ) from None
        return answer

    def listen(self, name: str, on_message: Callable[[bytes], None] | None) -> None:
        """Hear what is published one level below this client's reply topic, or with None stop hearing it."""
        topic = f"{self._reply_topic}/{name}"
        if on_message:
            self._listeners[topic] = on_message
        else:
            self._listeners.pop(topic, None)

    def _start_bus(self) -> None:
        running = self.bus.run([f"{self._reply_topic}/#"], self._on_message, self._on_connection)
        self._runner = asyncio.create_task(running)
        self._runner.add_done_callback(self._on_bus_stopped)

    def _on_bus_stopped(self, runner: asyncio.Task[None]) -> None:
        self._runner, self._is_up = None, False
        self._queue.clear()
        cause = (
            "The client was closed." if runner.cancelled() else f"The link failed: {runner.exception()!r}."
        )
        for pending in self._pending.values():
            pending.give_up(cause, Code.FAILED)

    def _on_connection(self, is_up: bool) -> None:
        self._is_up = is_up
        if is_up:
            self._was_up = True
            self._due = [pending for pending in self._pending.values() if pending.sends]
            for pending in self._due:
                pending.resend_at = 0.0
            self._flush_soon()
        elif not self._was_up and (problem := self.bus.problem):
            self._give_up_early(problem)

    def _give_up_early(self, problem: BrokerError) -> None:
        """A login that never worked is more likely a mistake than a restart."""
        started_before = monotonic() - _FIRST_CONTACT_S
        for pending in self._pending.values():
            is_hasty = pending.patience_s <= DEFAULT_PATIENCE_S and pending.since < started_before
            if is_hasty or problem.code is not Code.UNREACHABLE:
                pending.give_up(str(problem), problem.code)

    def _on_message(self, topic: str, payload: bytes) -> None:
        if topic != self._reply_topic:
            if listener := self._listeners.get(topic):
                listener(payload)
            return
        try:
            replies = _decode_replies(payload)
        except msgspec.DecodeError:
            return  # as good as lost, so the request is sent again
        self._heard_at = now = monotonic()
        for reply in replies if isinstance(replies, list) else (replies,):
            if pending := self._pending.get(reply.id or ""):
                pending.take(reply, now)

    def _forget(self, pending: Pending) -> None:
        del self._pending[pending.envelope.id]
        if pending.sends and not pending.held_s:
            self._window_requests -= 1
            self._window_bytes -= len(pending.envelope.body)
            if self._queue:
                self._flush_soon()

    def _flush_soon(self) -> None:
        """Waiting for the end of this turn of the loop is what gathers concurrent calls into one message."""
        if self._flusher is None:
            self._flusher = asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flusher = None
        if not self._is_up:
            return
        now = monotonic()
        batch: list[Envelope] = []
        size = 0
        for pending in self._take_sendable():
            body_size = len(pending.envelope.body)
            if batch and (len(batch) == _BATCH_REQUESTS or size + body_size > _BATCH_BYTES):
                self.bus.publish(self._batch_topic, _encode(batch))
                batch, size = [], 0
            batch.append(pending.envelope)
            size += body_size
            pending.note_sent(now)
        if batch:
            self.bus.publish(self._batch_topic, _encode(batch))

    def _take_sendable(self) -> list[Pending]:
        sendable = [pending for pending in self._due if not pending.result.done()]
        self._due = []
        while self._queue and self._window_requests < _WINDOW_REQUESTS and self._window_bytes < _WINDOW_BYTES:
            pending = self._queue.popleft()
            if pending.result.done():
                continue
            sendable.append(pending)
            if not pending.held_s:
                self._window_requests += 1
                self._window_bytes += len(pending.envelope.body)
        return sendable

    def _tick(self) -> None:
        now = monotonic()
        self._due = []
        for pending in self._pending.values():
            if pending.is_out_of_patience(now, self._heard_at):
                pending.give_up(self._why_silent(pending))
            elif pending.resend_at <= now:
                self._due.append(pending)
        self._flush_soon()
        self._ticker = asyncio.get_running_loop().call_later(_TICK_S, self._tick) if self._pending else None

    def _why_silent(self, pending: Pending) -> str:
        if not self._is_up:
            return str(self.bus.problem or "The MQTT server does not answer. Check that it is running.")
        return pending.busy or (
            f"The daemon of site {self.site!r} did not answer in {pending.patience_s:g} s. "
            "Check that `broker serve` is running."
        )


def _body_of(request: object) -> msgspec.Raw:
    try:
        body = _encode(request)
    except UnicodeEncodeError as error:
        shown = error.object[:80]
        raise BrokerError(f"{shown!r} is not UTF-8, as names and expressions must be.") from None
    except (TypeError, OverflowError, RecursionError) as error:
        raise BrokerError(f"The request cannot be written as JSON: {error}.") from None
    if len(body) > _MAX_BODY_BYTES:
        raise BrokerError(
            f"The request takes {len(body) / 2**20:.1f} MiB, and the limit is {MAX_MESSAGE_BYTES >> 20} MiB. "
            "Split it, or keep its data in files.",
            Code.TOO_LARGE,
        )
    return msgspec.Raw(body)


class Calls:
    """The base of each group of client methods."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
