"""One page of a listing of jobs."""

import asyncio

from broker_daemon.core.views import Viewer
from broker_daemon.model import indices
from broker_daemon.model.ids import Selector
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Job
from broker_daemon.protocol.jobs import JobOutline, JobPage, ListJobs
from broker_daemon.store.rows import decode_job, decode_task
from broker_daemon.store.searches import Searches

_ROWS_AT_ONCE = 1000  # a few milliseconds, after which the loop serves others
_PLAIN = JobOutline()


class Listing:
    def __init__(self, searches: Searches, viewer: Viewer, request: ListJobs) -> None:
        self._searches = searches
        self._viewer = viewer
        self._request = request
        self._start = Selector.parse(request.page) if request.page else None
        self._chosen = _chosen_tasks(request)
        self._page = JobPage([])

    async def page(self) -> JobPage:
        request, page = self._request, self._page
        records = await self._searches.jobs(request, self._start.job_id if self._start else None)
        for position, (job_record, task_record) in enumerate(records):
            job = decode_job(job_record)
            if position >= request.limit or len(page.jobs) >= request.limit:
                page.next_page = str(job.id)
                break
            if request.outlines and (outline := self._viewer.outline(job)) != _PLAIN:
                page.outlines[str(job.id)] = outline
            if not job.spec.array or not (request.tasks or job.id in self._chosen):
                page.jobs.append(self._viewer.job(job, decode_task(task_record) if task_record else None))
            elif first_left_out := await self._add_tasks(job):
                page.next_page = first_left_out
                break
            if (position + 1) % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return page

    async def _add_tasks(self, job: Job) -> str | None:
        """Returns the id of the first task for which there was no room."""
        request, rows, chosen = self._request, self._page.jobs, self._chosen.get(job.id)
        room, among = request.limit - len(rows), chosen or indices.EVERY_INDEX
        first, last = among[0][0], among[-1][1]
        if self._start and self._start.job_id == job.id:
            first = max(first, self._start.only_index or 0)
        records = await self._searches.tasks(job.id, first, last, request, room + 1)
        tasks = map(decode_task, records[:room])
        rows += [self._viewer.task(job, task) for task in tasks if indices.contains(among, task.index)]
        if len(records) > room:
            return job.id_of(decode_task(records[room]).index)
        unrecorded = self._viewer.unrecorded(job, chosen)
        rows += [row for row in unrecorded if not request.states or row.state in request.states]
        return None


def _chosen_tasks(request: ListJobs) -> dict[int, Indices]:
    """By array, the tasks that the ids name. An array that is also named whole is left out."""
    selectors = [Selector.parse(text) for text in request.ids]
    whole = {selector.job_id for selector in selectors if not selector.tasks}
    chosen: dict[int, Indices] = {}
    for job_id, tasks in selectors:
        if tasks and job_id not in whole:
            chosen[job_id] = indices.union(chosen.get(job_id, ()), tasks)
    return chosen
