"""Requests that wait for a turn. Each login has its own bounded queue, and the queues take turns."""

import time
from collections import Counter, deque
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from broker_daemon.config.daemon import RequestLimits
from broker_daemon.daemon.costs import BYTES_PER_UNIT, SCANNING, cost_of
from broker_daemon.daemon.outbox import Address, Outbox
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Principal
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

# A turn ends after about this many units of work, so that no request waits long behind others.
TURN_BUDGET = 500
_FAIR_SLICE = 25
MAX_TOTAL_BYTES = 512 * 2**20
MAX_WAITING_COST = 2500 * SCANNING  # of one login
# A repeat this long after a request that still waits comes from impatience. If such repeats were queued,
# a busy daemon would soon serve nothing else.
_IMPATIENCE_S = 0.25

# Those costs are guesses. After a turn this long, whoever asked most in it gets one slice a turn for a while.
SLOW_TURN_S = 0.15
_SLOWED_S = 5
# Refusals on arrival take no turns. Past this many units in a second, a login is shut out:
# its messages go unread and its queue waits, so that the daemon reads faster than it can send.
REFUSAL_BUDGET = 2000
_REFUSING = 20

_decode_batch = msgspec.json.Decoder(list[Envelope]).decode


class Received(NamedTuple):
    address: Address
    operation: Operation[Any, Any]
    payload: bytes
    cost: int


@dataclass(slots=True)
class _Queue:
    waiting: deque[Received] = field(default_factory=deque)
    size: int = 0  # bytes
    cost: int = 0
    arrivals: dict[Received, float] = field(default_factory=dict)  # of those that have an id

    def add(self, received: Received) -> bool:
        """False for a repeat, which the answer to the first will serve."""
        if received.address.id:
            now = time.monotonic()
            if now - self.arrivals.setdefault(received, now) > _IMPATIENCE_S:
                return False
        self.waiting.append(received)
        self.size += len(received.payload)
        self.cost += received.cost
        return True

    def pop(self) -> Received:
        received = self.waiting.popleft()
        self.arrivals.pop(received, None)
        self.size -= len(received.payload)
        self.cost -= received.cost
        return received


class Inbox:
    def __init__(self, limits: RequestLimits, outbox: Outbox, on_arrival: Callable[[], None]) -> None:
        self.limits = limits
        self._outbox = outbox
        self._on_arrival = on_arrival
        self._queues: dict[Principal, _Queue] = {}
        self._size = 0
        self._second = 0
        self._taken: dict[Principal, int] = {}  # in this second
        self._refused: Counter[Principal] = Counter()  # likewise, in units
        self._unread: tuple[str, ...] = ()  # how the topics begin of those who are past their refusals
        self._costs: Counter[Principal] = Counter()  # in the latest turn
        self._slowed_until: dict[Principal, float] = {}

    def receive(self, topic: str, payload: bytes) -> None:
        if self._unread:
            self._note_second()
            if topic.startswith(self._unread):
                return
        try:
            origin = parse_origin(topic)
        except BrokerError:
            return  # no login has that name, so nobody could read a reply
        if origin.operation == "acl/proof":
            return
        self._note_second()
        address = Address(origin.principal, (origin.client or "")[:MAX_REQUEST_ID_LENGTH], origin.request_id)
        try:
            _check_size(origin, payload)
            if origin.operation == BATCH:
                self._add_batch(address, payload)
            else:
                self._add(address, origin.operation, payload)
        except BrokerError as error:
            self._refuse(address, error, len(payload))
        if self._is_past_refusals(origin.principal):
            self._unread += ("/".join([*topic.split("/")[:5], ""]),)
        self._on_arrival()

    def take(self) -> list[Received]:
        """One turn's requests, in each login's own order."""
        self._note_second()
        taken: list[Received] = []
        slowed: dict[Principal, _Queue] = {}
        budget, self._costs = TURN_BUDGET, Counter()
        while budget > 0 and (principal := self._next_login()):
            queue = self._queues.pop(principal)
            cost = self._take_slice(principal, queue, taken)
            budget -= cost
            self._costs[principal] += cost
            if queue.waiting:  # it goes to the back
                is_slowed = self._slowed_until.get(principal, 0) > time.monotonic()
                (slowed if is_slowed else self._queues)[principal] = queue
        self._queues |= slowed
        return taken

    @property
    def waiting_logins(self) -> Container[Principal]:
        return self._queues

    def note_work(self, cpu_s: float) -> None:
        """What the requests that were last taken really cost."""
        if cpu_s > SLOW_TURN_S and self._costs:
            self._slowed_until[self._costs.most_common(1)[0][0]] = time.monotonic() + _SLOWED_S

    def wait_s(self) -> float | None:
        """How soon `take` has something, or None if nothing waits."""
        if not self._queues:
            return None
        return 0 if self._next_login() else max(0.0, self._second + 1 - time.monotonic())

    def _note_second(self) -> None:
        if self._second != int(time.monotonic()):
            self._second, self._taken, self._refused, self._unread = int(time.monotonic()), {}, Counter(), ()

    def _next_login(self) -> Principal | None:
        for each in self._queues:
            if self._taken.get(each, 0) < self.limits.requests_per_s and not self._is_past_refusals(each):
                return each
        return None

    def _take_slice(self, principal: Principal, queue: _Queue, taken: list[Received]) -> int:
        cost, count = 0, self._taken.get(principal, 0)
        while queue.waiting and cost < _FAIR_SLICE and count < self.limits.requests_per_s:
            received = queue.pop()
            self._size -= len(received.payload)
            cost += received.cost
            count += 1
            taken.append(received)
        self._taken[principal] = count
        return cost

    def _add_batch(self, address: Address, payload: bytes) -> None:
        for envelope in _opened(payload):
            if not self._is_past_refusals(address.principal):
                body = bytes(envelope.body)  # a view would keep the whole batch in memory, uncounted
                self._add(Address(*address[:2], envelope.id, True), envelope.operation, body)

    def _refuse(self, address: Address, error: BrokerError, size: int) -> None:
        self._outbox.refuse(address, error)
        is_cheap = address.batched and error.code is Code.BUSY  # it shares a reply, and suggests no spelling
        cost = (1 if is_cheap else _REFUSING) + size // BYTES_PER_UNIT
        self._refused[address.principal] += min(cost, REFUSAL_BUDGET // 8)  # one mistake shuts nobody out

    def _is_past_refusals(self, principal: Principal) -> bool:
        return self._refused.get(principal, 0) >= REFUSAL_BUDGET

    def _add(self, address: Address, name: str, payload: bytes) -> None:
        queue = self._queues.get(address.principal) or _Queue()
        try:
            operation = operation_named(name)
            if queue.waiting and self._is_full(queue, len(payload)):
                raise BrokerError(
                    "Too many of your requests are waiting. Slow down, and send it again.", Code.BUSY
                )
        except BrokerError as error:
            self._refuse(address, error, len(payload))
            return
        if queue.add(Received(address, operation, payload, cost_of(operation, payload))):
            self._size += len(payload)
            self._queues[address.principal] = queue

    def _is_full(self, queue: _Queue, size: int) -> bool:
        return (
            len(queue.waiting) >= self.limits.waiting_requests
            or queue.cost >= MAX_WAITING_COST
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
