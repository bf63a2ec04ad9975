"""`broker jobs` and `broker show`."""

import shlex
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

from broker_daemon.cli import common, describe, output
from broker_daemon.cli.degraded import warn_of_degraded
from broker_daemon.cli.options import option, with_option_groups
from broker_daemon.cli.selection import FilterOptions, Ids, Mine, OneId, Selection, Tasks
from broker_daemon.client.connection import Connection
from broker_daemon.client.following import FollowCalls
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ostext import readable
from broker_daemon.model.spelling import counted
from broker_daemon.protocol.jobs import AttemptView, JobDetail, JobStatus

_RECENT = timedelta(hours=1)
_COLUMNS = ("ID", "NAME", "USER", "STATE", "CPUS", "MEMORY", "TIME", "HOSTS", "NOTE")
_LONGEST_NAME = 40
_MOST_NAMED = 10


@with_option_groups
def jobs(
    where: FilterOptions,
    ids: Ids = None,
    mine: Mine = False,
    every: Annotated[bool, option("--all", "-a", help="Also those that ended over an hour ago.")] = False,
    tasks: Tasks = False,
    last: Annotated[int | None, option("--last", "-n", metavar="N", min=1, help="Only the newest N.")] = None,
    as_json: common.Json = False,
) -> None:
    """List the jobs that are unfinished, or that ended in the last hour."""
    where.refuse_with_mine(mine)
    selection, conditions = Selection(ids), where.as_keywords()
    since = None if every or last or selection.is_given else _RECENT

    async def fetch(connection: Connection) -> list[JobStatus]:
        if mine:
            conditions["owner"] = connection.user
        chosen = await selection.ids(connection, conditions["owner"])
        found = await FollowCalls(connection).jobs(
            chosen, since=since, tasks=tasks, newest_first=bool(last), limit=last, **conditions
        )
        if not as_json:
            await warn_of_degraded(connection, owner=connection.user)
        return found[::-1] if last else found

    found = common.run(fetch)
    is_filtered = any(conditions.values())
    missing = [] if is_filtered or last else selection.missing_from(found)
    if as_json and (found or not missing):
        output.print_json(found)
    elif found:
        now_ms = time.time_ns() // 10**6
        output.print_table(_COLUMNS, [_row(job, now_ms) for job in found], right=("CPUS", "MEMORY", "TIME"))
    elif not missing:
        kind = "job" if since is None else "unfinished or recent job"
        advice = "" if since is None else " --all lists older ones."
        output.note(f"No {kind}{' matches' if is_filtered else 's'}.{advice}")
    if missing:
        more = f" and {len(missing) - _MOST_NAMED:,} more" if len(missing) > _MOST_NAMED else ""
        raise BrokerError(f"There is no job {', '.join(missing[:_MOST_NAMED])}{more}.", Code.NOT_FOUND)


def _row(job: JobStatus, now_ms: int) -> tuple[object, ...]:
    return (
        job.id,
        job.name if len(job.name) <= _LONGEST_NAME else job.name[: _LONGEST_NAME - 3] + "...",
        job.owner,
        job.state,
        job.cpus,
        describe.size(job.memory_mb),
        describe.duration(describe.elapsed_s(job, now_ms)),
        describe.hosts_of(job),
        describe.ending_of(job),
    )


def show(job_id: OneId, as_json: common.Json = False) -> None:
    """Describe a job, or one task of an array."""

    async def fetch(connection: Connection) -> JobDetail:
        job = await FollowCalls(connection).show(job_id)
        if job.reservation and not as_json:
            await warn_of_degraded(connection, ids=(job.reservation,))
        return job

    job = common.run(fetch)
    if as_json:
        output.print_json(job)
    else:
        output.print_fields([*_state(job), *_request(job), *_launch(job), *_attempts(job)])


def _state(job: JobDetail) -> Iterator[tuple[str, object]]:
    yield "Id", job.id
    yield "Name", job.name
    yield "User", job.owner
    ending = describe.ending_of(job)
    yield "State", f"{job.state} ({ending})" if ending else job.state
    yield "Exit code", job.exit_code
    yield "Sites", ", then ".join(job.provenance) if len(job.provenance) > 1 else None
    yield "Origin", job.origin and f"job {job.origin_id} of {job.origin_user} at {job.origin}"
    yield "Hosts", ", ".join(job.hosts)
    yield "Submitted", output.format_time(job.submitted_ms)
    yield "Started", output.format_time(job.started_ms)
    yield "Ended", output.format_time(job.ended_ms)
    yield "Elapsed", describe.duration(describe.elapsed_s(job, time.time_ns() // 10**6))
    yield "CPU time", describe.duration(job.cpu_ms / 1000 or None)
    yield "Peak memory", describe.peak(job.peak_memory_kb)


def _request(job: JobDetail) -> Iterator[tuple[str, object]]:
    yield "CPUs", job.cpus
    yield "Memory", describe.size(job.memory_mb)
    yield "GPUs", job.gpus or None
    yield "Resources", " or ".join(job.resources)
    yield "Time limit", describe.duration(job.time_limit_s)
    yield "Queue", job.queue
    yield "Reservation", job.reservation
    yield "Priority", job.priority or None
    yield "Array", job.array
    yield "After", ", ".join(job.after)
    yield "Retries", job.retries or None
    yield "Require", job.require
    yield "Rank", job.rank
    for name, value in (job.attributes or {}).items():
        yield "Attribute", f"{name} = {value}"


def _launch(job: JobDetail) -> Iterator[tuple[str, object]]:
    if job.script is not None:
        yield "Script", counted(len(job.script.splitlines()), "line") + " (--json has the text)"
    yield "Command" if job.script is None else "Arguments", shlex.join(map(readable, job.command or ()))
    yield "Directory", job.directory
    yield "Output", job.stdout
    yield "Errors", job.stderr


def _attempts(job: JobDetail) -> Iterator[tuple[str, object]]:
    for attempt in job.attempts:
        yield f"Attempt {attempt.number}", _attempt(attempt)


def _attempt(attempt: AttemptView) -> str:
    places = ", ".join(f"{grant.host} ({describe.amounts(grant.resources)})" for grant in attempt.grants)
    ending = f"exit {attempt.exit_code}" if attempt.reason == "exit" else attempt.reason
    return "; ".join(
        filter(None, (f"{output.format_time(attempt.started_ms)} on {places}", ending, attempt.message))
    )
