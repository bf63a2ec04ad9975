"""The wire: one reconnecting MQTT connection, the embedded server, and what services share."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.envelope import MAX_MESSAGE_BYTES

# Twice what the daemon accepts, so that a sender who is somewhat over gets an answer, not a cut line.
MAX_PACKET_BYTES = 2 * MAX_MESSAGE_BYTES
MAX_UNSENT_BYTES = 8 * MAX_MESSAGE_BYTES  # for one connection; past it, messages are dropped

OnMessage = Callable[[str, bytes], None]
OnConnection = Callable[[bool], None]

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # a command prints `Bus.problem` itself; services set up a log


class Bus(Protocol):
    """Delivers messages in order, at most once. Whoever needs more asks again."""

    @property
    def problem(self) -> BrokerError | None:
        """Why the bus is down. The code is UNREACHABLE where waiting may help."""

    def publish(self, topic: str, payload: bytes) -> None:
        """Send without waiting. Dropped while the bus is down or too much is unsent."""

    async def run(
        self, subscriptions: Sequence[str], on_message: OnMessage, on_connection: OnConnection
    ) -> None:
        """Stay connected until cancelled, then send what was already published.

        `on_connection(True)` comes once the subscriptions are in force, and `on_connection(False)`
        after each lost connection and each failed try.
        """


def deliver(on_message: OnMessage, topic: str, payload: bytes) -> None:
    """One message that its receiver cannot handle must not cut off all the others."""
    try:
        on_message(topic, payload)
    except Exception:
        log.exception("Could not handle a message on %r", topic[:200])
