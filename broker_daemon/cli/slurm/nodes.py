"""Hosts and queues in Slurm's terms."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from broker_daemon.cli.slurm.common import NULL
from broker_daemon.client.connection import Connection
from broker_daemon.client.site import SiteCalls
from broker_daemon.formats.description import WHOLE_SITE
from broker_daemon.model.needs import CPUS, GPUS
from broker_daemon.model.units import parse_duration_s
from broker_daemon.protocol.site import HostState, HostStatus

STATES = {  # in full, and in short
    HostState.DOWN: ("down*", "down*"),
    HostState.DRAINING: ("draining", "drng"),
    HostState.DRAINED: ("drained", "drain"),
    HostState.BUSY: ("mixed", "mix"),
    HostState.FULL: ("allocated", "alloc"),
    HostState.IDLE: ("idle", "idle"),
}
_ATTRIBUTES = ("Features", "MemoryAvailable", "Arch")


class Partition(NamedTuple):
    name: str
    is_default: bool
    time_limit_s: int | None
    hosts: list[HostStatus]


async def partitions_of(connection: Connection) -> list[Partition]:
    """Each queue; and the whole site, unless a queue takes the jobs that name none."""
    calls = SiteCalls(connection)
    site, every_host = await calls.status(), await calls.hosts(attributes=_ATTRIBUTES)
    partitions = []
    if site.default_queue is None and WHOLE_SITE not in site.queues:
        partitions.append(Partition(WHOLE_SITE, True, None, every_host))
    for name, scope in site.queue_scopes.items():
        passing = await calls.hosts(where=scope.where, attributes=_ATTRIBUTES) if scope.where else every_host
        hosts = [
            host for host in passing if any(fnmatchcase(host.name, each) for each in scope.hosts or ("*",))
        ]
        limit_s = None if scope.max_time is None else parse_duration_s(scope.max_time)
        partitions.append(Partition(name, name == site.default_queue, limit_s, hosts))
    return partitions


def cores_of(host: HostStatus) -> tuple[int, int, int, int]:
    """Allocated, idle, other and total."""
    total, used = host.total.get(CPUS, 0), host.used.get(CPUS, 0)
    is_closed = host.state in (HostState.DOWN, HostState.DRAINING, HostState.DRAINED)
    return (used, 0, total - used, total) if is_closed else (used, total - used, 0, total)


def features_of(host: HostStatus) -> str:
    features = host.attributes.get("Features")
    return (",".join(map(str, features)) if isinstance(features, list) else str(features or "")) or NULL


def gres_of(host: HostStatus) -> str:
    return f"gpu:{host.total[GPUS]}" if host.total.get(GPUS) else NULL


def load_of(host: HostStatus) -> str:
    return "N/A" if host.load is None else f"{host.load:.2f}"
