"""`squeue`."""

import asyncio
import math
import os
from datetime import datetime

from broker_daemon.cli import output
from broker_daemon.cli.slurm import common
from broker_daemon.cli.slurm.columns import Field, Table
from broker_daemon.cli.slurm.common import NULL, clock, listed, moment
from broker_daemon.cli.slurm.rows import Row
from broker_daemon.cli.slurm.selection import RECENT, Selection, add_details
from broker_daemon.cli.slurm.states import CODES, UNFINISHED_STATES
from broker_daemon.client.connection import Connection
from broker_daemon.client.why import WhyCalls
from broker_daemon.formats.settings import Settings
from broker_daemon.model.jobs import State

_OPTIONS = """
    account|A= all|a array|r format|o= Format|O= iterate|i= jobs|j? local long|l me name|n=
    noconvert noheader|h nodelist|w= only-job-state partition|p= sort|S= start states|t= user|u= users=
"""
_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG_FORMAT = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_FROM_DETAILS = "ZoE"
_MOST_ESTIMATES = 100


def _hosts_or_reason(row: Row) -> str:
    reason = row.reason
    return row.hosts if reason == "None" else f"({reason})"


def _time_left(row: Row) -> str:
    limit_s = row.job.time_limit_s
    return clock(limit_s and max(limit_s - row.elapsed_s, 0), is_short=True)


_FIELDS: list[Field[Row]] = [
    Field("i", "jobarrayid", "JOBID", lambda row: row.id),
    Field("A", "jobid", "JOBID", lambda row: row.raw_id),
    Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda row: row.number),
    Field("K", "arraytaskid", "ARRAY_TASK_ID", lambda row: row.tasks or "N/A"),
    Field("j", "name", "NAME", lambda row: row.job.name),
    Field("u", "username", "USER", lambda row: row.job.owner),
    Field("P", "partition", "PARTITION", lambda row: row.partition),
    Field("t", "statecompact", "ST", lambda row: CODES[row.state]),
    Field("T", "state", "STATE", lambda row: row.state),
    Field("r", "reason", "REASON", lambda row: row.reason),
    Field("R", "reasonlist", "NODELIST(REASON)", _hosts_or_reason),
    Field("N", "nodelist", "NODELIST", lambda row: row.hosts),
    Field("B", "batchhost", "EXEC_HOST", lambda row: "".join(row.job.hosts[:1]) or "n/a"),
    Field("D", "numnodes", "NODES", lambda row: row.host_count),
    Field("C", "numcpus", "CPUS", lambda row: row.job.cpus),
    Field("c", "mincpus", "MIN_CPUS", lambda row: row.job.cpus // row.host_count),
    Field("m", "minmemory", "MIN_MEMORY", lambda row: common.size(row.memory_per_host_mb)),
    Field(
        "b",
        "tres-per-node gres",
        "TRES_PER_NODE",
        lambda row: f"gres:gpu:{row.job.gpus // (len(row.job.hosts) or 1)}" if row.job.gpus else "N/A",
    ),
    Field("", "tres-alloc tres", "TRES_ALLOC", lambda row: row.resources),
    Field("", "exit_code", "EXIT_CODE", lambda row: (row.job.exit_code or 0) << 8 | (row.job.signal or 0)),
    Field("M", "timeused", "TIME", lambda row: clock(row.elapsed_s, is_short=True)),
    Field("l", "timelimit", "TIME_LIMIT", lambda row: clock(row.job.time_limit_s, is_short=True)),
    Field("L", "timeleft", "TIME_LEFT", _time_left),
    Field("V", "submittime", "SUBMIT_TIME", lambda row: moment(row.job.submitted_ms)),
    Field("S", "starttime", "START_TIME", lambda row: moment(row.job.started_ms or row.expected_ms, "N/A")),
    Field(
        "e", "endtime", "END_TIME", lambda row: moment(row.end_ms, "NONE" if row.job.started_ms else "N/A")
    ),
    Field("a", "account", "ACCOUNT", lambda row: row.outline.account or NULL),
    Field("Z", "workdir", "WORK_DIR", lambda row: row.directory or NULL),
    Field("o", "command", "COMMAND", lambda row: row.command or NULL),
    Field("E", "dependency", "DEPENDENCY", lambda row: row.dependency or NULL),
    Field("Q", "prioritylong", "PRIORITY", lambda row: row.outline.priority),
    Field("q", "qos", "QOS", lambda _: NULL),
    Field("k", "comment", "COMMENT", lambda _: NULL),
    Field("Y", "schednodes", "SCHEDNODES", lambda _: NULL),
]


def main(words: list[str]) -> int:
    settings, operands = common.read_command_line("squeue [OPTIONS]", _OPTIONS, words)
    if "jobs" not in settings:
        common.refuse_operands(operands)
    ids, table = (
        common.job_ids(listed(settings, "jobs") + operands),
        Table(_FIELDS, settings, _usual_format(settings)),
    )
    pause_s = settings.number("iterate")

    async def report(connection: Connection) -> int:
        while True:
            rows = await _rows(connection, settings, ids, table)
            if len(ids) == 1 and not rows and not await _is_recent(connection, ids):
                output.note("slurm_load_jobs error: Invalid job id specified")
                return 1
            if "sort" in settings:
                table.sort(rows, settings["sort"].value)
            has_header = "noheader" not in settings
            common.write([common.now_line()] * (has_header and ("long" in settings or "iterate" in settings)))
            common.write(table.lines(rows, with_header=has_header))
            if pause_s is None:
                return 0
            print(flush=True)
            await asyncio.sleep(pause_s)

    return common.talk(report)


def _usual_format(settings: Settings) -> str:
    if "start" in settings:
        return _START_FORMAT
    return _LONG_FORMAT if "long" in settings else os.environ.get("SQUEUE_FORMAT") or _FORMAT


async def _rows(connection: Connection, settings: Settings, ids: list[str], table: Table[Row]) -> list[Row]:
    selection = Selection.of(settings, ids, connection.user)
    selection.states = selection.states or ({"PENDING"} if "start" in settings else UNFINISHED_STATES)
    selection.ended_since = datetime.now() - RECENT
    rows = await selection.rows(connection)
    rows.sort(key=lambda row: (row.partition, CODES[row.state], _place_of_held(row)))
    if table.shows(_FROM_DETAILS):
        await add_details(connection, rows)
    if "start" in settings:
        for row in [row for row in rows if row.job.state is State.PENDING][:_MOST_ESTIMATES]:
            row.expected_ms = (await WhyCalls(connection).why(row.number)).estimated_start_ms
    return [task for row in rows for task in row.unfolded()] if "array" in settings else rows


def _place_of_held(row: Row) -> float:
    """After the others, and the newest first."""
    return -int(row.number) if row.job.state is State.HELD else -math.inf


async def _is_recent(connection: Connection, ids: list[str]) -> bool:
    return bool(await Selection(ids, ended_since=datetime.now() - RECENT).rows(connection))
