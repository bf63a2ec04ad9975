"""What the searches for a later start have in common."""

from collections.abc import Iterator

from broker_daemon.model.bitsets import members, set_of
from broker_daemon.model.needs import CPUS, Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.hosts import Host
from broker_daemon.planner.capacity.timeline import NEVER
from broker_daemon.planner.placement.shapes import Placement, Shape

_FEW_HOSTS = 32  # it is quicker to visit so many than to keep them in order

Candidates = Iterator[tuple[int, Host]]  # each with a time before which it has no room, rising


def candidates_in_order(cluster: Cluster, hosts: int, amounts: Resources) -> Candidates | None:
    """The open ones among the hosts, or None if the budget ran out first."""
    hosts &= cluster.hosts.open
    by_number = cluster.hosts.by_number
    if hosts.bit_count() <= max(_FEW_HOSTS, len(by_number) // 16) or CPUS not in amounts:
        return iter([(0, by_number[number]) for number in members(hosts)])
    free_times = cluster.hosts.free_times
    cores = free_times.track(amounts[CPUS])
    cluster.work_left -= free_times.catch_up(max(cluster.work_left, 0)) + len(by_number) // 50
    if free_times.stale:
        cluster.work_left = min(cluster.work_left, -1)
        return None
    in_order = ((bound_ms, by_number.get(number)) for bound_ms, number in free_times.in_order(cores))
    return ((bound_ms, host) for bound_ms, host in in_order if host and hosts & host.bit)


def still_fits(cluster: Cluster, shape: Shape, placement: Placement) -> bool:
    start_ms, duration_ms = placement.start_ms, placement.alternative.duration_ms
    parts = [amounts for _, amounts in placement.parts]
    cluster.work_left -= 2 * len(parts)
    return not unfit_hosts(cluster, placement) and (
        earliest_on_levels(cluster, shape, parts, start_ms, duration_ms) == start_ms
    )


def unfit_hosts(cluster: Cluster, placement: Placement) -> int:
    start_ms, duration_ms = placement.start_ms, placement.alternative.duration_ms
    return set_of(
        host.number
        for host, amounts in placement.parts
        if not cluster.hosts.open & host.bit
        or host.earliest(amounts, start_ms, duration_ms, start_ms + 1) == NEVER
    )


def earliest_on_levels(
    cluster: Cluster, shape: Shape, parts: list[Resources], start_ms: int, duration_ms: int
) -> int:
    if shape.levels:
        totals = cluster.limits.totals(shape.needs, parts)
        tried_ms = None
        while start_ms not in (tried_ms, NEVER):
            tried_ms = start_ms
            for level in shape.levels:
                start_ms = level.earliest(level.share_of(totals), start_ms, duration_ms)
    return start_ms
