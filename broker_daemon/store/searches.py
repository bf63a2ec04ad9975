"""Reads that may cover all of history. They have a thread and a connection of their own."""

from typing import Any

import aiosqlite

from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import ENDED, State
from broker_daemon.protocol.jobs import ListJobs, UsageQuery, UserUsage
from broker_daemon.protocol.reservations import ListReservations, ReservationPage
from broker_daemon.protocol.site import AuditEntry, ListAudit
from broker_daemon.store import reservations
from broker_daemon.store.rows import encode
from broker_daemon.store.schema import NOT_ENDED

# Up to this many matches it is quicker to collect their ids from the index than to walk the table.
_FEW_JOBS = 150_000


def _glob(pattern: str, ignore_case: bool) -> str:
    """Each letter becomes a class of its cases, since SQLite's own folding knows only ASCII."""

    def spelt(character: str) -> str:
        cases = {character, character.lower(), character.upper()} if ignore_case else {character}
        single = "".join(sorted(case for case in cases if len(case) == 1))
        return f"[{single}]" if len(single) > 1 or character == "[" else character

    return "".join(map(spelt, pattern))


class Searches:
    def __init__(self, database: aiosqlite.Connection) -> None:
        self._database = database

    async def jobs(self, request: ListJobs, from_id: int | None) -> list[tuple[bytes, bytes | None]]:
        """A page of job records, each with its task's unless it is an array. One more if more follow."""
        values = {
            "ids": encode([Selector.parse(text).job_id for text in request.ids]).decode(),
            "owner": request.owner,
            "name": request.name and _glob(request.name, request.ignore_case),
            "queue": request.queue,
            "states": encode(request.states).decode(),
            "since": request.ended_since_ms,
            "before": request.submitted_before_ms,
            "from": from_id,
            "limit": request.limit + 1,
        }
        in_states = "jobs.state IN (SELECT value FROM json_each(:states))"
        has_no_failures = f"jobs.state = '{State.SUCCEEDED}'"
        conditions = {
            "id IN (SELECT value FROM json_each(:ids))": request.ids,
            # Where the end narrows the search, the plus keeps SQLite from the index by owner.
            f"{'+' if request.ended_since_ms or request.ids else ''}owner = :owner": request.owner,
            "name GLOB :name": request.name,
            "queue = :queue": request.queue,
            f"(is_array OR {in_states})" if request.tasks else in_states: request.states,
            f"NOT {has_no_failures}": request.states == (State.FAILED,),  # such arrays would fill the page
            "submitted_ms < :before": request.submitted_before_ms is not None,
            f"id {'<=' if request.newest_first else '>='} :from": from_id is not None,
            await self._ended_condition(request): True,
        }
        sql = f"""
            SELECT jobs.record, tasks.record FROM jobs
            LEFT JOIN tasks ON NOT is_array AND job_id = id AND position = 0
            WHERE {" AND ".join(condition for condition, applies in conditions.items() if applies)}
            ORDER BY id {"DESC" if request.newest_first else "ASC"} LIMIT :limit
        """
        return await self._rows(sql, values)

    async def tasks(self, job_id: int, first: int, last: int, request: ListJobs, limit: int) -> list[bytes]:
        """The records of an array's tasks from `first` to `last` that match the request."""
        states = encode(request.states or list(State)).decode()
        rows = await self._rows(
            "SELECT record FROM tasks WHERE job_id = ? AND position BETWEEN ? AND ? AND ended_ms >= ? "
            "AND state IN (SELECT value FROM json_each(?)) ORDER BY position LIMIT ?",
            (job_id, first, last, request.ended_since_ms or 0, states, limit),
        )
        return [record for (record,) in rows]

    async def usage(self, query: UsageQuery) -> list[UserUsage]:
        rows = await self._rows(
            "SELECT owner, count(*), sum(failed), total(cpus * seconds), total(cpu_s), "
            "total(memory_mb * seconds), total(peak_memory_mb * seconds), total(gpus * seconds) FROM charges "
            "WHERE ended_ms >= ?1 AND ended_ms < ?2 AND (?3 IS NULL OR owner = ?3) "
            "GROUP BY owner ORDER BY owner",
            (query.since_ms, NOT_ENDED if query.until_ms is None else query.until_ms, query.owner),
        )
        return [UserUsage(*row) for row in rows]

    async def audit(self, query: ListAudit) -> list[AuditEntry]:
        rows = await self._rows(
            "SELECT * FROM audit WHERE number < ? ORDER BY number DESC LIMIT ?",
            (NOT_ENDED if query.before is None else query.before, query.limit),
        )
        return [AuditEntry(*row) for row in rows]

    async def reservations(self, request: ListReservations, now_ms: int) -> ReservationPage:
        return reservations.page_of(await self._rows(*reservations.query(request)), request, now_ms)

    async def _ended_condition(self, request: ListJobs) -> str:
        if request.states and not ENDED.intersection(request.states):
            return f"jobs.ended_ms = {NOT_ENDED}"
        if not request.ended_since_ms:
            return "1"
        recent = "SELECT id FROM jobs INDEXED BY jobs_by_end WHERE ended_ms >= :since"
        counted = f"SELECT count(*) FROM ({recent} LIMIT {_FEW_JOBS})"
        if request.ids or (await self._rows(counted, {"since": request.ended_since_ms}))[0][0] == _FEW_JOBS:
            return "+jobs.ended_ms >= :since"
        return f"id IN ({recent})"

    async def _rows(self, sql: str, values: Any) -> list[Any]:
        return list(await self._database.execute_fetchall(sql, values))
