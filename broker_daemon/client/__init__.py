"""The Python client: `Client` blocks, and `AsyncClient` has the same methods to await."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from broker_daemon.client.ads import PartlyPublished
    from broker_daemon.client.asynchronous import AsyncClient
    from broker_daemon.client.blocking import Client
    from broker_daemon.client.offers import make_offer
    from broker_daemon.client.submitting import PartlySubmitted
    from broker_daemon.model.errors import BrokerError, Code
    from broker_daemon.model.jobs import EarlySignal, Item, Reason, State
    from broker_daemon.protocol.jobs import JobDetail, JobStatus

__all__ = [
    "AsyncClient",
    "BrokerError",
    "Client",
    "Code",
    "EarlySignal",
    "Item",
    "JobDetail",
    "JobStatus",
    "PartlyPublished",
    "PartlySubmitted",
    "Reason",
    "State",
    "make_offer",
]

# Imported on first use: each command of the CLI needs one corner of this package, and must start fast.
_HOMES = {
    "client.ads": ("PartlyPublished",),
    "client.asynchronous": ("AsyncClient",),
    "client.blocking": ("Client",),
    "client.offers": ("make_offer",),
    "client.submitting": ("PartlySubmitted",),
    "model.errors": ("BrokerError", "Code"),
    "model.jobs": ("EarlySignal", "Item", "Reason", "State"),
    "protocol.jobs": ("JobDetail", "JobStatus"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"broker_daemon.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
