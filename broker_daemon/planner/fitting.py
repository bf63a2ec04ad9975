"""Whether a job fits, and where: now, or on an empty cluster."""

from collections.abc import Callable
from typing import NamedTuple

from broker_daemon.model.needs import CPUS, Resources
from broker_daemon.planner.cluster import Cluster
from broker_daemon.planner.hierarchy import Hierarchy, Parts, Room
from broker_daemon.planner.limits import Level
from broker_daemon.planner.matcher import Match
from broker_daemon.planner.packing import pick_hosts
from broker_daemon.planner.requests import Share
from broker_daemon.planner.shapes import Alternative, Placement, Shape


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
        return place_hierarchy(
            cluster,
            alternative,
            lambda among, amounts: hosts.with_room(among, amounts, now_ms, duration_ms),
            lambda parts: shortage_now(cluster, shape, parts, duration_ms),
        )
    fitting: list[Match] = []
    for match in alternative.matches(cluster, alternative.needs.cpus):
        if fitting and match.rank != fitting[0].rank:
            break
        cluster.work_left -= 5
        among = hosts.with_room(match.hosts, match.consumed, now_ms, duration_ms)
        if among and not (shape.levels and shortage_now(cluster, shape, [match.consumed], duration_ms)):
            fitting.append(Match(among, match.consumed, match.weight, match.rank))
    if not fitting:
        return None
    match = fitting[0]
    if len(fitting) == 1 and match.hosts.bit_count() == 1:
        number = match.hosts.bit_length() - 1
    else:
        number = pick_hosts(cluster, fitting, 1)[0]
        match = next(match for match in fitting if match.hosts >> number & 1)
    return Placement(alternative, now_ms, [(hosts.by_number[number], match.consumed)], match.weight)


def place_hierarchy(
    cluster: Cluster, alternative: Alternative, room: Room, obstacle: Obstacle
) -> Placement | None:
    def is_allowed(parts: Parts) -> bool:
        return not obstacle([match.consumed for _, match in parts])

    hierarchy = Hierarchy(cluster, alternative, room)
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


def _trimmed(hierarchy: Hierarchy, too_much: Parts, is_allowed: Callable[[Parts], bool]) -> Parts | None:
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
        placement = place_hierarchy(cluster, alternative, lambda among, _: among & hosts, obstacle)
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


def least_on_a_host(cluster: Cluster, shape: Shape) -> tuple[tuple[str, int], ...]:
    """The job cannot start unless some host has all of this free."""
    alternative = shape.alternatives[0]
    if len(shape.alternatives) > 1 or len(alternative.groups) > 1:
        return ()
    matches = alternative.matches(cluster, alternative.cores_on_a_host())
    if len(matches) == 1:
        return tuple(matches[0].consumed.items())
    resources = matches[0].consumed if matches else ()
    amounts = [(name, min(match.consumed.get(name, 0) for match in matches)) for name in resources]
    return tuple((name, amount) for name, amount in amounts if amount)
