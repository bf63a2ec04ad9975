"""Reads that may cover all of history. They run beside the daemon's loop."""

from typing import Any, NamedTuple

from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import ENDED, State
from broker_daemon.protocol.jobs import ListJobs, UsageQuery, UserUsage
from broker_daemon.protocol.reservations import ListReservations, ReservationPage
from broker_daemon.protocol.site import AuditEntry, ListAudit
from broker_daemon.store import reservations
from broker_daemon.store.readers import Readers
from broker_daemon.store.rows import encode
from broker_daemon.store.schema import NOT_ENDED

# Up to this many matches it is quicker to collect their ids from the index than to walk the table.
_FEW_JOBS = 150_000
_ENDED_IN_PERIOD = f"ended_ms >= :since AND ended_ms < min(:ended_before, {NOT_ENDED})"


class _Route(NamedTuple):
    """A way to some of the jobs. SQLite has no statistics by which to choose one, so we do."""

    by_index: str | None
    condition: str

    def select(self, conditions: list[str], order: str) -> str:
        table = f"jobs INDEXED BY {self.by_index}" if self.by_index else "jobs NOT INDEXED"
        where = " AND ".join([self.condition, *conditions])
        return f"SELECT id FROM (SELECT id FROM {table} WHERE {where} {order})"


def _glob(pattern: str, ignore_case: bool) -> str:
    """Each letter becomes a class of its cases, since SQLite's own folding knows only ASCII."""

    def spelt(character: str) -> str:
        cases = {character, character.lower(), character.upper()} if ignore_case else {character}
        single = "".join(sorted(case for case in cases if len(case) == 1))
        return f"[{single}]" if len(single) > 1 or character == "[" else character

    return "".join(map(spelt, pattern))


def _wants_only_unfinished(request: ListJobs) -> bool:
    return bool(request.states) and ENDED.isdisjoint(request.states)


def _conditions(request: ListJobs, from_id: int | None) -> list[str]:
    in_states = "state IN (SELECT value FROM json_each(:states))"
    conditions = {
        "id IN (SELECT value FROM json_each(:ids))": request.ids,
        "owner = :owner": request.owner,
        "name GLOB :name": request.name,
        "queue = :queue": request.queue,
        f"(is_array OR {in_states})" if request.tasks else in_states: request.states,
        # An array that succeeded has no failed task to show, and would only fill the page.
        f"state != '{State.SUCCEEDED}'": request.states == (State.FAILED,),
        "submitted_ms < :submitted_before": request.submitted_before_ms is not None,
        f"id {'<=' if request.newest_first else '>='} :from": from_id is not None,
    }
    return [condition for condition, applies in conditions.items() if applies]


class Searches:
    def __init__(self, readers: Readers) -> None:
        self._rows = readers.execute_fetchall

    async def jobs(self, request: ListJobs, from_id: int | None) -> list[tuple[bytes, bytes | None]]:
        """A page of job records, each with its task's unless it is an array. One more if more follow."""
        values = {
            "ids": encode([Selector.parse(text).job_id for text in request.ids]).decode(),
            "owner": request.owner,
            "name": request.name and _glob(request.name, request.ignore_case),
            "queue": request.queue,
            "states": encode(request.states).decode(),
            "since": request.ended_since_ms or 0,
            "ended_before": NOT_ENDED + 1 if request.ended_before_ms is None else request.ended_before_ms,
            "submitted_before": request.submitted_before_ms,
            "from": from_id,
            "limit": request.limit + 1,
        }
        order = f"ORDER BY id {'DESC' if request.newest_first else 'ASC'} LIMIT :limit"
        routes = await self._routes(request, values)
        ids = " UNION ALL ".join(route.select(_conditions(request, from_id), order) for route in routes)
        sql = f"""
            SELECT jobs.record, tasks.record FROM jobs
            LEFT JOIN tasks ON NOT is_array AND job_id = id AND position = 0
            WHERE id IN ({ids}) {order}
        """
        return await self._rows(sql, values)

    async def _routes(self, request: ListJobs, values: dict[str, Any]) -> list[_Route]:
        """The shortest ways that together lead past every job that may match."""
        in_period = "ended_ms >= :since AND ended_ms < :ended_before"
        if request.ids:
            return [_Route(None, in_period)]
        unfinished = _Route(
            "unfinished_by_owner" if request.owner else "jobs_by_end",
            f"ended_ms = {NOT_ENDED} AND {NOT_ENDED} < :ended_before",
        )
        if _wants_only_unfinished(request):
            return [unfinished]
        if (request.ended_since_ms or request.ended_before_ms) and await self._have_few_ended(values):
            ended = _Route("jobs_by_end", _ENDED_IN_PERIOD)
            only_ended = request.states and ENDED.issuperset(request.states) and not request.tasks
            return [ended] if only_ended else [unfinished, ended]
        return [_Route("jobs_by_owner" if request.owner else None, in_period)]

    async def _have_few_ended(self, period: dict[str, Any]) -> bool:
        one_too_many = f"SELECT 1 FROM jobs WHERE {_ENDED_IN_PERIOD} LIMIT 1 OFFSET {_FEW_JOBS}"
        return not await self._rows(one_too_many, period)

    async def tasks(self, job_id: int, first: int, last: int, request: ListJobs, limit: int) -> list[bytes]:
        """The records of an array's tasks from `first` to `last` that match the request."""
        states = encode(request.states or list(State)).decode()
        source = "tasks WHERE"
        if _wants_only_unfinished(request):  # a few may lie behind a million that have ended
            source = f"tasks INDEXED BY unfinished_tasks WHERE ended_ms = {NOT_ENDED} AND"
        rows = await self._rows(
            f"SELECT record FROM {source} job_id = ? AND position BETWEEN ? AND ? AND ended_ms >= ? "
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
