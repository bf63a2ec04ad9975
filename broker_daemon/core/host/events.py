"""What happens to a host, and what it wants done. `now_ms` is always the host's time since boot."""

from collections.abc import Mapping

from msgspec import Raw, Struct

from broker_daemon.core.host.inventory import Inventory
from broker_daemon.core.host.journal import Entry
from broker_daemon.model.jobs import Outcome
from broker_daemon.protocol.agents import Orders, Report, Start


class OrdersArrived(Struct, gc=False):
    now_ms: int
    orders: Orders


class AttemptEnded(Struct, gc=False):
    """Every process of a spawned attempt has gone."""

    now_ms: int
    attempt: int
    outcome: Outcome
    host_fault: bool = False
    finished_first: bool = False  # the command had ended by itself before any stop reached it


class Tick(Struct, gc=False):
    """Due at `Host.wake_ms`, and harmless at any other time."""

    now_ms: int


class Connected(Struct):
    """Reports can reach the daemon again."""

    now_ms: int


class Leaving(Struct):
    """The agent is about to stop."""

    now_ms: int


class HealthChecked(Struct):
    now_ms: int
    complaint: str | None


class InventoryChanged(Struct):
    now_ms: int
    inventory: Inventory


Event = OrdersArrived | AttemptEnded | Tick | Connected | Leaving | HealthChecked | InventoryChanged


class Write(Struct, gc=False):
    """Append to the journal. If that fails, each `Spawn` after it must end as a fault of the host."""

    entry: Entry


class Sync(Struct):
    """Make the journal outlast a power cut. Nothing waits for it."""


class Spawn(Struct, gc=False):
    """Start an attempt, or only hold its part if this is not its first host. Answered by `AttemptEnded`."""

    start: Start
    cores: tuple[int, ...]  # none if it is not bound
    gpus: tuple[str, ...]
    memory_mb: int
    attachments: Mapping[str, Raw]


class Terminate(Struct):
    """Send TERM to every process of the attempt."""

    attempt: int
    why: str | None


class Kill(Struct):
    attempt: int
    urgent: bool  # a lease is running out: there is no time to collect what it used


class SendSignal(Struct):
    attempt: int
    number: int
    to_steps: bool


class Publish(Struct, gc=False):
    report: Report


Effect = Write | Sync | Spawn | Terminate | Kill | SendSignal | Publish
