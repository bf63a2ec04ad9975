"""A quick way to rule out many jobs at once: the least that each needs of some host, roughly."""

from functools import lru_cache

from msgspec import Struct

from broker_daemon.model.needs import CPUS
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.placement.shapes import Shape


class Floor(Struct, frozen=True, cache_hash=True):
    """Rounded down, so that jobs which differ a little share one. If it has no room, nor has any of them."""

    amounts: tuple[tuple[str, int], ...]
    duration_ms: int
    cores: int

    def has_room(self, cluster: Cluster) -> bool:
        hosts = cluster.hosts
        cluster.work_left -= 8
        return bool(hosts.with_room(hosts.open, dict(self.amounts), cluster.now_ms, self.duration_ms))


def floor_of(cluster: Cluster, shape: Shape) -> Floor:
    alternative = shape.alternatives[0]
    if len(shape.alternatives) > 1 or len(alternative.groups) > 1:
        return _floor((), 1)
    least = alternative.matches(cluster, alternative.cores_on_a_host()).least
    amounts = tuple([(name, amount if name == CPUS else _rounded(amount)) for name, amount in least.items()])
    return _floor(amounts, _rounded(alternative.duration_ms))


@lru_cache(maxsize=4096)  # equal floors are one object, which is quick to look up
def _floor(amounts: tuple[tuple[str, int], ...], duration_ms: int) -> Floor:
    return Floor(amounts, duration_ms, dict(amounts).get(CPUS, 0))


def _rounded(number: int) -> int:
    """Down, to its first two bits."""
    dropped = max(number.bit_length() - 2, 0)
    return number >> dropped << dropped
