"""Making workloads ready for a replay: from a site's history, and several to share one clock."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from msgspec import structs

from broker_daemon.formats.workload import RecordedJob, Workload
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol.jobs import JobStatus
from broker_daemon.protocol.site import HostStatus


def from_history(name: str, hosts: Iterable[HostStatus], ended: Iterable[JobStatus]) -> Workload:
    """The jobs ask for what they held, on the hosts that the site has now."""
    workload = Workload(name, {host.name: host.total for host in hosts}, [])
    for job in ended:
        if job.started_ms is None or job.ended_ms is None or not job.hosts:
            workload.left_out["that never started"] += 1
        else:
            workload.jobs.append(_recorded(job, job.ended_ms - job.started_ms))
    if not workload.jobs:
        raise BrokerError(f"Site {name} has no finished jobs to replay. Give a trace.", Code.NOT_FOUND)
    workload.jobs.sort(key=lambda job: job.submitted_ms)
    return workload


def _recorded(job: JobStatus, run_ms: int) -> RecordedJob:
    if job.time_limit_s:
        run_ms = min(run_ms, 1000 * job.time_limit_s)
    return RecordedJob(
        job.id,
        job.submitted_ms,
        max(1, run_ms),
        job.time_limit_s,
        job.cpus,
        job.owner,
        memory_mb=job.memory_mb or None,
        gpus=job.gpus,
        hosts=len(job.hosts),
    )


def aligned(workloads: Sequence[Workload]) -> list[Workload]:
    """Each from time 0, up to the last submission of the shortest, and under a name of its own."""
    if len(workloads) == 1:
        return list(workloads)
    span_ms = min(each.jobs[-1].submitted_ms - each.jobs[0].submitted_ms for each in workloads)
    result: dict[str, Workload] = {}
    for workload in workloads:
        name, copies = workload.name, 1
        while name in result:
            copies += 1
            name = f"{workload.name}-{copies}"
        result[name] = replace(_first(workload, span_ms), name=name)
    return list(result.values())


def _first(workload: Workload, span_ms: int) -> Workload:
    began_ms = workload.jobs[0].submitted_ms
    jobs = [
        structs.replace(job, submitted_ms=job.submitted_ms - began_ms)
        for job in workload.jobs
        if job.submitted_ms - began_ms <= span_ms
    ]
    late = Counter({"after the period that all traces cover": len(workload.jobs) - len(jobs)})
    return replace(workload, jobs=jobs, left_out=workload.left_out + late)
