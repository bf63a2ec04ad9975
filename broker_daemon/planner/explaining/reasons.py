"""Puts into words what keeps a job that could run from fitting now."""

from broker_daemon.model.bitsets import members, union, without
from broker_daemon.model.needs import CPUS
from broker_daemon.model.spelling import counted, listed
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.limits import JOBS, Scope
from broker_daemon.planner.explaining.amounts import amount_of, amounts_of, free_amounts, number_of
from broker_daemon.planner.explaining.refusals import asked_of_host, host_needs
from broker_daemon.planner.matcher import Match
from broker_daemon.planner.placement.fitting import Shortage, place_hierarchy, room_now
from broker_daemon.planner.placement.hierarchy import Hierarchy
from broker_daemon.planner.placement.shapes import Alternative, Shape
from broker_daemon.planner.requests import Share

_NAMES_SHOWN = 4


def closed_hosts(cluster: Cluster, shape: Shape) -> str:
    closed = without(
        union(match.hosts for match in _matches(cluster, shape.alternatives[0])), cluster.hosts.open
    )
    return f"It needs hosts that are down or drained: {host_names(cluster, closed)}. See `broker hosts`."


def host_names(cluster: Cluster, hosts: int) -> str:
    return listed([cluster.hosts.by_number[number].name for number in members(hosts)], _NAMES_SHOWN)


def full_level(shortage: Shortage) -> str:
    level, resource, amount = shortage
    diagram = level.diagrams[resource]
    if resource == JOBS:
        return f"It waits for room under {level.name}, which allows {amount_of(JOBS, diagram.capacity)}."
    verb = "has" if level.scope is Scope.SHARED else "allows"
    return (
        f"It needs {amount_of(resource, amount)}, but {level.name} {verb} "
        f"{number_of(resource, diagram.capacity)}, with {number_of(resource, diagram.used)} in use."
    )


def busy_hosts(cluster: Cluster, shape: Shape) -> str | None:
    """None if the hosts have room."""
    reasons = [_busy_hosts(cluster, shape, alternative) for alternative in shape.alternatives]
    return reasons[0] if all(reasons) else None


def _busy_hosts(cluster: Cluster, shape: Shape, alternative: Alternative) -> str | None:
    room = room_now(cluster, alternative.duration_ms)
    matches = [match for match in _matches(cluster, alternative) if match.hosts & cluster.hosts.open]
    hosts = union(match.hosts for match in matches) & cluster.hosts.open
    with_room = union(room(match.hosts, match.consumed) for match in matches)
    usable = f"the {counted(hosts.bit_count(), 'host')} that it may use"
    if hosts.bit_count() == 1 and not alternative.groups:
        usable = f"host {host_names(cluster, hosts)}"
    if alternative.groups:
        if place_hierarchy(Hierarchy(cluster, alternative, room), lambda _: None):
            return None
        if with_room or not matches:
            request = f"What is free does not make up {shape.needs.resources[0]}."
            return f"{request} {_free_for(cluster, alternative, hosts, with_room, usable)}"
    elif with_room or not matches:
        return None if with_room else "No open host can hold it."
    if shape.needs.exclusive:
        return f"It needs a host to itself, and jobs are running on {usable}."
    return _lacking(cluster, matches, usable)


def _free_for(cluster: Cluster, alternative: Alternative, hosts: int, with_room: int, usable: str) -> str:
    """What a hierarchical request could have now."""
    group, needs = alternative.groups[0], alternative.needs
    if group.cores is Share.ALL or needs.exclusive:
        busy = (hosts & cluster.hosts.busy).bit_count()
        return f"It needs whole hosts, and jobs run on {busy:,} of {usable}."
    each = asked_of_host(host_needs(alternative))
    if group.hosts is None and list(each) == [CPUS]:
        cores = sum(cluster.hosts.by_number[number].free(CPUS) for number in members(with_room))
        return f"Between them, {usable} could give {amount_of(CPUS, cores)} now."
    return f"Of {usable}, {with_room.bit_count():,} could give {amounts_of(each)} now."


def _lacking(cluster: Cluster, matches: list[Match], usable: str) -> str:
    hosts = union(match.hosts for match in matches) & cluster.hosts.open
    consumed = matches[0].consumed
    lacking = {
        resource: min(match.consumed.get(resource, 0) for match in matches)
        for resource in consumed
        if not any(
            resource not in match.consumed
            or match.hosts & hosts & cluster.hosts.free(resource).at_least(match.consumed[resource])
            for match in matches
        )
    }
    if not lacking:
        return f"It needs {amounts_of(consumed)} on one host, and none of {usable} has all of that free."
    free = {resource: cluster.hosts.free(resource).most(hosts) for resource in lacking}
    if hosts.bit_count() == 1:
        return f"It needs {amounts_of(lacking)}, but {usable} has {free_amounts(free)} free."
    most = free_amounts(free, "at most ")
    return f"It needs {amounts_of(lacking)} on one host, but {usable} have {most} free."


def _matches(cluster: Cluster, alternative: Alternative) -> list[Match]:
    matches = alternative.matches(cluster, alternative.cores_on_a_host())
    hosts = union(cluster.passing(group.condition) for group in alternative.groups) or cluster.hosts.known
    return [match._replace(hosts=match.hosts & hosts) for match in matches]
