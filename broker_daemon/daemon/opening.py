"""From payloads to typed requests of callers who may make them."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple
from zlib import crc32

from broker_daemon.config.callers import Callers, authorise
from broker_daemon.core.events import Request
from broker_daemon.daemon.inbox import Received
from broker_daemon.daemon.outbox import Address, Outbox
from broker_daemon.daemon.ranges import check_ranges
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.principals import Caller
from broker_daemon.protocol.envelope import Operation


class Opened(NamedTuple):
    requests: list[Request]  # for the core
    addresses: list[Address]  # of their answers
    reads: list[tuple[Address, Caller, Operation[Any, Any], Any]]


def open_requests(
    received: Iterable[Received], callers: Callers, reads: Container[Operation[Any, Any]], outbox: Outbox
) -> Opened:
    """Those that are forbidden or malformed are refused at once."""
    opened = Opened([], [], [])
    for address, operation, payload, _ in received:
        caller = callers.identify(address.principal)
        try:
            authorise(caller, operation)
            body = operation.decode(payload)
            check_ranges(body)
        except BrokerError as error:
            outbox.refuse(address, error)
            continue
        if operation in reads:
            opened.reads.append((address, caller, operation, body))
        else:
            fingerprint = crc32(payload, crc32(operation.name.encode())) if operation.once else 0
            opened.addresses.append(address)
            opened.requests.append(Request(caller, operation, body, address.id, fingerprint))
    return opened
