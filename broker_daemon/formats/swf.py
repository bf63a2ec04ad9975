"""The Standard Workload Format of the Parallel Workloads Archive, plain or gzip."""

import gzip
import io
import math
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from broker_daemon.formats.workload import RecordedJob, Workload
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import CPUS
from broker_daemon.model.spelling import quoted

FIELDS = 18
MAX_LINES = 20_000_000
MAX_LINE_LENGTH = 65_536
MAX_SECONDS = 10**9  # of a run or a limit
MAX_VALUE = 10**12
NO_LIMIT = "with no requested time"

_GZIP_MAGIC = b"\x1f\x8b"
_MACHINE_SIZE = re.compile(r";[;\s]*(maxprocs|maxnodes)\s*[:=]\s*(.*)", re.IGNORECASE)
_COUNT = re.compile(r"([0-9]{1,9})(?:[\s;(].*)?")


class _Record(NamedTuple):
    """The fields that a replay uses. The format writes -1 for what is not known."""

    submitted_s: float
    number: float
    run_s: float
    allocated_cpus: float
    requested_cpus: float
    limit_s: float
    user: float
    group: float


_POSITIONS = (1, 0, 3, 4, 7, 8, 11, 12)  # of those fields in a line


def read_swf(path: Path, cpus: int | None = None, default_limit_s: int | None = None) -> Workload:
    """The trace as one host of `cpus` cores, or of as many as its header says."""
    header: dict[str, str] = {}
    records: list[_Record] = []
    for number, line in _lines(path):
        if not line.startswith((";", "#")):
            records.append(_record(line, f"{path}, line {number}"))
        elif found := _MACHINE_SIZE.match(line):
            header.setdefault(found[1].lower(), found[2])
    if not records:
        raise BrokerError(f"{path} holds no jobs. A trace has one line of {FIELDS} numbers for each job.")
    cpus = cpus or _machine_size(header, path)
    name = re.sub(r"(\.(swf|txt|gz))+$", "", path.name, flags=re.IGNORECASE) or path.name
    workload = Workload(name, {"machine": {CPUS: cpus}}, [], Counter())
    for record in sorted(records):
        if record.limit_s <= 0 and default_limit_s:
            record = record._replace(limit_s=default_limit_s)
        if cause := _why_unusable(record, cpus):
            workload.left_out[cause] += 1
        else:
            workload.jobs.append(_job(record))
    if not workload.jobs:
        remedy = " Give those a limit with --default-time." if NO_LIMIT in workload.left_out else ""
        raise BrokerError(f"No job of {path} can be replayed: it has {workload.omissions}.{remedy}")
    return workload


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        with path.open("rb") as file:
            # A browser may unpack a download and keep its name, so the name says nothing.
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            # Only comments hold other than ASCII, and old logs have them in any encoding.
            text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
                if len(line) > MAX_LINE_LENGTH or number > MAX_LINES:
                    raise BrokerError(
                        f"{path}, line {number}: a trace may have {MAX_LINES:,} lines "
                        f"of {MAX_LINE_LENGTH:,} characters at most.",
                        Code.TOO_LARGE,
                    )
                if stripped := line.strip():
                    yield number, stripped
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BrokerError(f"{path} is damaged or cut short ({error}). Fetch it again.") from None
    except OSError as error:
        raise BrokerError(f"Cannot read {path}: {error.strerror}.") from None


def _record(line: str, where: str) -> _Record:
    fields = line.split()
    if "\0" in line:
        raise BrokerError(f"{where} is not UTF-8 text. Save the trace as UTF-8, plain or in gzip.")
    if len(fields) < FIELDS:
        raise BrokerError(
            f"{where}: a job is {FIELDS} numbers separated by spaces, but {quoted(line)} has {len(fields)}. "
            "Write -1 for what is not known, and start a comment with a semicolon."
        )
    return _Record(*[_number(fields[position], position, where) for position in _POSITIONS])


def _number(text: str, position: int, where: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= MAX_VALUE:
        raise BrokerError(
            f"{where}: field {position + 1} is {quoted(text)}. Write a number such as 3600 or 12.5, "
            f"of at most {MAX_VALUE:.0e}, or -1 if it is not known."
        )
    return value


def _machine_size(header: dict[str, str], path: Path) -> int:
    # A machine with one processor to a node need only give MaxNodes.
    for key in ("maxprocs", "maxnodes"):
        text = header.get(key, "")
        if (found := _COUNT.fullmatch(text)) and int(found[1]):
            return int(found[1])
        if text not in ("", "0", "-1"):
            raise BrokerError(f"{path} gives the machine's size as {quoted(text)}. Give it with --cpus.")
    raise BrokerError(
        f"{path} does not say how large its machine is. Add a line such as '; MaxProcs: 128', or give --cpus."
    )


def _why_unusable(record: _Record, cpus: int) -> str | None:
    size = max(record.allocated_cpus, record.requested_cpus)
    if record.submitted_s < 0:
        return "with no submit time"
    if record.run_s <= 0:
        return "with no run time"
    if record.limit_s <= 0:
        return NO_LIMIT
    if size <= 0:
        return "with no size"
    if size > cpus:
        return "larger than the machine"
    return None


def _job(record: _Record) -> RecordedJob:
    limit_s = min(math.ceil(record.limit_s), MAX_SECONDS)
    return RecordedJob(
        id=str(int(record.number)),
        submitted_ms=round(record.submitted_s * 1000),
        run_ms=max(1, round(min(record.run_s, limit_s) * 1000)),
        time_limit_s=limit_s,
        cpus=math.ceil(record.requested_cpus if record.requested_cpus > 0 else record.allocated_cpus),
        user=sys.intern(str(int(record.user))) if record.user >= 0 else "unknown",
        group=sys.intern(str(int(record.group))) if record.group >= 0 else None,
    )
