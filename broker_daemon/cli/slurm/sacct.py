"""`sacct`. A job has one row: its steps have none of their own."""

import os
import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta

from broker_daemon.cli.output import plain
from broker_daemon.cli.slurm import common
from broker_daemon.cli.slurm.common import clock, listed, moment
from broker_daemon.cli.slurm.rows import Row
from broker_daemon.cli.slurm.selection import Selection, add_details
from broker_daemon.client.connection import Connection
from broker_daemon.client.times import to_ms
from broker_daemon.formats.settings import Settings
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import did_you_mean, quoted

_OPTIONS = """
    accounts|A= allocations|X allusers|a array brief|b delimiter= duplicates|D endtime|E= fields= format|o=
    helpformat|e jobs|j= long|l name= noconvert nodelist|N= noheader|n parsable|p parsable2|P partition|r=
    starttime|S= state|s= units= user|u=
"""
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = "JobID,JobName,Partition,MaxRSS,AllocCPUS,Elapsed,TotalCPU,State,ExitCode,ReqMem,AllocTRES"
# By width. Slurm too leaves empty what it does not keep.
_NOT_KEPT = {
    8: "NTasks MaxPages",
    10: "QOS AveCPU AvePages AveRSS AveVMSize MaxRSSNode MaxRSSTask MaxVMSize MinCPU SystemCPU UserCPU WCKey",
    12: "MaxDiskRead MaxDiskWrite",
    14: "AveDiskRead AveDiskWrite Comment ConsumedEnergy",
    19: "Constraints Eligible",
}
_MOST_LISTED_TASKS = 10_000
_UNITS_KB = {"K": 1, "M": 2**10, "G": 2**20, "T": 2**30}
_SIZES_KB: dict[str, Callable[[Row], int]] = {
    "ReqMem": lambda row: (row.job.memory_mb or 0) * 1024,
    "MaxRSS": lambda row: row.job.peak_memory_kb,
}
_UNITS_S = {"": 1, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}


def _id(row: Row) -> str:
    """Tools read lists and ranges here, but not steps."""
    return f"{row.number}_[{row.tasks_text(_MOST_LISTED_TASKS)}]" if row.is_folded else row.id


def _cpu_time(row: Row) -> str:
    seconds, milliseconds = divmod(row.job.cpu_ms, 1000)
    return f"{clock(seconds)[3:]}.{milliseconds:03}" if row.job.cpu_ms and seconds < 3600 else clock(seconds)


# Title, width (negative to the left) and value.
_FIELDS: dict[str, tuple[int, Callable[[Row], object]]] = {
    "JobID": (-12, _id),
    "JobIDRaw": (-12, lambda row: row.raw_id),
    "JobName": (10, lambda row: row.job.name),
    "User": (9, lambda row: row.job.owner),
    "Partition": (10, lambda row: row.partition),
    "Account": (10, lambda row: row.outline.account),
    "State": (10, lambda row: row.state),
    "ExitCode": (8, lambda row: row.exit_code),
    "DerivedExitCode": (15, lambda row: row.exit_code),
    "Reason": (22, lambda row: row.reason),
    "Submit": (19, lambda row: moment(row.job.submitted_ms)),
    "Start": (19, lambda row: moment(row.job.started_ms)),
    "End": (19, lambda row: moment(row.job.ended_ms)),
    "Elapsed": (10, lambda row: clock(row.elapsed_s)),
    "ElapsedRaw": (10, lambda row: row.elapsed_s),
    "Timelimit": (10, lambda row: clock(row.job.time_limit_s)),
    "TimelimitRaw": (10, lambda row: -(-row.job.time_limit_s // 60) if row.job.time_limit_s else "UNLIMITED"),
    "CPUTime": (10, lambda row: clock(row.elapsed_s * row.job.cpus)),
    "CPUTimeRAW": (10, lambda row: row.elapsed_s * row.job.cpus),
    "TotalCPU": (10, _cpu_time),
    "AllocCPUS": (10, lambda row: row.job.cpus),
    "NCPUS": (10, lambda row: row.job.cpus),
    "ReqCPUS": (8, lambda row: row.job.cpus),
    "NNodes": (8, lambda row: row.host_count),
    "AllocNodes": (10, lambda row: len(row.job.hosts)),
    "NodeList": (15, lambda row: row.hosts or "None assigned"),
    "ReqMem": (10, lambda row: row.job.memory_mb and common.size(row.job.memory_mb)),
    "MaxRSS": (10, lambda row: f"{row.job.peak_memory_kb}K" if row.job.peak_memory_kb else None),
    "AllocTRES": (10, lambda row: row.resources if row.job.hosts else None),
    "ReqTRES": (10, lambda row: row.resources),
    "WorkDir": (20, lambda row: row.directory),
    "Priority": (10, lambda row: row.outline.priority),
    "Cluster": (10, lambda _: "broker"),
    "ReqNodes": (8, lambda row: row.host_count),
    "Suspended": (10, lambda _: clock(0)),
    **{title: (width, lambda _: None) for width, titles in _NOT_KEPT.items() for title in titles.split()},
}


def main(words: list[str]) -> int:
    settings, operands = common.read_command_line("sacct [OPTIONS]", _OPTIONS, words)
    common.refuse_operands(operands)
    if "helpformat" in settings:
        common.write(sorted(_FIELDS))
        return 0
    columns = list(map(_column, listed(settings, "format", "fields") or _usual_format(settings).split(",")))
    titles, widths = [title for title, _ in columns], [width for _, width in columns]
    unit = settings.parsed("units", _unit)
    rows = common.talk(lambda connection: _rows(connection, settings, with_details="WorkDir" in titles))
    table: list[Sequence[str]] = [] if "noheader" in settings else [titles]
    is_parsable = "parsable" in settings or "parsable2" in settings
    if table and not is_parsable:
        table.append(["-" * abs(width) for width in widths])
    table += zip(*(_cells(title, rows, unit) for title in titles), strict=True)
    if is_parsable:
        mark = settings["delimiter"].value if "delimiter" in settings else "|"
        common.write(mark.join(cells) + mark * ("parsable2" not in settings) for cells in table)
    else:
        common.write("".join(map(_padded, cells, widths)) for cells in table)
    return 0


def _usual_format(settings: Settings) -> str:
    if "brief" in settings:
        return _BRIEF
    return _LONG if "long" in settings else os.environ.get("SACCT_FORMAT") or _DEFAULT


def _column(entry: str) -> tuple[str, int]:
    """As in Slurm, the start of a name will do."""
    name, _, width = entry.partition("%")
    titles = [title for title in _FIELDS if name and title.lower().startswith(name.lower())]
    if not titles or not re.fullmatch("(-?[0-9]{1,4})?", width):
        raise BrokerError(f"The field {quoted(entry)} is not supported.{did_you_mean(name, _FIELDS)}")
    return titles[0], int(width or 0) or _FIELDS[titles[0]][0]


def _unit(text: str) -> str:
    if text.upper() not in _UNITS_KB:
        raise BrokerError("Write K, M, G or T.")
    return text.upper()


def _cells(title: str, rows: list[Row], unit: str | None) -> list[str]:
    if unit and title in _SIZES_KB:
        sizes = (_SIZES_KB[title](row) / _UNITS_KB[unit] for row in rows)
        return [f"{size:.2f}".removesuffix(".00") + unit if size else "" for size in sizes]
    return ["" if value is None else plain(str(value)) for value in map(_FIELDS[title][1], rows)]


def _padded(text: str, width: int) -> str:
    text = text if len(text) <= abs(width) else text[: abs(width) - 1] + "+"
    return (text.rjust(width) if width > 0 else text.ljust(-width)) + " "


async def _rows(connection: Connection, settings: Settings, *, with_details: bool) -> list[Row]:
    selection = Selection.of(settings, common.job_ids(listed(settings, "jobs")), connection.user)
    if not (selection.owners or selection.ids or "allusers" in settings):
        selection.owners = [connection.user]
    selection.ended_since = settings.parsed("starttime", _moment) or (
        None if selection.ids else _moment("today")
    )
    selection.submitted_until = settings.parsed("endtime", _moment)
    rows = await selection.rows(connection)
    if with_details:
        await add_details(connection, rows)
    return [task for row in rows for task in row.unfolded()] if "array" in settings else rows


def _moment(text: str) -> datetime:
    """Slurm's own forms, and then the broker's."""
    today, text = date.today(), text.strip().lower()
    if found := re.fullmatch(r"now([+-][0-9]{1,6})(|second|minute|hour|day|week)s?", text):
        return datetime.now() + timedelta(seconds=int(found[1]) * _UNITS_S[found[2]])
    if text in ("midnight", "noon"):
        return datetime.combine(today, time(12 if text == "noon" else 0))
    if re.fullmatch(r"[0-9]{1,2}(:[0-9]{2}){1,2}", text):
        text = f"{today} {text}"
    elif found := re.fullmatch(r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?:-([0-9]+:[0-9:]+))?", text):
        text = f"{f'20{found[3]}' if found[3] else today.year}-{found[1]}-{found[2]} {found[4] or ''}"
    return datetime.fromtimestamp(to_ms(text) / 1000)
