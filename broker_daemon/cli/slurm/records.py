"""What `scontrol show` prints: Slurm's lines, less those that mean nothing here."""

import grp
import os
import pwd
from datetime import datetime

from broker_daemon.cli.slurm import common, nodes
from broker_daemon.cli.slurm.common import NULL, clock, moment
from broker_daemon.cli.slurm.rows import Row
from broker_daemon.cli.slurm.selection import RECENT, Selection, details_of
from broker_daemon.client.connection import Connection
from broker_daemon.formats.slurm.values import NO_TASK, host_names
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import CPUS, MEMORY
from broker_daemon.model.templates import output_path
from broker_daemon.protocol.jobs import JobDetail
from broker_daemon.protocol.site import HostState, HostStatus

Record = list[str]

_NODE_STATES = {
    HostState.DRAINING: "MIXED+DRAIN",
    HostState.DRAINED: "IDLE+DRAIN",
    HostState.DOWN: "DOWN+NOT_RESPONDING",
}


async def of_jobs(connection: Connection, words: list[str]) -> list[Record]:
    ids = common.job_ids(words)
    rows = await Selection(ids, ended_since=None if ids else datetime.now() - RECENT).rows(connection)
    if not rows and ids:
        raise BrokerError("Invalid job id specified", Code.NOT_FOUND)
    details = await details_of(connection, [row.number if row.is_folded else row.id for row in rows])
    return list(map(_job, rows, details)) or [["No jobs in the system"]]


def _job(row: Row, detail: JobDetail) -> Record:
    job, row.detail = row.job, detail
    array = f" ArrayJobId={row.number} ArrayTaskId={row.tasks}" if row.tasks else ""
    restarts = max((each.number - 1 for each in detail.attempts), default=0)
    record = [
        f"JobId={row.raw_id}{array} JobName={job.name}",
        _identity(job.owner),
        f"Priority={detail.priority} Nice=0 Account={row.outline.account or NULL} QOS={NULL}",
        f"JobState={row.state} Reason={row.reason} Dependency={row.dependency or NULL}",
        f"Requeue=1 Restarts={restarts} ExitCode={row.exit_code}",
        f"RunTime={clock(row.elapsed_s)} TimeLimit={clock(job.time_limit_s)} TimeMin=N/A",
        f"SubmitTime={moment(job.submitted_ms)}",
        f"StartTime={moment(job.started_ms)} EndTime={moment(row.end_ms)} Deadline=N/A",
        f"Partition={row.partition}",
        f"NodeList={row.hosts}",
        *(f"BatchHost={host}" for host in job.hosts[:1]),
        f"NumNodes={row.host_count} NumCPUs={job.cpus}",
        f"TRES={row.resources}",
        f"MinMemoryNode={common.size(row.memory_per_host_mb)}",
    ]
    if detail.stdout is None:  # another user's
        return record

    def path(template: str) -> str:
        """A job that has started has its paths filled in already."""
        index = NO_TASK if row.is_folded else int(row.tasks) if row.tasks else None
        known = output_path(
            template, job_id=int(row.number), index=index, name=job.name, user=job.owner, host="%N"
        )
        return os.path.join(row.directory or "~", template if job.hosts else known)

    stdout, stderr = path(detail.stdout), path(detail.stderr or detail.stdout)
    return [
        *record,
        f"Command={row.command or NULL}",
        f"WorkDir={row.directory or '~'}",
        f"StdErr={stderr}",
        f"StdOut={stdout}",
    ]


def _identity(user: str) -> str:
    try:
        account = pwd.getpwnam(user)
        group = grp.getgrgid(account.pw_gid)
        return f"UserId={user}({account.pw_uid}) GroupId={group.gr_name}({group.gr_gid})"
    except KeyError:
        return f"UserId={user}"


async def of_nodes(connection: Connection, words: list[str]) -> list[Record]:
    hosts: dict[str, tuple[HostStatus, list[str]]] = {}
    for partition in await nodes.partitions_of(connection):
        for host in partition.hosts:
            hosts.setdefault(host.name, (host, []))[1].append(partition.name)
    names = host_names(",".join(words)) or sorted(hosts)
    for name in set(names) - hosts.keys():
        raise BrokerError(f"Node {name} not found", Code.NOT_FOUND)
    return [_node(*hosts[name]) for name in names]


def _node(host: HostStatus, partitions: list[str]) -> Record:
    used, _, _, total = nodes.cores_of(host)
    memory, used_memory = host.total.get(MEMORY, 0), host.used.get(MEMORY, 0)
    return [
        f"NodeName={host.name} Arch={str(host.attributes.get('Arch', NULL)).lower()}",
        f"CPUAlloc={used} CPUEfctv={total} CPUTot={total} CPULoad={nodes.load_of(host)}",
        f"AvailableFeatures={nodes.features_of(host)}",
        f"ActiveFeatures={nodes.features_of(host)}",
        f"Gres={nodes.gres_of(host)}",
        f"NodeAddr={host.name} NodeHostName={host.name}",
        f"RealMemory={memory} AllocMem={used_memory} FreeMem={host.attributes.get('MemoryAvailable', 'N/A')}",
        f"State={_NODE_STATES.get(host.state) or nodes.STATES[host.state][0].upper()}",
        f"Partitions={','.join(partitions)}",
        f"CfgTRES=cpu={total},mem={memory}M",
        f"AllocTRES={f'cpu={used},mem={used_memory}M' if used else ''}",
        *([f"Reason={host.reason}"] if host.reason else []),
    ]


async def of_partitions(connection: Connection, words: list[str]) -> list[Record]:
    partitions = {each.name: each for each in await nodes.partitions_of(connection)}
    for name in set(words) - partitions.keys():
        raise BrokerError(f"Partition {name} not found", Code.NOT_FOUND)
    return [_partition(partitions[name]) for name in words or partitions]


def _partition(partition: nodes.Partition) -> Record:
    hosts = partition.hosts
    return [
        f"PartitionName={partition.name}",
        f"Default={'YES' if partition.is_default else 'NO'}",
        f"MaxTime={clock(partition.time_limit_s)}",
        f"Nodes={common.folded([host.name for host in hosts]) or NULL}",
        f"State=UP TotalCPUs={sum(host.total.get(CPUS, 0) for host in hosts)} TotalNodes={len(hosts)}",
    ]
