"""The earliest start across all the levels that a job touches. The search goes forwards to the first fit.

What changes while a search pauses may spoil its result. Every such change brings another pass,
which checks the result before it uses it again.
"""

from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.timeline import NEVER
from broker_daemon.planner.matcher import Match
from broker_daemon.planner.placement.earliest_hierarchy import HierarchySearch
from broker_daemon.planner.placement.lookahead import candidates_in_order, earliest_on_levels
from broker_daemon.planner.placement.shapes import Alternative, Placement, Shape
from broker_daemon.planner.steps import Steps


def earliest(cluster: Cluster, shape: Shape, from_ms: int) -> Steps[Placement | None]:
    """Of the alternatives, the one that ends first; the one listed first on a tie."""
    best = None
    for alternative in shape.alternatives:
        placement = yield from earliest_alternative(cluster, shape, alternative, from_ms)
        if placement and (best is None or placement.end_ms < best.end_ms):
            best = placement
    return best


def earliest_alternative(
    cluster: Cluster, shape: Shape, alternative: Alternative, from_ms: int
) -> Steps[Placement | None]:
    if alternative.groups:
        return (yield from HierarchySearch(cluster, shape, alternative, from_ms).search())
    best = None
    for match in alternative.matches(cluster, alternative.needs.cpus):
        before_ms = best.start_ms if best else NEVER
        best = (yield from _on_one_host(cluster, shape, alternative, match, from_ms, before_ms)) or best
    return best


def _on_one_host(
    cluster: Cluster, shape: Shape, alternative: Alternative, match: Match, from_ms: int, before_ms: int
) -> Steps[Placement | None]:
    amounts, duration_ms = match.consumed, alternative.duration_ms
    from_ms = earliest_on_levels(cluster, shape, [amounts], from_ms, duration_ms)
    while from_ms < before_ms:
        first_host, first_ms = None, before_ms
        while (candidates := candidates_in_order(cluster, match.hosts, amounts)) is None:
            yield
        for bound_ms, host in candidates:
            if max(bound_ms, from_ms) >= first_ms:
                break
            start_ms = host.earliest(amounts, from_ms, duration_ms, first_ms)
            if start_ms < first_ms:
                first_host, first_ms = host, start_ms
            cluster.work_left -= 2
            if cluster.work_left < 0:
                yield
        if first_host is None:
            break
        from_ms = earliest_on_levels(cluster, shape, [amounts], first_ms, duration_ms)
        if from_ms == first_ms:
            return Placement(alternative, first_ms, [(first_host, amounts)], match.weight)
    return None
