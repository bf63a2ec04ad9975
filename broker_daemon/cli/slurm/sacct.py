"""`sacct`. A job has one row: its steps have none of their own."""

import math
import os
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta

from broker_daemon.cli.output import plain
from broker_daemon.cli.slurm import common
from broker_daemon.cli.slurm.common import clock, listed, moment
from broker_daemon.cli.slurm.rows import Row, Selection
from broker_daemon.client.connection import Connection
from broker_daemon.client.descriptions import user_of
from broker_daemon.client.times import to_ms
from broker_daemon.formats.settings import Setting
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
_FROM_DETAILS = {"Account", "WorkDir", "Priority"}
# By width. Slurm too leaves empty what it does not keep.
_NOT_KEPT = {
    8: "NTasks MaxPages",
    10: "QOS AveCPU AvePages AveRSS AveVMSize MaxRSSNode MaxRSSTask MaxVMSize MinCPU SystemCPU UserCPU WCKey",
    12: "MaxDiskRead MaxDiskWrite",
    14: "AveDiskRead AveDiskWrite Comment ConsumedEnergy",
    19: "Constraints Eligible",
}
_MOST_LISTED_TASKS = 10_000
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
    "Account": (10, lambda row: row.account),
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
    "Priority": (10, lambda row: row.detail and row.detail.priority),
    "Cluster": (10, lambda _: "broker"),
    "ReqNodes": (8, lambda row: row.host_count),
    "Suspended": (10, lambda _: clock(0)),
    **{title: (width, lambda _: None) for width, titles in _NOT_KEPT.items() for title in titles.split()},
}


def main(words: list[str]) -> int:
    settings, operands = common.read_command_line("sacct [OPTIONS]", _OPTIONS, words)
    common.refuse_operands(operands)
    last = {setting.name: setting for setting in settings}
    if "helpformat" in last:
        common.write(sorted(_FIELDS))
        return 0
    usual = (
        _BRIEF if "brief" in last else _LONG if "long" in last else os.environ.get("SACCT_FORMAT") or _DEFAULT
    )
    columns = [_column(entry) for entry in listed(settings, "format", "fields") or usual.split(",")]
    needs_details = any(title in _FROM_DETAILS for title, _ in columns)
    rows = common.talk(lambda connection: _rows(connection, settings, needs_details))
    factor_kb = last["units"].parsed(_unit_kb) if "units" in last else None
    table = [[_cell(title, row, factor_kb) for title, _ in columns] for row in rows]
    header = [] if "noheader" in last else [[title for title, _ in columns]]
    if "parsable" in last or "parsable2" in last:
        mark = last["delimiter"].value if "delimiter" in last else "|"
        common.write(mark.join(cells) + mark * ("parsable2" not in last) for cells in header + table)
    else:
        rules = [["-" * abs(width) for _, width in columns]] if header else []
        widths = [width for _, width in columns]
        common.write("".join(map(_padded, cells, widths)) for cells in header + rules + table)
    return 0


def _column(entry: str) -> tuple[str, int]:
    """As in Slurm, the start of a name will do."""
    name, _, width = entry.partition("%")
    titles = [title for title in _FIELDS if name and title.lower().startswith(name.lower())]
    if not titles or not re.fullmatch("(-?[0-9]{1,4})?", width):
        raise BrokerError(f"The field {quoted(entry)} is not supported.{did_you_mean(name, _FIELDS)}")
    return titles[0], int(width or 0) or _FIELDS[titles[0]][0]


def _unit_kb(text: str) -> int:
    if text.upper() not in ("K", "M", "G", "T"):
        raise BrokerError("Write K, M, G or T.")
    return 1 << 10 * "KMGT".index(text.upper())


def _cell(title: str, row: Row, factor_kb: int | None) -> str:
    size_kb = {"ReqMem": (row.job.memory_mb or 0) * 1024, "MaxRSS": row.job.peak_memory_kb}.get(title)
    if factor_kb and size_kb:
        return f"{size_kb / factor_kb:.2f}".removesuffix(".00") + "KMGT"[factor_kb.bit_length() // 10]
    value = _FIELDS[title][1](row)
    return "" if value is None else plain(str(value))


def _padded(text: str, width: int) -> str:
    text = text if len(text) <= abs(width) else text[: abs(width) - 1] + "+"
    return (text.rjust(width) if width > 0 else text.ljust(-width)) + " "


async def _rows(connection: Connection, settings: list[Setting], needs_details: bool) -> list[Row]:
    last = {setting.name: setting for setting in settings}
    selection = Selection.of(settings, common.job_ids(listed(settings, "jobs")), user_of(connection))
    if not (selection.owners or selection.ids or "allusers" in last):
        selection.owners = [user_of(connection)]
    if "starttime" in last:
        selection.ended_since = last["starttime"].parsed(_moment)
    elif not selection.ids:
        selection.ended_since = _moment("today")
    until_ms = last["endtime"].parsed(_moment).timestamp() * 1000 if "endtime" in last else math.inf
    rows = await selection.rows(connection, with_details=needs_details)
    rows = [row for row in rows if row.job.submitted_ms <= until_ms]
    return [task for row in rows for task in row.unfolded()] if "array" in last else rows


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
