"""Whether a job fits, and where: now, or on an empty cluster."""

from collections.abc import Callable
from typing import NamedTuple

from broker_daemon.model.bitsets import without
from broker_daemon.model.needs import CPUS, Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.limits import Level
from broker_daemon.planner.placement.hierarchy import Charges, Hierarchy, Room
from broker_daemon.planner.placement.packing import pick_host
from broker_daemon.planner.placement.shapes import Alternative, Matches, Placement, Shape
from broker_daemon.planner.requests import Share


class Shortage(NamedTuple):
    level: Level
    resource: str
    amount: int  # that the job asks for


Obstacle = Callable[[list[Resources]], Shortage | None]  # what stands in the way of these parts of hosts


def place_now(cluster: Cluster, shape: Shape) -> Placement | None:
    """Of the alternatives that fit now, the one that ends first."""
    best = None
    for alternative in shape.alternatives:
        if best is None or alternative.duration_ms < best.alternative.duration_ms:
            best = place_alternative_now(cluster, shape, alternative) or best
    return best


def place_alternative_now(cluster: Cluster, shape: Shape, alternative: Alternative) -> Placement | None:
    hosts, now_ms, duration_ms = cluster.hosts, cluster.now_ms, alternative.duration_ms
    if alternative.groups:
        hierarchy = Hierarchy(cluster, alternative, room_now(cluster, duration_ms))
        return place_hierarchy(hierarchy, lambda parts: shortage_now(cluster, shape, parts, duration_ms))
    matches = alternative.matches(cluster, alternative.needs.cpus)
    cluster.work_left -= 5
    roomy = hosts.with_room(matches.hosts, matches.least, now_ms, duration_ms)
    if not roomy or (shape.levels and shortage_now(cluster, shape, [matches.least], duration_ms)):
        return None
    if len(matches) > 1 or alternative.needs.rank is not None:
        return _place_among_many(cluster, shape, alternative, matches, roomy)
    match = matches[0]
    host = hosts.by_number[pick_host(cluster, roomy, match.consumed)]
    return Placement(alternative, now_ms, [(host, match.consumed)], match.weight)


def _place_among_many(
    cluster: Cluster, shape: Shape, alternative: Alternative, matches: Matches, roomy: int
) -> Placement | None:
    """Pick a host that has room for the least that any would be charged, and then check its own charge."""
    duration_ms, room = alternative.duration_ms, room_now(cluster, alternative.duration_ms)
    best = alternative.ranking(cluster)
    while roomy:
        host = cluster.hosts.by_number[pick_host(cluster, best(roomy), matches.least)]
        match = next(match for match in matches if match.hosts & host.bit)
        cluster.work_left -= 10 + len(matches) // 4
        allowed = not shortage_now(cluster, shape, [match.consumed], duration_ms)
        if allowed and room(host.bit, match.consumed):
            return Placement(alternative, cluster.now_ms, [(host, match.consumed)], match.weight)
        fitting = room(match.hosts & roomy, match.consumed) if allowed else 0
        roomy = without(roomy, match.hosts) | fitting
    return None


def room_now(cluster: Cluster, duration_ms: int) -> Room:
    return lambda hosts, amounts: cluster.hosts.with_room(hosts, amounts, cluster.now_ms, duration_ms)


def place_hierarchy(hierarchy: Hierarchy, obstacle: Obstacle) -> Placement | None:
    cluster, alternative = hierarchy.cluster, hierarchy.alternative

    def is_allowed(parts: Charges) -> bool:
        return not obstacle([match.consumed for _, match in parts])

    hierarchy.most_best = None
    parts = hierarchy.place()
    if parts and not is_allowed(parts):
        if any(group.is_elastic for group in alternative.groups):
            parts = _trimmed(hierarchy, parts, is_allowed)
        elif alternative.needs.exclusive or any(Share.ALL in group.counts for group in alternative.groups):
            parts = hierarchy.place(is_allowed)  # another whole host or switch may be smaller
        else:
            parts = None
    if not parts:
        return None
    on_hosts = [(cluster.hosts.by_number[number], match.consumed) for number, match in parts]
    return Placement(alternative, cluster.now_ms, on_hosts, sum(match.weight for _, match in parts))


def _trimmed(
    hierarchy: Hierarchy, too_much: Charges, is_allowed: Callable[[Charges], bool]
) -> Charges | None:
    """The most of BEST that the levels allow."""
    best, allowed, refused = None, 0, sum(match.consumed.get(CPUS, 1) for _, match in too_much)
    while refused - allowed > 1:
        hierarchy.most_best = (allowed + refused) // 2
        parts = hierarchy.place()
        if parts and not is_allowed(parts):
            refused = hierarchy.most_best
        else:
            best, allowed = parts or best, hierarchy.most_best
    return best


def shortage_now(cluster: Cluster, shape: Shape, parts: list[Resources], duration_ms: int) -> Shortage | None:
    if shape.levels:
        totals = cluster.limits.totals(shape.needs, parts)
        cluster.work_left -= 4 * len(shape.levels)
        for level in shape.levels:
            if resource := level.lacking(level.share_of(totals), cluster.now_ms, duration_ms):
                return Shortage(level, resource, totals[resource])
    return None


def shortage_ever(cluster: Cluster, shape: Shape, parts: list[Resources]) -> Shortage | None:
    if shape.levels:
        totals = cluster.limits.totals(shape.needs, parts)
        for level in shape.levels:
            for resource, amount in level.share_of(totals).items():
                if amount > level.diagrams[resource].capacity:
                    return Shortage(level, resource, amount)
    return None


def parts_when_empty(
    cluster: Cluster, alternative: Alternative, hosts: int, obstacle: Obstacle
) -> list[Resources] | None:
    """What a job would take of these hosts if nothing ran on them, if it would fit at all."""
    if alternative.groups:
        placement = place_hierarchy(Hierarchy(cluster, alternative, lambda among, _: among & hosts), obstacle)
        return [amounts for _, amounts in placement.parts] if placement else None
    for match in alternative.matches(cluster, alternative.needs.cpus):
        if match.hosts & hosts and not obstacle([match.consumed]):
            return [match.consumed]
    return None


def fits_when_empty(cluster: Cluster, shape: Shape, hosts: int) -> bool:
    def obstacle(parts: list[Resources]) -> Shortage | None:
        return shortage_ever(cluster, shape, parts)

    return any(parts_when_empty(cluster, alternative, hosts, obstacle) for alternative in shape.alternatives)


def can_run(cluster: Cluster, shape: Shape) -> bool:
    """Whether the hosts that are open could hold the job."""
    if shape.can_run_version != cluster.version:
        shape.can_run = fits_when_empty(cluster, shape, cluster.hosts.open)
        shape.can_run_version = cluster.version
    return shape.can_run


def level_in_the_way(cluster: Cluster, shape: Shape) -> Shortage | None:
    """The level that would keep the job from starting now, even if every host were empty."""
    shortages: list[Shortage] = []
    for alternative in shape.alternatives:

        def obstacle(parts: list[Resources], duration_ms: int = alternative.duration_ms) -> Shortage | None:
            if shortage := shortage_now(cluster, shape, parts, duration_ms):
                shortages.append(shortage)
            return shortage

        if parts_when_empty(cluster, alternative, cluster.hosts.open, obstacle):
            return None
    return shortages[0] if shortages else None
