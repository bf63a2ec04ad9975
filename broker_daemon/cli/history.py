"""`broker history` and `broker usage`: what was asked for, against what was used."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

import typer
from msgspec.structs import astuple

from broker_daemon.cli import common, describe, output
from broker_daemon.cli.options import OptionGroup, option, parsed, with_option_groups
from broker_daemon.cli.selection import FilterOptions, Mine, Tasks
from broker_daemon.client.connection import Connection
from broker_daemon.client.following import FollowCalls
from broker_daemon.client.times import to_ms
from broker_daemon.protocol.jobs import JobStatus, UserUsage

_JOB_COLUMNS = ("ID", "NAME", "USER", "STATE", "ENDED", "TIME", "LIMIT", "CPUS", "CPU USE", "MEMORY", "PEAK")
_JOB_FIELDS = (
    *("id", "name", "owner", "state", "reason", "exit_code", "queue", "hosts"),
    *("submitted", "started", "ended"),
    *("elapsed_s", "time_limit_s", "cpus", "cpu_s_used", "memory_mb", "peak_memory_mb", "gpus"),
)
_USER_COLUMNS = (
    *("USER", "TASKS", "FAILED", "CPU HOURS", "USED", "CPU USE"),
    *("GIB HOURS", "AT PEAK", "MEMORY USE", "GPU HOURS"),
)


class ReportOptions(OptionGroup):
    since: Annotated[
        str | None,
        option(metavar="WHEN", help="Such as 2026-03-01, 2026-03, yesterday, or 7d for a week ago."),
    ] = None
    until: Annotated[str | None, option(metavar="WHEN", help="Likewise. A day or month counts whole.")] = None
    as_json: common.Json = False
    csv: Annotated[bool, option("--csv", help="Print CSV.")] = False

    def check(self) -> None:
        since_ms = parsed("--since", to_ms, self.since)
        until_ms = parsed("--until", lambda text: to_ms(text, is_end=True), self.until)
        if since_ms is not None and until_ms is not None and until_ms < since_ms:
            raise typer.BadParameter("--until is earlier than --since.")
        if self.as_json and self.csv:
            raise typer.BadParameter("Give --json or --csv, not both.")


@with_option_groups
def history(
    where: FilterOptions,
    report: ReportOptions,
    mine: Mine = False,
    tasks: Tasks = False,
) -> None:
    """List the jobs that ended in a period, which is the last 30 days unless you give one."""
    report.check()
    where.refuse_with_mine(mine)
    conditions = where.as_keywords()
    since = report.since or (None if report.until else "30d")

    async def fetch(connection: Connection) -> list[JobStatus]:
        if mine:
            conditions["owner"] = connection.user
        return await FollowCalls(connection).history(
            since=since, until=report.until, tasks=tasks, **conditions
        )

    ended = common.run(fetch)
    if report.as_json:
        output.print_json(ended)
    elif report.csv:
        output.print_csv(_JOB_FIELDS, map(_job_record, ended))
    elif ended:
        output.print_table((*_JOB_COLUMNS, "NOTE"), map(_job_row, ended), right=_JOB_COLUMNS[5:])
    else:
        output.note("No job ended in that period.")


def _job_row(job: JobStatus) -> Sequence[object]:
    elapsed_s = describe.elapsed_s(job, 0)
    # An array's tasks overlap in time, so its own start and end do not say how long cores were held.
    held_s = None if job.tasks or not elapsed_s else elapsed_s * job.cpus
    return (
        *(job.id, job.name, job.owner, job.state, output.format_time(job.ended_ms)),
        *(describe.duration(elapsed_s), describe.duration(job.time_limit_s)),
        *(job.cpus, describe.percent(job.cpu_ms / 1000, held_s)),
        *(describe.size(job.memory_mb), describe.peak(job.peak_memory_kb)),
        describe.ending_of(job),
    )


def _job_record(job: JobStatus) -> Sequence[object]:
    return (
        *(job.id, job.name, job.owner, job.state, job.reason, job.exit_code, job.queue, " ".join(job.hosts)),
        *map(_with_zone, (job.submitted_ms, job.started_ms, job.ended_ms)),
        *(describe.elapsed_s(job, 0), job.time_limit_s, job.cpus, job.cpu_ms / 1000),
        *(job.memory_mb, round(job.peak_memory_kb / 1024, 1), job.gpus),
    )


def _with_zone(at_ms: int | None) -> str | None:
    return None if at_ms is None else datetime.fromtimestamp(at_ms // 1000).astimezone().isoformat()


@with_option_groups
def usage(
    report: ReportOptions,
    user: Annotated[str | None, option("--user", "-u", metavar="NAME", help="Only this user.")] = None,
) -> None:
    """Sum up what each user held and used, over the tasks that ended in a period, or ever."""
    report.check()
    users = common.run(
        lambda connection: FollowCalls(connection).usage(since=report.since, until=report.until, owner=user)
    )
    if report.as_json:
        output.print_json(users)
    elif report.csv:
        output.print_csv(UserUsage.__struct_fields__, map(_user_record, users))
    elif users:
        output.print_table(_USER_COLUMNS, map(_user_row, users), right=_USER_COLUMNS[1:])
    else:
        output.note("No job ended in that period.")


def _user_record(user: UserUsage) -> Sequence[object]:
    return [round(field, 3) if isinstance(field, float) else field for field in astuple(user)]


def _user_row(user: UserUsage) -> Sequence[object]:
    return (
        *(user.owner, user.tasks, user.failed),
        *(_hours(user.cpu_s_held), _hours(user.cpu_s_used)),
        describe.percent(user.cpu_s_used, user.cpu_s_held),
        *(_hours(user.memory_mb_s_held / 1024), _hours(user.memory_mb_s_peak / 1024)),
        describe.percent(user.memory_mb_s_peak, user.memory_mb_s_held),
        _hours(user.gpu_s_held),
    )


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.2f}"
