"""What goes into a site's core, and what comes out."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from broker_daemon.core.records import Changes, History, ReceiptKey
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Job
from broker_daemon.model.principals import Caller, Principal
from broker_daemon.protocol.envelope import Operation

Handler = Callable[[Caller, Any, int], Any]  # caller, request and now_ms; raises BrokerError to refuse
Handlers = dict[Operation[Any, Any], Handler]


@dataclass(slots=True)
class Request:
    caller: Caller
    operation: Operation[Any, Any]
    body: Any
    id: str | None = None
    fingerprint: int = 0  # of the payload, to tell a repeat from another request under a used id

    @property
    def receipt_key(self) -> ReceiptKey | None:
        return (str(self.caller.principal), self.id) if self.id and self.operation.once else None


@dataclass(slots=True)
class Turn:
    """Whatever arrived since the last commit, or only the passing of time."""

    now_ms: int
    # Steady time spent on the bus since the daemon started. Silence is measured in it, so that
    # neither an outage of the daemon nor a jump of the clock can make a host seem lost.
    listened_ms: int
    requests: Sequence[Request] = ()
    history: History = field(default_factory=History)
    reconnected: bool = False
    waiting_logins: Container[Principal] = ()  # more of theirs has arrived, so they are not silent


class Answered(NamedTuple):
    request: Request
    result: Any = None
    error: BrokerError | None = None


class Outgoing(NamedTuple):
    receiver: Principal
    channel: str
    message: Any


@dataclass(slots=True)
class Effects:
    """Commit `changes`; only then act on the rest."""

    changes: Changes
    answers: list[Answered]
    messages: list[Outgoing]
    ended: list[Job]
    notices: list[str]  # for the log
    wake_ms: int  # give the core another turn by then, even if nothing arrives
