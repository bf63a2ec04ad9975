"""`srun`: a step of the job that it is called in, or else of a new job."""

import asyncio
import math
import os
from collections import Counter
from contextlib import suppress

from broker_daemon.cli.slurm import common
from broker_daemon.cli.slurm.locks import StepLocks
from broker_daemon.cli.slurm.placement import Share, StepRequest, place_in_empty_job
from broker_daemon.cli.slurm.tasks import Launch, run_tasks
from broker_daemon.client.connection import Connection
from broker_daemon.client.descriptions import settle, source_of
from broker_daemon.client.host_calls import JobHost, enclosing_job, through_agent, through_daemon
from broker_daemon.client.jobs import JobCalls
from broker_daemon.client.steps import kept_alive, running_step
from broker_daemon.client.streams import FORWARDED, handling
from broker_daemon.formats.settings import Warnings, whole_number
from broker_daemon.formats.slurm import values
from broker_daemon.formats.slurm.job import describe
from broker_daemon.formats.slurm.options import COMMON, Options
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import State
from broker_daemon.model.needs import CPUS, GPUS
from broker_daemon.model.ostext import to_wire
from broker_daemon.protocol.calls import KeepAlive
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.jobs import JobDetail

_OPTIONS = """
    accel-bind= cpu-bind= cpu_bind= disable-status|X exact immediate|I? jobid= kill-on-bad-exit|K?
    help|h label|l mpi= overlap preserve-env|E pty quit-on-interrupt relative|r= unbuffered|u wait|W= whole
"""
_QUIET_WAIT_S = 1.0
_END_PATIENCE_S = 15.0


def main(words: list[str]) -> int:
    settings, command = common.read_command_line(
        "srun [OPTIONS] COMMAND", COMMON + _OPTIONS, words, mixed=False
    )
    options, warnings = Options(settings.values()), Warnings()
    if not command:
        raise BrokerError("No command given to execute.")
    if options.text("mpi") not in (None, "none"):
        raise options["mpi"].refusal("start MPI programs with mpirun, which finds the job's hosts by itself")
    if "test-only" in options:
        raise options["test-only"].refusal("use `sbatch --test-only`")
    if options.text("wait") not in (None, "0"):
        warnings.ignore(options["wait"], "every task may run to its end")
    options.vet(warnings)
    own_job = enclosing_job()
    if own_job and common.job_ids([options.text("jobid") or own_job]) == [own_job]:
        common.tell("srun: warning", warnings)
        return asyncio.run(_inside(options, command, own_job))
    if "jobid" in options:
        common.tell("srun: warning", warnings)
        return common.talk(lambda connection: _beside(connection, options, command))
    return common.talk(lambda connection: _in_new_job(connection, options, command, warnings))


async def _inside(options: Options, command: list[str], job_id: str) -> int:
    """Goes through the host's own agent, so it needs no credentials."""
    environment = os.environ
    hostfile = environment.get("BROKER_HOSTFILE")
    cores = Counter(_lines_of(hostfile) if hostfile else [environment["BROKER_HOST"]])
    gpus = len(list(filter(None, environment.get("CUDA_VISIBLE_DEVICES", "").split(","))))
    gpus = int(environment.get("SLURM_GPUS_ON_NODE") or gpus)
    shares = {host: Share(list(range(count)), list(range(gpus))) for host, count in cores.items()}
    request = StepRequest(options, environment, list(shares))
    tasks = place_in_empty_job(request, shares)
    locks = StepLocks(os.path.dirname(hostfile) if hostfile else environment.get("TMPDIR", "."), shares)
    launch = Launch(
        options,
        command,
        _exported(options),
        job_id,
        options.text("job-name") or environment.get("SLURM_JOB_NAME", ""),
        locks.next_step_id(),
        lambda host: JobHost(through_agent, job_id, host),
        is_inside=True,
    )
    # A step within a step would wait for the cores that its parent holds.
    if "overlap" not in options and "SLURM_STEP_ID" not in environment and "SLURM_OVERLAP" not in environment:
        waiting = [f"Job {job_id} step creation temporarily disabled, retrying"] * ("quiet" not in options)
        tasks = await locks.take(request, lambda: common.tell("srun", waiting))
    try:
        async with asyncio.timeout(options.parsed("time", values.time_limit_s)):
            return await run_tasks(launch, tasks)
    except TimeoutError:
        raise BrokerError(f"Step {job_id}.{launch.step_id} was cancelled due to its time limit.") from None


def _lines_of(path: str) -> list[str]:
    with open(path, encoding="utf-8") as file:
        return file.read().split()


def _exported(options: Options) -> dict[str, str]:
    passes_all, named = values.exported(options.text("export") or "ALL", os.environ)
    return {**os.environ, **named} if passes_all else named


async def _beside(connection: Connection, options: Options, command: list[str]) -> int:
    job = await JobCalls(connection).show(options["jobid"].value)
    if job.state is not State.RUNNING or not job.attempts:
        raise BrokerError(f"Job {job.id} is not running.", Code.CONFLICT)
    return await _run_in(connection, job, options, command, {"TERM": os.environ.get("TERM", "dumb")})


async def _run_in(
    connection: Connection, job: JobDetail, options: Options, command: list[str], environment: dict[str, str]
) -> int:
    shares = {
        host: Share(list(range(amounts.get(CPUS, 1))), list(range(amounts.get(GPUS, 0))))
        for host, amounts in ((grant.host, grant.resources) for grant in job.attempts[-1].grants)
    }
    tasks = place_in_empty_job(StepRequest(options, environment, list(shares)), shares)
    route = through_daemon(connection)
    launch = Launch(
        options, command, environment, job.id, job.name, 0, lambda host: JobHost(route, job.id, host), False
    )
    return await run_tasks(launch, tasks)


async def _in_new_job(
    connection: Connection, options: Options, command: list[str], warnings: Warnings
) -> int:
    source = source_of(command[0], "", command)
    base = {"command": source.arguments, "name": source.name, "interactive": True}
    on_wire = Options(each._replace(value=to_wire(each.value)) for each in options.values())
    described = describe(on_wire, source, base, warnings)
    common.tell("srun: warning", warnings)
    calls = JobCalls(connection)
    job_id = (await calls.offer(await settle(connection, described))).id
    first_host = JobHost(through_daemon(connection), job_id)
    # The job's variables reach its tasks by themselves, but this one is needed here, to count them.
    counted = {
        name: text for name, text in (described.offer.variables or {}).items() if name == "SLURM_NTASKS"
    }
    has_ended = False
    try:
        await _await_start(first_host, options)
        async with kept_alive(first_host):
            code = await _run_in(connection, await calls.show(job_id), options, command, counted)
        has_ended = True
        return await _end_job(calls, first_host, code)
    finally:
        if not has_ended:
            with suppress(BrokerError):
                await calls.cancel([job_id])


async def _await_start(host: JobHost, options: Options) -> None:
    patience_s = options.parsed("immediate", lambda text: whole_number(text or "1"))
    started = asyncio.ensure_future(host.ask(KeepAlive(), Empty, outage_s=math.inf, start_s=math.inf))
    tells = "quiet" not in options and patience_s is None
    with handling(dict.fromkeys(FORWARDED, started.cancel)):
        await asyncio.wait([started], timeout=patience_s or _QUIET_WAIT_S)
        if not started.done() and patience_s is None:
            common.tell("srun", [f"job {host.job_id} queued and waiting for resources"] * tells)
            await asyncio.wait([started])
            common.tell(
                "srun",
                [f"job {host.job_id} has been allocated resources"] * (tells and not started.cancelled()),
            )
    if started.cancelled():
        raise BrokerError(f"Job allocation {host.job_id} has been revoked")
    if started.cancel():
        raise BrokerError("Unable to allocate resources: Requested nodes are busy")
    started.result()


async def _end_job(calls: JobCalls, host: JobHost, code: int) -> int:
    """The job ends with the exit code of its last step, unless it was stopped first."""
    with suppress(BrokerError):
        async with running_step(host, ["/bin/sh", "-c", f"exit {code}"], ends_job=True) as last:
            await last.read()
    with suppress(TimeoutError):
        job = await calls.wait(host.job_id, timeout_s=_END_PATIENCE_S)
        if job.message:
            common.tell("srun: error", [f"Job {job.id} ended: {job.message}"])
            return code or 1
    return code
