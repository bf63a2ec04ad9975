"""Why a job can never run: its queue, a cap, or the hosts that the site has."""

from msgspec.structs import replace

from broker_daemon.model.bitsets import union, without
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Needs, Resources
from broker_daemon.model.spelling import counted, did_you_mean, quoted
from broker_daemon.model.units import format_duration
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.explaining.amounts import amount_of, amounts_of, number_of
from broker_daemon.planner.matcher import Analysis
from broker_daemon.planner.placement.fitting import (
    Shortage,
    can_run,
    fits_when_empty,
    parts_when_empty,
    shortage_ever,
)
from broker_daemon.planner.placement.shapes import Alternative, Shape, with_slots
from broker_daemon.planner.requests import Group


def check_limits(cluster: Cluster, shape: Shape, owner: str, groups: tuple[str, ...]) -> None:
    for pool in shape.pools:
        if pool.refusal:
            raise BrokerError(pool.refusal, Code.REFUSED)
        if not pool.admits(owner, groups):
            raise BrokerError(
                f"User {owner} may not use {pool.name}. Choose another, or ask an admin for access.",
                Code.FORBIDDEN,
            )
        for alternative in shape.alternatives:
            limit_s = alternative.needs.time_limit_s
            if pool.max_time_s is not None and (limit_s is None or limit_s > pool.max_time_s):
                asked = "has no time limit" if limit_s is None else f"asks for {format_duration(limit_s)}"
                raise BrokerError(
                    f"The job {asked}, but {pool.name} allows at most {format_duration(pool.max_time_s)}. "
                    "Give a shorter --time, or choose another --queue.",
                    Code.REFUSED,
                )
    shortages = [shortage_ever(cluster, shape, [_least(alternative)]) for alternative in shape.alternatives]
    if all(shortages) and shortages[0]:
        raise BrokerError(_too_much(shortages[0]), Code.REFUSED)


def never_fits(cluster: Cluster, shape: Shape) -> str | None:
    if shape.never_version != cluster.version:
        fits = can_run(cluster, shape) or fits_when_empty(cluster, shape, cluster.hosts.known)
        shape.never = None if fits else _reason(cluster, shape, shape.alternatives[0])
        shape.never_version = cluster.version
    return shape.never


def asked_of_host(needs: Needs) -> Resources:
    """What the job names, before any host's policy rounds it."""
    memory_mb = needs.memory_mb or (needs.memory_per_cpu_mb or 0) * needs.cpus
    asked = {CPUS: needs.cpus, MEMORY: memory_mb, GPUS: needs.gpus}
    asked.update((asset.lower(), amount) for asset, amount in needs.assets)
    return {resource: amount for resource, amount in asked.items() if amount}


def host_needs(alternative: Alternative, group: Group | None = None) -> Needs:
    """The least that the job, or one of its groups, asks of one host."""
    return replace(alternative.needs, cpus=alternative.cores_on_a_host(group))


def unknown_attributes(analysis: Analysis) -> str:
    unknown = {name: likely for clause in analysis.clauses for name, likely in clause.unknown}
    return "".join(
        f" No host has the attribute {quoted(name)}." + (f" Did you mean {likely!r}?" if likely else "")
        for name, likely in list(unknown.items())[:3]
    )


def _least(alternative: Alternative) -> Resources:
    return {**asked_of_host(alternative.needs), CPUS: alternative.fewest_cores}


def _too_much(shortage: Shortage) -> str:
    level, resource, amount = shortage
    most = number_of(resource, level.diagrams[resource].capacity)
    return f"The job needs {amount_of(resource, amount)}, but {level.name} allows {most}. Ask for less."


def _reason(cluster: Cluster, shape: Shape, alternative: Alternative) -> str:
    hosts = cluster.hosts.known
    if not hosts:
        return "The site has no hosts yet. Start `broker agent` on one."
    for pool in shape.pools:
        hosts &= cluster.hosts_of(pool)
        if not hosts:
            return pool.refusal or f"No host belongs to {pool.name}. Choose another."
    if parts := parts_when_empty(cluster, alternative, hosts, lambda _: None):
        shortage = shortage_ever(cluster, shape, parts)
        assert shortage  # nothing else can have been in the way
        return _too_much(shortage)
    for group in alternative.groups or (None,):
        if reason := _unfit_hosts(cluster, alternative, group, hosts):
            return reason
    return _unfit_hierarchy(cluster, shape.needs.resources[0], alternative)


def _unfit_hosts(cluster: Cluster, alternative: Alternative, group: Group | None, hosts: int) -> str | None:
    needs = host_needs(alternative, group)
    if group:
        hosts &= cluster.passing(group.condition)
        if not hosts:
            analysis = cluster.matcher.analyse(Needs(require=group.condition), "", cluster.now_ms)
            return f"No host passes the filter {quoted(str(group.condition))}.{unknown_attributes(analysis)}"
        for attribute, _ in group.levels:
            if not cluster.partition(attribute):
                analysis = cluster.matcher.analyse(Needs(require=f"TARGET.{attribute}"), "", cluster.now_ms)
                return f"The level {quoted(attribute)} does not exist.{unknown_attributes(analysis)}"
    if hosts & alternative.matches(cluster, needs.cpus).hosts:
        return None
    asked = with_slots(asked_of_host(needs), alternative.pools, is_exclusive=False)
    if reason := _too_large(cluster, asked, hosts):
        return reason
    analysis = cluster.matcher.analyse(needs, alternative.owner, cluster.now_ms)
    for clause in analysis.clauses:
        if not clause.hosts & hosts:
            hint = unknown_attributes(Analysis([clause], 0)) or " Change --require."
            return f"No host passes the requirement {quoted(clause.text)}.{hint}"
    for clause in analysis.clauses:
        hosts &= clause.hosts
    if not hosts:
        return (
            f"No host passes all the requirements together.{unknown_attributes(analysis)} Change --require."
        )
    if reason := _too_large(cluster, asked, hosts):
        return f"The requirements leave {counted(hosts.bit_count(), 'host')}. {reason}"
    if without(cluster.hosts.large_enough(hosts, asked), analysis.refusing):
        return (
            "The hosts' consumption policies round the request up to more than any of them has. Ask for less."
        )
    return (
        "Every host that is large enough turns the job away by its own Requirements. See `broker ads list`."
    )


def _too_large(cluster: Cluster, asked: Resources, hosts: int) -> str | None:
    totals = cluster.hosts.totals
    for resource, amount in asked.items():
        most = totals[resource].most(hosts) if resource in totals else 0
        if not most:
            hint = did_you_mean(resource, {*totals, *cluster.limits.counters.diagrams} - {resource})
            hint = hint if resource not in totals and resource != GPUS else ""
            return f"The job needs {amount_of(resource, amount)}, but no host that it may use has any.{hint}"
        if amount > most:
            spread = f", or spread it over hosts with --resources /core={amount}"
            can_spread = resource == CPUS and hosts.bit_count() > 1
            return (
                f"The job needs {amount_of(resource, amount)} on one host, but the largest has "
                f"{number_of(resource, most)}. Ask for less{spread if can_spread else ''}."
            )
    if not cluster.hosts.large_enough(hosts, asked):
        return f"No host has {amounts_of(asked)} together. Ask for less."
    return None


def _unfit_hierarchy(cluster: Cluster, request: str, alternative: Alternative) -> str:
    hosts = alternative.matches(cluster, alternative.cores_on_a_host()).hosts
    hosts &= union(cluster.passing(group.condition) for group in alternative.groups)
    cores = sum(
        dict(kind).get(CPUS, 0) * (alike & hosts).bit_count() for kind, alike in cluster.hosts.kinds.items()
    )
    attributes = dict.fromkeys(attribute for group in alternative.groups for attribute, _ in group.levels)
    values = ""
    for attribute in attributes:
        count = sum(1 for alike in cluster.partition(attribute) if alike & hosts)
        values += f", with {counted(count, 'value')} of {attribute}"
    return (
        f"Even when idle, the hosts cannot hold {quoted(request)}. The job may use "
        f"{counted(hosts.bit_count(), 'host')} and {counted(cores, 'core')}{values}. Ask for less."
    )
