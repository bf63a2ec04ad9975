"""From the core's changes to SQL."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from broker_daemon.core.records import Changes, Counters, HostRecord
from broker_daemon.core.views import held
from broker_daemon.model.jobs import Attempt, Job, Outcome, Task
from broker_daemon.model.needs import CPUS, GPUS, MEMORY
from broker_daemon.store import ads, overview, reservations
from broker_daemon.store.schema import NOT_ENDED

Statement = tuple[str, Sequence[Sequence[Any]]]  # SQL, and the rows to run it for

encode = msgspec.json.Encoder().encode
decode_job = msgspec.json.Decoder(Job).decode
decode_task = msgspec.json.Decoder(Task).decode
decode_host = msgspec.json.Decoder(HostRecord).decode
decode_counters = msgspec.json.Decoder(Counters).decode

SAVE_META = "INSERT OR REPLACE INTO meta VALUES (?, ?)"
_SAVE_JOB = """
    INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
    ON CONFLICT (id) DO UPDATE SET name = ?3, queue = ?4, state = ?7, ended_ms = ?8, record = ?9
"""


def statements(changes: Changes) -> list[Statement]:
    hosts = changes.hosts.items()
    every: list[Statement] = [
        (SAVE_META, [("counters", encode(changes.counters))] if changes.counters else []),
        (_SAVE_JOB, [_job_row(job) for job in changes.jobs]),
        ("INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?, ?)", [_task_row(task) for task in changes.tasks]),
        (
            "INSERT OR REPLACE INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [_charge_row(owner, attempt) for owner, attempt in (*changes.ended_attempts, *changes.borrowed)],
        ),
        (overview.SAVE_RUN, list(overview.run_rows(changes))),
        (
            "INSERT OR REPLACE INTO hosts VALUES (?, ?)",
            [(name, encode(host)) for name, host in hosts if host],
        ),
        ("DELETE FROM hosts WHERE name = ?", [(name,) for name, host in hosts if not host]),
        ("INSERT OR IGNORE INTO attachments VALUES (?, ?)", list(changes.attachments.items())),
        ("INSERT OR REPLACE INTO attachment_uses VALUES (?, ?)", _attachment_uses(changes.new_jobs)),
        (
            "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)",
            [key + receipt for key, receipt in changes.receipts.items()],
        ),
        (
            "INSERT OR REPLACE INTO grants VALUES (?, ?, ?, ?, ?, ?)",
            [key + each for key, each in changes.grants.items()],
        ),
        (reservations.SAVE, reservations.rows(changes.reservations.values())),
        ("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?)", changes.admin_actions),
        *(ads.statements(changes.ads) if changes.ads else ()),
    ]
    return [statement for statement in every if statement[1]]


def write(database: sqlite3.Connection, batch: Iterable[Statement]) -> int:
    """One transaction. Returns how many rows it changed."""
    before = database.total_changes
    with database:
        database.execute("BEGIN IMMEDIATE")
        for sql, rows in batch:
            database.executemany(sql, rows)
    return database.total_changes - before


def _job_row(job: Job) -> tuple[Any, ...]:
    spec = job.spec
    ended_ms = NOT_ENDED if job.ended_ms is None else job.ended_ms
    is_array = 1 if spec.array else 0
    return (
        job.id,
        job.owner,
        spec.name,
        spec.needs.queue,
        is_array,
        job.submitted_ms,
        str(job.state),
        ended_ms,
        encode(job),
    )


def _task_row(task: Task) -> tuple[Any, ...]:
    ended_ms = NOT_ENDED if task.ended_ms is None else task.ended_ms
    return task.job_id, task.index, str(task.state), ended_ms, encode(task)


def _charge_row(owner: str, attempt: Attempt) -> tuple[Any, ...]:
    outcome, ended_ms = attempt.outcome or Outcome(), attempt.ended_ms or attempt.started_ms
    return (
        *(ended_ms, attempt.id, owner, int(outcome.exit_code != 0), (ended_ms - attempt.started_ms) / 1000),
        *(held(attempt, CPUS), held(attempt, MEMORY), held(attempt, GPUS)),
        *(outcome.cpu_ms / 1000, outcome.peak_memory_kb / 1024),
    )


def _attachment_uses(jobs: Iterable[Job]) -> list[tuple[str, int]]:
    last_use: dict[str | None, int] = {}
    for job in jobs:
        launch = job.spec.launch
        last_use[launch.environment] = last_use[launch.script] = last_use[launch.items] = job.id
    return [(digest, job_id) for digest, job_id in last_use.items() if digest]
