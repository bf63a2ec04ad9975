"""A user's client, which sends a request under one id until it is answered."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.json import decode, encode

from broker_daemon.protocol.envelope import Operation, Reply
from broker_daemon.protocol.topics import from_topic
from broker_daemon.simulation.faults.network import DAEMON
from broker_daemon.simulation.faults.world import SECOND

if TYPE_CHECKING:
    from broker_daemon.simulation.faults.sites import SimulatedSite

_RESEND_MS = 3 * SECOND


@dataclass(eq=False)
class Call:
    id: str
    operation: Operation[Any, Any]
    request: Any
    on_answer: Callable[[Any], object] | None  # given None for a refusal


class SimulatedClient:
    def __init__(self, site: "SimulatedSite", login: str) -> None:
        self._site = site
        self.login = login
        self.unanswered: set[str] = set()
        self._calls: dict[str, Call] = {}
        site.network.receivers[login] = self._receive

    def call(
        self, operation: Operation[Any, Any], request: Any, on_answer: Callable[[Any], object] | None = None
    ) -> None:
        call = Call(f"{self.login}-{len(self._calls)}", operation, request, on_answer)
        self._calls[call.id] = call
        self.unanswered.add(call.id)
        for invariant in self._site.invariants:
            invariant.requested(call)
        self._send(call)

    def give_up(self) -> None:
        self.unanswered.clear()
        self._site.network.purge(self.login)

    def _send(self, call: Call) -> None:
        if call.id in self.unanswered:
            topic = from_topic(self._site.name, self.login, call.operation.name, "client", call.id)
            self._site.network.send(self.login, DAEMON, topic, encode(call.request))
            self._site.world.after(_RESEND_MS, partial(self._send, call))

    def _receive(self, topic: str, payload: bytes) -> None:
        reply = decode(payload, type=Reply)
        if reply.id not in self.unanswered:
            return
        call = self._calls[reply.id]
        self.unanswered.remove(call.id)
        answer = None if reply.error else decode(reply.result, type=call.operation.answer)
        if answer is not None:
            for invariant in self._site.invariants:
                invariant.acknowledged(call, answer)
        if call.on_answer:
            call.on_answer(answer)
