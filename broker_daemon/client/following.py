"""Looking at jobs, and waiting for them."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypedDict, Unpack

from msgspec.structs import replace

from broker_daemon.client.connection import Calls
from broker_daemon.client.options import JobId, JobIds, as_tuple
from broker_daemon.client.paging import pages
from broker_daemon.client.times import Moment, to_ms
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import ENDED, State
from broker_daemon.model.spelling import did_you_mean, quoted
from broker_daemon.protocol.jobs import (
    LIST_JOBS,
    MAX_IDS,
    MAX_PAGE,
    MAX_WAIT_S,
    SHOW_JOB,
    USAGE,
    WAIT,
    JobDetail,
    JobStatus,
    ListJobs,
    OneJob,
    Progress,
    UsageQuery,
    UserUsage,
    Wait,
)

_QUIET_POLL_S = 2.0  # an end is reported at once; this is how soon a restarted daemon is asked again
_PROGRESS_POLL_S = 0.25
_RETRY_PAUSE_S = 0.1


class Filter(TypedDict, total=False):
    owner: str | None
    name: str | None  # may hold * and ?
    states: str | Iterable[str] | None
    queue: str | None


def parse_states(states: str | Iterable[str] | None) -> tuple[State, ...]:
    words = [states] if isinstance(states, str) else states or ()
    return tuple(_state(word.strip().lower()) for listed in words for word in listed.split(","))


def _state(word: str) -> State:
    try:
        return State("cancelled" if word == "canceled" else word)
    except ValueError:
        names = [state.value for state in State]
        hint = did_you_mean(word, names) or f" The states are {', '.join(names)}."
        raise BrokerError(f"{quoted(word)} is not a state.{hint}") from None


def _query(since: Moment | None, tasks: bool, where: Filter) -> ListJobs:
    return ListJobs(
        **{**where, "states": parse_states(where.get("states"))},  # type: ignore[arg-type]
        ended_since_ms=None if since is None else to_ms(since),
        tasks=tasks,
    )


def id_batches(ids: JobIds) -> Iterator[tuple[JobId, ...]]:
    every = as_tuple(ids)
    return (every[start : start + MAX_IDS] for start in range(0, len(every), MAX_IDS))


def exit_code_of(job: JobStatus) -> int:
    """An ended job's result as a shell would give it. Only success is 0."""
    if job.state is State.SUCCEEDED:
        return 0
    return job.exit_code or (128 + job.signal if job.signal else 1)


async def _all_or_none(work: Iterable[Awaitable[None]]) -> None:
    """Like a task group, but the first error is raised as it is."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class FollowCalls(Calls):
    async def show(self, job_id: JobId) -> JobDetail:
        """All that is known of one job or task."""
        return await self.connection.call(SHOW_JOB, OneJob(job_id))

    async def jobs(
        self,
        ids: JobIds | None = None,
        *,
        since: Moment | None = None,
        tasks: bool = False,
        newest_first: bool = False,
        limit: int | None = None,
        **where: Unpack[Filter],
    ) -> list[JobStatus]:
        """The jobs that meet every condition, but for those that ended before `since`."""
        query = replace(_query(since, tasks, where), newest_first=newest_first)
        return await self._listed(query, ids, limit)

    async def _listed(self, query: ListJobs, ids: JobIds | None, limit: int | None) -> list[JobStatus]:
        jobs: list[JobStatus] = []
        wanted = sys.maxsize if limit is None else limit
        batches = [] if wanted <= 0 else [()] if ids is None else list(id_batches(ids))
        for batch in reversed(batches) if query.newest_first else batches:
            part = replace(query, ids=batch, limit=min(MAX_PAGE, wanted - len(jobs)))
            async for page in pages(self.connection, LIST_JOBS, part):
                jobs += page.jobs
                if len(jobs) >= wanted:
                    return jobs[:wanted]
                part.limit = min(MAX_PAGE, wanted - len(jobs))
        return jobs

    async def history(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        tasks: bool = False,
        **where: Unpack[Filter],
    ) -> list[JobStatus]:
        """The jobs that ended in a period."""
        until_ms = None if until is None else to_ms(until, is_end=True)
        where["states"] = where.get("states") or sorted(ENDED)
        query = replace(_query(since, tasks, where), submitted_before_ms=until_ms)
        query.ended_before_ms = None if tasks else until_ms  # a task may end long before its array
        return [
            job
            for job in await self._listed(query, None, None)
            if job.state in ENDED and (until_ms is None or (job.ended_ms or 0) < until_ms)
        ]

    async def usage(
        self, *, since: Moment | None = None, until: Moment | None = None, owner: str | None = None
    ) -> list[UserUsage]:
        """What each user held and used, over the tasks that ended in a period."""
        query = UsageQuery(
            since_ms=0 if since is None else to_ms(since),
            until_ms=None if until is None else to_ms(until, is_end=True),
            owner=owner,
        )
        return (await self.connection.call(USAGE, query)).users

    async def wait(self, job_id: JobId, *, timeout_s: float | None = None) -> JobStatus:
        """The end state of one job, through any outage. Raises `TimeoutError` after `timeout_s`."""
        if not isinstance(job_id, str | int):
            raise BrokerError("`wait` takes one job id. For several, use `wait_all`.")
        return (await self.wait_all(job_id, timeout_s=timeout_s))[0]

    async def wait_all(
        self,
        ids: JobIds,
        *,
        timeout_s: float | None = None,
        on_progress: Callable[[int, int], None] | None = None,
        on_outage: Callable[[BrokerError], None] | None = None,
    ) -> list[JobStatus]:
        """The end state of each job, in order. `on_progress` is given the tasks ended, and all tasks."""
        batches = list(id_batches(ids))
        # Each poll makes the daemon look at every id, so the more there are, the less often we ask.
        poll_s = min(max(_PROGRESS_POLL_S * len(batches), 0 if on_progress else _QUIET_POLL_S), MAX_WAIT_S)
        latest: dict[int, Progress] = {}

        async def follow(number: int) -> None:
            request = Wait(batches[number], poll_s)
            while number not in latest or not latest[number].done:
                latest[number] = await self._progress(request, on_outage)
                if on_progress and len(latest) == len(batches):
                    parts = latest.values()
                    on_progress(sum(part.tasks_ended for part in parts), sum(part.tasks for part in parts))

        async with asyncio.timeout(timeout_s):
            await (follow(0) if len(batches) == 1 else _all_or_none(map(follow, range(len(batches)))))
        return [job for number in range(len(batches)) for job in latest[number].jobs]

    async def _progress(self, request: Wait, on_outage: Callable[[BrokerError], None] | None) -> Progress:
        while True:
            try:
                return await self.connection.call(WAIT, request, held_s=request.patience_s)
            except BrokerError as error:
                if error.code not in (Code.UNREACHABLE, Code.BUSY):
                    raise
                if on_outage:
                    on_outage(error)
            await asyncio.sleep(_RETRY_PAUSE_S)
