"""Everything that a daemon can be asked."""

from typing import Any

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import did_you_mean, quoted
from broker_daemon.protocol import ads, agents, jobs, overview, peers, reservations, shares, site, why
from broker_daemon.protocol.envelope import Operation

OPERATIONS: dict[str, Operation[Any, Any]] = {
    operation.name: operation
    for module in (jobs, why, reservations, peers, ads, site, overview, shares, agents)
    for operation in module.OPERATIONS
}
# Sent often and by many, so success gets a reply only if the topic names a client.
QUIET = frozenset({ads.UPDATE, ads.MERGE, agents.REPORT, agents.CALL_RESULT, peers.ASK, peers.TELL})


def operation_named(name: str) -> Operation[Any, Any]:
    if name not in OPERATIONS:
        hint = did_you_mean(name, OPERATIONS) or " Topics end in NOUN/VERB, such as jobs/offer or ads/update."
        raise BrokerError(f"Unknown topic {quoted(name)}.{hint}", Code.NOT_FOUND)
    return OPERATIONS[name]
