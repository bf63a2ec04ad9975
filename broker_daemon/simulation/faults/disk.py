"""The daemon's real tables and queries, in memory. Nothing else outlives a crash."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

from broker_daemon.core.records import Changes
from broker_daemon.core.restoring import distrust
from broker_daemon.model import indices
from broker_daemon.model.jobs import Job, State
from broker_daemon.store import schema
from broker_daemon.store.lookups import Lookups
from broker_daemon.store.rows import statements, write


class Disk:
    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", isolation_level=None)
        self._database.deserialize(_empty_database())
        self.lookups = Lookups(self._database)

    def close(self) -> None:
        self._database.close()

    def save(self, changes: Changes) -> None:
        if batch := statements(changes):
            write(self._database, batch)

    def back_up(self) -> bytes:
        return self._database.serialize()

    def restore(self, backup: bytes, taken_ms: int, now_ms: int, *, old_is_readable: bool) -> None:
        later = self.lookups.snapshot().counters if old_is_readable else None
        self._database.deserialize(backup)
        self.save(distrust(self.lookups.snapshot(), taken_ms, later, now_ms))

    def jobs(self) -> list[Job]:
        ids = self._database.execute("SELECT id FROM jobs ORDER BY id").fetchall()
        return [job for (job_id,) in ids if (job := self.lookups.job(job_id))]

    def state_of(self, job: Job, index: int | None) -> State:
        """Of the whole job, or of one task."""
        if index is None:
            return job.state
        if task := self.lookups.task(job.id, index):
            return task.state
        return State.CANCELLED if indices.contains(job.skipped, index) else State.PENDING


@cache
def _empty_database() -> bytes:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        schema.prepare(database, Path())
        return database.serialize()
