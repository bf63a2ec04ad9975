"""The recent past, for charts: samples of the whole site, and what ran on each host."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from broker_daemon.core.records import Changes
from broker_daemon.model.ids import task_id
from broker_daemon.model.jobs import ENDED, Attempt, State, Task
from broker_daemon.model.needs import CPUS
from broker_daemon.protocol.overview import KEPT_S, Bar, Point
from broker_daemon.store.readers import Readers

MAX_BARS = 4000
_COARSER = 8  # a chart with too many bars is tried again with steps this many times as long
MAX_RUNS_READ = 300_000  # on each side of a window's end, so that no chart holds up others' searches for long

_MEANS = "cpus cpus_used memory_mb memory_mb_used gpus gpus_used running pending held"
SCHEMA = """
    CREATE TABLE samples (
        at_ms INTEGER PRIMARY KEY, cpus, cpus_used, memory_mb, memory_mb_used, gpus, gpus_used,
        running, pending, held, started, waited_s, longest_wait_s, succeeded, failed
    );
    CREATE TABLE runs (
        ended_ms INTEGER, attempt INTEGER, host TEXT, started_ms INTEGER NOT NULL, job_id INTEGER NOT NULL,
        position INTEGER NOT NULL, cpus INTEGER NOT NULL, state TEXT NOT NULL,
        PRIMARY KEY (ended_ms, attempt, host)
    ) WITHOUT ROWID;
"""
SAVE_SAMPLE = f"INSERT OR REPLACE INTO samples VALUES ({', '.join('?' for _ in Point.__struct_fields__)})"
SAVE_RUN = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)"

_TREND = f"""
    SELECT at_ms / :step * :step AS step_start, {", ".join(f"avg({column})" for column in _MEANS.split())},
        sum(started), sum(waited_s), max(longest_wait_s), sum(succeeded), sum(failed)
    FROM samples WHERE at_ms >= :since / :step * :step GROUP BY step_start ORDER BY step_start
"""
_EARLIEST_END_READ = (
    "SELECT ended_ms FROM runs WHERE ended_ms BETWEEN ? AND ? ORDER BY ended_ms DESC LIMIT 1 OFFSET ?"
)
_LATEST_END_READ = "SELECT ended_ms FROM runs WHERE ended_ms > ? ORDER BY ended_ms LIMIT 1 OFFSET ?"
# Runs shorter than a step share a bar if they end in the same step; longer ones only if of one job.
_BARS = """
    SELECT bars.*, is_array, name, owner, json_extract(CAST(record AS TEXT), '$.spec.needs.reservation')
    FROM (
        SELECT host, state, min(started_ms), max(ended_ms) AS end_ms,
            total(cpus * max(ended_ms - started_ms, 1)), count(*),
            CASE WHEN min(job_id) = max(job_id) THEN job_id END AS only_job, position
        FROM runs
        WHERE ended_ms BETWEEN :earliest AND :latest AND started_ms < :until
            AND host IN (SELECT value FROM json_each(:hosts))
        GROUP BY host, state, ended_ms / :step,
            CASE WHEN ended_ms - started_ms >= :step THEN job_id END,
            CASE WHEN ended_ms - started_ms >= :step THEN started_ms / :step END
        ORDER BY end_ms DESC LIMIT :limit
    ) AS bars LEFT JOIN jobs ON id = only_job
"""


def run_rows(changes: Changes) -> Iterator[tuple[Any, ...]]:
    """A row for each host of each attempt that ended."""
    ended = {attempt.id for _, attempt in changes.ended_attempts}
    for task in changes.tasks if ended else ():
        for attempt in (task.attempt, *task.earlier[-1:]):  # a retry may have started in the same turn
            if attempt and attempt.id in ended:
                yield from _runs_of(task, attempt)


def _runs_of(task: Task, attempt: Attempt) -> Iterator[tuple[Any, ...]]:
    started_ms, state = attempt.started_ms, _end_state(task, attempt).value
    ended_ms = attempt.ended_ms or started_ms
    for grant in attempt.grants:
        cpus = grant.resources.get(CPUS, 0)
        yield ended_ms, attempt.id, grant.host, started_ms, task.job_id, task.index, cpus, state


def _end_state(task: Task, attempt: Attempt) -> State:
    if attempt is task.attempt and task.state in ENDED:
        return task.state
    return State.CANCELLED if attempt.stopping else State.FAILED


def pruning(
    now_ms: int, keep_history_ms: int | None, at_once: int
) -> list[tuple[str, Sequence[Sequence[Any]]]]:
    kept_ms = min(1000 * KEPT_S, keep_history_ms or 1000 * KEPT_S)
    values = [(now_ms - kept_ms, at_once)]
    return [
        (f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {time} < ? LIMIT ?)", values)
        for table, key, time in (
            ("samples", "at_ms", "at_ms"),
            ("runs", "ended_ms, attempt, host", "ended_ms"),
        )
    ]


class RecentPast:
    def __init__(self, readers: Readers) -> None:
        self._rows = readers.execute_fetchall

    async def points(self, since_ms: int, step_ms: int) -> list[Point]:
        rows = await self._rows(_TREND, {"since": since_ms, "step": step_ms})
        return [Point(*row) for row in rows]

    async def oldest_sample_ms(self) -> int | None:
        return await self._value("SELECT min(at_ms) FROM samples")

    async def bars(
        self, hosts: Collection[str], from_ms: int, until_ms: int, step_ms: int
    ) -> tuple[list[Bar], bool]:
        """What ended on these hosts and overlaps the window, and whether some of it is left out."""
        earliest = await self._value(_EARLIEST_END_READ, from_ms, until_ms, MAX_RUNS_READ)
        latest = await self._value(_LATEST_END_READ, until_ms, MAX_RUNS_READ)
        values = {
            "earliest": from_ms if earliest is None else earliest,
            "latest": 2**62 if latest is None else latest,
            "until": until_ms,
            "hosts": msgspec.json.encode(list(hosts)).decode(),
            "step": step_ms,
            "limit": MAX_BARS + 1,
        }
        rows = await self._rows(_BARS, values)
        if len(rows) > MAX_BARS:
            rows = await self._rows(_BARS, values | {"step": _COARSER * step_ms})
        is_partial = len(rows) > MAX_BARS or earliest is not None or latest is not None
        return [_bar(row) for row in rows[:MAX_BARS]], is_partial

    async def _value(self, sql: str, *values: int) -> int | None:
        return next((row[0] for row in await self._rows(sql, values)), None)


def _bar(row: Sequence[Any]) -> Bar:
    host, state, start_ms, end_ms, cpu_ms, tasks, job_id, index, is_array, *whose = row
    cpus = round(cpu_ms / max(end_ms - start_ms, 1), 2)
    shown_id = job_id and task_id(job_id, index if is_array and tasks == 1 else None)
    return Bar(host, State(state), start_ms, end_ms, cpus, tasks, shown_id, *whose)
