"""Requests that wait for a turn. Each login has its own bounded queue, and the queues take turns."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from broker_daemon.config.daemon import RequestLimits
from broker_daemon.daemon.outbox import Address, Outbox
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Principal
from broker_daemon.protocol import ads, agents, jobs, peers
from broker_daemon.protocol.catalog import operation_named
from broker_daemon.protocol.envelope import (
    BATCH,
    MAX_BATCH_REQUESTS,
    MAX_MESSAGE_BYTES,
    MAX_REQUEST_ID_LENGTH,
    Envelope,
    Operation,
)
from broker_daemon.protocol.topics import Origin, parse_origin

# A turn ends after about this much work, so that no request waits long behind others.
# One unit is a small request, or a few tens of microseconds.
TURN_BUDGET = 500
_BYTES_PER_UNIT = 4096
_FAIR_SLICE = 25
_SMALL = {jobs.OFFER, ads.UPDATE, ads.MERGE, agents.REPORT, agents.CALL_RESULT, peers.ASK, peers.TELL}
_MEDIUM = {jobs.WAIT, jobs.SHOW_JOB, agents.CALL, peers.CALL_GRANTED}
_SCANNING = 200  # any other request may have to look at every job, host or ad
MAX_TOTAL_BYTES = 512 * 2**20

_decode_batch = msgspec.json.Decoder(list[Envelope]).decode


class Received(NamedTuple):
    address: Address
    operation: Operation[Any, Any]
    payload: bytes | Raw


@dataclass(slots=True)
class _Queue:
    waiting: deque[Received] = field(default_factory=deque)
    size: int = 0  # bytes


class Inbox:
    def __init__(self, limits: RequestLimits, outbox: Outbox, on_arrival: Callable[[], None]) -> None:
        self.limits = limits
        self._outbox = outbox
        self._on_arrival = on_arrival
        self._queues: dict[Principal, _Queue] = {}
        self._size = 0
        self._second = 0
        self._taken: dict[Principal, int] = {}  # in this second

    def receive(self, topic: str, payload: bytes) -> None:
        try:
            origin = parse_origin(topic)
        except BrokerError:
            return  # no login has that name, so nobody could read a reply
        if origin.operation == "acl/proof":
            return
        address = Address(origin.principal, (origin.client or "")[:MAX_REQUEST_ID_LENGTH], origin.request_id)
        try:
            _check_size(origin, payload)
            if origin.operation == BATCH:
                for envelope in _opened(payload):
                    self._add(Address(*address[:2], envelope.id, True), envelope.operation, envelope.body)
            else:
                self._add(address, origin.operation, payload)
        except BrokerError as error:
            self._outbox.refuse(address, error)
        self._on_arrival()

    def take(self) -> list[Received]:
        """One turn's requests, in each login's own order."""
        if self._second != int(time.monotonic()):
            self._second, self._taken = int(time.monotonic()), {}
        taken: list[Received] = []
        budget = TURN_BUDGET
        while budget > 0 and (principal := self._next_login()):
            queue = self._queues.pop(principal)
            budget -= self._take_slice(principal, queue, taken)
            if queue.waiting:
                self._queues[principal] = queue  # at the back
        return taken

    def wait_s(self) -> float | None:
        """How soon `take` has something, or None if nothing waits."""
        if not self._queues:
            return None
        return 0 if self._next_login() else max(0.0, self._second + 1 - time.monotonic())

    def _next_login(self) -> Principal | None:
        return next(
            (each for each in self._queues if self._taken.get(each, 0) < self.limits.requests_per_s), None
        )

    def _take_slice(self, principal: Principal, queue: _Queue, taken: list[Received]) -> int:
        cost, count = 0, self._taken.get(principal, 0)
        while queue.waiting and cost < _FAIR_SLICE and count < self.limits.requests_per_s:
            received = queue.waiting.popleft()
            size, operation = len(received.payload), received.operation
            queue.size -= size
            self._size -= size
            cost += size // _BYTES_PER_UNIT + (
                1 if operation in _SMALL else 5 if operation in _MEDIUM else _SCANNING
            )
            count += 1
            taken.append(received)
        self._taken[principal] = count
        return cost

    def _add(self, address: Address, name: str, payload: bytes | Raw) -> None:
        queue = self._queues.get(address.principal) or _Queue()
        try:
            operation = operation_named(name)
            if queue.waiting and self._is_full(queue, len(payload)):
                raise BrokerError(
                    "Too many of your requests are waiting. Slow down, and send it again.", Code.BUSY
                )
        except BrokerError as error:
            self._outbox.refuse(address, error)
            return
        queue.waiting.append(Received(address, operation, payload))
        queue.size += len(payload)
        self._size += len(payload)
        self._queues[address.principal] = queue

    def _is_full(self, queue: _Queue, size: int) -> bool:
        return (
            len(queue.waiting) >= self.limits.waiting_requests
            or queue.size + size > self.limits.waiting_mb << 20
            or self._size + size > MAX_TOTAL_BYTES
        )


def _check_size(origin: Origin, payload: bytes) -> None:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise BrokerError(
            f"The message has {len(payload):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}.", Code.TOO_LARGE
        )
    if max(len(origin.client or ""), len(origin.request_id or "")) > MAX_REQUEST_ID_LENGTH:
        raise BrokerError(
            f"A client name or request id may have {MAX_REQUEST_ID_LENGTH} characters.", Code.TOO_LARGE
        )


def _opened(payload: bytes) -> list[Envelope]:
    try:
        envelopes = _decode_batch(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BrokerError(f"A batch is a JSON array of [operation, id, body]: {error}.") from None
    if len(envelopes) > MAX_BATCH_REQUESTS:
        raise BrokerError(f"A batch may hold {MAX_BATCH_REQUESTS} requests.", Code.TOO_LARGE)
    return envelopes
