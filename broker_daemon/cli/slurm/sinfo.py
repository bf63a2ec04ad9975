"""`sinfo`."""

from collections.abc import Callable
from typing import NamedTuple

from broker_daemon.cli.slurm import common, nodes
from broker_daemon.cli.slurm.columns import Field, Table
from broker_daemon.cli.slurm.common import listed
from broker_daemon.cli.slurm.nodes import STATES, Partition
from broker_daemon.formats.settings import Settings
from broker_daemon.formats.slurm.values import host_names
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.needs import GPUS, MEMORY
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.site import HostState, HostStatus

_OPTIONS = """
    all|a dead|d exact|e format|o= Format|O= list-reasons|R local long|l noconvert Node|N nodes|n= noheader|h
    partition|p= responding|r sort|S= states|t= summarize|s
"""
_FORMATS = {  # {0} is the width of partitions' names, and {1} of hosts'
    "": "%{0}P %.5a %.10l %.6D %.6t %N",
    "long": "%{0}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    "summarize": "%{0}P %.5a %.10l %.16F %N",
    "Node": "%{1}N %.6D %.{0}P %6t",
    "Node long": "%{1}N %.6D %.{0}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    "list-reasons": "%20E %9u %19H %N",
}
_ADDED_UP = "NDCFA"  # hosts share a row if they are alike in every other field shown


class Group(NamedTuple):
    partition: Partition
    hosts: list[HostStatus]


def _of_host(value: Callable[[HostStatus], object]) -> Callable[[Group], object]:
    return lambda group: value(group.hosts[0])


def _cores(group: Group) -> str:
    counts = [nodes.cores_of(host) for host in group.hosts]
    return "/".join(str(sum(column)) for column in zip(*counts, strict=True))


def _host_counts(group: Group) -> str:
    busy = sum(host.jobs > 0 for host in group.hosts)
    idle = sum(host.state is HostState.IDLE for host in group.hosts)
    return f"{busy}/{idle}/{len(group.hosts) - busy - idle}/{len(group.hosts)}"


def _time_limit(group: Group) -> str:
    limit_s = group.partition.time_limit_s
    return common.clock(limit_s, is_short=True) if limit_s else "infinite"


_FIELDS: list[Field[Group]] = [
    Field(
        "P", "partition", "PARTITION", lambda group: group.partition.name + "*" * group.partition.is_default
    ),
    Field("R", "partitionname", "PARTITION", lambda group: group.partition.name),
    Field("l", "time", "TIMELIMIT", _time_limit),
    Field("D", "nodes", "NODES", lambda group: len(group.hosts)),
    Field("N", "nodelist", "NODELIST", lambda group: common.folded([host.name for host in group.hosts])),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", _cores),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", _host_counts),
    Field("A", "nodeai", "NODES(A/I)", lambda group: _host_counts(group).rsplit("/", 2)[0]),
    Field("n", "nodehost", "HOSTNAMES", _of_host(lambda host: host.name)),
    Field("T", "statelong", "STATE", _of_host(lambda host: STATES[host.state][0])),
    Field("t", "statecompact", "STATE", _of_host(lambda host: STATES[host.state][1])),
    Field("c", "cpus", "CPUS", _of_host(lambda host: nodes.cores_of(host)[3])),
    Field("z", "socketcorethread", "S:C:T", _of_host(lambda host: f"{nodes.cores_of(host)[3]}:1:1")),
    Field("m", "memory", "MEMORY", _of_host(lambda host: host.total.get(MEMORY, 0))),
    Field("", "allocmem", "ALLOCMEM", _of_host(lambda host: host.used.get(MEMORY, 0))),
    Field("e", "freemem", "FREE_MEM", _of_host(lambda host: host.attributes.get("MemoryAvailable", "N/A"))),
    Field("O", "cpusload", "CPU_LOAD", _of_host(nodes.load_of)),
    Field("G", "gres", "GRES", _of_host(nodes.gres_of)),
    Field("", "gresused", "GRES_USED", _of_host(lambda host: f"gpu:{host.used.get(GPUS, 0)}")),
    Field("f", "features", "AVAIL_FEATURES", _of_host(nodes.features_of)),
    Field("b", "features_act", "ACTIVE_FEATURES", _of_host(nodes.features_of)),
    Field("E", "reason", "REASON", _of_host(lambda host: host.reason or "none")),
    # Settings of Slurm that the broker does not have, as they are by default.
    Field("a", "available", "AVAIL", lambda _: "up"),
    Field("s", "size", "JOB_SIZE", lambda _: "1-infinite"),
    Field("r", "root", "ROOT", lambda _: "no"),
    Field("h", "oversubscribe", "OVERSUBSCRIBE", lambda _: "NO"),
    Field("g", "groups", "GROUPS", lambda _: "all"),
    Field("d", "disk", "TMP_DISK", lambda _: 0),
    Field("w", "weight", "WEIGHT", lambda _: 1),
    Field("u", "user", "USER", lambda _: "Unknown"),
    Field("H", "timestamp", "TIMESTAMP", lambda _: "Unknown"),
]


def main(words: list[str]) -> int:
    settings, operands = common.read_command_line("sinfo [OPTIONS]", _OPTIONS, words)
    common.refuse_operands(operands)
    admits, names = _host_filter(settings), listed(settings, "partition")
    partitions = [each for each in common.talk(nodes.partitions_of) if not names or each.name in names]
    table = Table(_FIELDS, settings, _usual_format(settings, partitions))
    groups = _groups(partitions, table, admits, one_each="Node" in settings)
    if "sort" in settings or "Node" in settings:
        table.sort(groups, settings.text("sort") or "N")
    has_header = "noheader" not in settings
    common.write(
        [common.now_line()] * (has_header and "long" in settings)
        + table.lines(groups, with_header=has_header)
    )
    return 0


def _usual_format(settings: Settings, partitions: list[Partition]) -> str:
    chosen = [text for flags, text in _FORMATS.items() if settings.keys() >= set(flags.split())][-1]
    partition_width = max([9, *(len(each.name) + each.is_default for each in partitions)])
    host_width = max([8, *(len(host.name) for each in partitions for host in each.hosts)]) + 1
    return chosen.format(partition_width, host_width)


def _host_filter(settings: Settings) -> Callable[[HostStatus], bool]:
    names = {name for each in settings.every("nodes") for name in each.parsed(host_names)}
    states = {state for word in listed(settings, "states") for state in _states(word)} or set(HostState)
    if "list-reasons" in settings:
        states &= {HostState.DOWN, HostState.DRAINED, HostState.DRAINING}
    if "dead" in settings:
        states &= {HostState.DOWN}
    if "responding" in settings:
        states -= {HostState.DOWN}
    return lambda host: host.state in states and (not names or host.name in names)


def _states(word: str) -> list[HostState]:
    start = "" if word.lower() == "all" else word.lower()
    states = [
        state for state, spellings in STATES.items() if any(each.startswith(start) for each in spellings)
    ]
    if not states:
        raise BrokerError(f"{quoted(word)} is not a state. Use idle, mix, alloc, drain or down.")
    return states


def _groups(
    partitions: list[Partition], table: Table[Group], admits: Callable[[HostStatus], bool], *, one_each: bool
) -> list[Group]:
    telling = [column.field for column in table.columns if (column.field.letter or "?") not in _ADDED_UP]
    groups: dict[tuple[object, ...], tuple[Partition, dict[str, HostStatus]]] = {}
    for partition in partitions:
        for host in sorted(filter(admits, partition.hosts), key=lambda host: list(STATES).index(host.state)):
            key = tuple(field.value(Group(partition, [host])) for field in telling)
            key += (partition.name, host.name) if one_each else ()
            groups.setdefault(key, (partition, {}))[1][host.name] = host
    return [Group(partition, list(hosts.values())) for partition, hosts in groups.values()]
