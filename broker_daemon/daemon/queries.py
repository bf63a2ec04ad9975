"""Questions about jobs, answered from the store, where unfinished jobs and history look alike."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from broker_daemon.core.site import Site
from broker_daemon.core.targets import check_tasks_exist
from broker_daemon.core.views import Viewer
from broker_daemon.daemon.listing import Listing
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Job, State, Task
from broker_daemon.model.principals import Caller
from broker_daemon.protocol.jobs import JobDetail, JobPage, JobStatus, ListJobs, OneJob, Usage, UsageQuery
from broker_daemon.protocol.site import Audit, ListAudit
from broker_daemon.store.database import Store


class Found(NamedTuple):
    job: Job
    task_index: int | None  # none for a whole array
    task: Task | None


class Queries:
    def __init__(self, store: Store, site: Callable[[], Site]) -> None:
        self._lookups = store.lookups
        self._searches = store.searches
        self._site = site

    def viewer(self, caller: Caller) -> Viewer:
        site = self._site()
        return Viewer(
            site.state.settings.name, caller, site.roster.is_out_of_contact, site.state.ledger.live_tasks
        )

    def job(self, selector: Selector) -> Job:
        job = self._lookups.job(selector.job_id)
        if job is None:
            raise BrokerError(f"There is no job {selector.job_id}.", Code.NOT_FOUND)
        check_tasks_exist(job, selector)
        return job

    def find(self, selector: Selector) -> Found:
        job = self.job(selector)
        if selector.tasks and selector.only_index is None:
            raise BrokerError(f"Name a whole job or a single task, not {selector}.")
        index = selector.only_index if job.spec.array else 0
        return Found(job, index, None if index is None else self._lookups.task(job.id, index))

    def status(self, viewer: Viewer, job: Job, chosen: Indices | None) -> JobStatus:
        """One row, also for a range of tasks: it then shows the worst of them."""
        if not chosen:
            return viewer.job(job, None if job.spec.array else self._lookups.task(job.id, 0))
        rows = [viewer.task(job, task) for task in self._lookups.worst_tasks(job.id, chosen)]
        rows += viewer.unrecorded(job, chosen)
        worst = min(rows, key=lambda row: (row.state is State.SUCCEEDED, row.state is State.CANCELLED))
        return msgspec.structs.replace(worst, id=str(Selector(job.id, chosen)))

    def show(self, caller: Caller, request: OneJob) -> JobDetail:
        selector, viewer = Selector.parse(request.id), self.viewer(caller)
        job, index, task = self.find(selector)
        launch = job.spec.launch
        status = self.status(viewer, job, selector.tasks)
        detail = viewer.detail(job, status, task, self._lookups.item(launch.items, index))
        sites = (status.origin, self._site().state.settings.name, status.site)
        detail.provenance = tuple(filter(None, sites))
        if launch.script and caller.may_steer(job.owner):
            detail.script = msgspec.json.decode(self._lookups.attachment(launch.script), type=str)
        return detail

    async def list_jobs(self, caller: Caller, request: ListJobs) -> JobPage:
        return await Listing(self._searches, self.viewer(caller), request).page()

    async def usage(self, caller: Caller, query: UsageQuery) -> Usage:
        return Usage(await self._searches.usage(query))

    async def audit(self, caller: Caller, query: ListAudit) -> Audit:
        return Audit(await self._searches.audit(query))
