"""The promises that span sites. A task is known everywhere by its job's name, which names its origin."""

from collections import defaultdict

from broker_daemon.core.events import Effects
from broker_daemon.core.views import held
from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import ENDED, Job, Loan, Reason, State, Task
from broker_daemon.model.needs import CPUS
from broker_daemon.protocol.jobs import CANCEL, OFFER, RELEASE, REQUEUE, Offer
from broker_daemon.protocol.peers import RECLAIM
from broker_daemon.simulation.faults.clients import Call
from broker_daemon.simulation.faults.delegation.sites import CHOOSY_SITE, DISPATCHER, LinkedSite
from broker_daemon.simulation.faults.hosts import Process
from broker_daemon.simulation.faults.invariants import Invariant, require
from broker_daemon.simulation.faults.sites import SimulatedSite


class TasksHaveOneOwner(Invariant):
    """Each site's instance watches the jobs that were submitted there, wherever they run."""

    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._offers: dict[str, Offer] = {}  # by name
        self._runs: dict[tuple[str, int], list[tuple[str, Process]]] = defaultdict(list)  # with their sites
        self._requeued: set[int] = set()
        self._cancelled: set[int] = set()
        self._in_doubt: dict[int, str] = {}  # the names of the jobs that were here at a restore
        self._excused: set[str] = set()  # someone was told that they may be running, and runs them again
        self._released: set[str] = set()  # after a restore here: they may run again, but not twice at once

    def requested(self, call: Call) -> None:
        if call.operation is OFFER:
            self._offers[call.request.name] = call.request
        job_ids = [Selector.parse(text).job_id for text in getattr(call.request, "ids", ())]
        if call.operation is REQUEUE:
            self._requeued.update(job_ids)
        elif call.operation is CANCEL:
            self._cancelled.update(job_ids)
        if call.operation in (RELEASE, REQUEUE):
            for name in filter(None, map(self._in_doubt.get, job_ids or self._in_doubt)):
                watcher = self._watcher_of(name)
                (self._released if watcher is self else watcher._excused).add(name)

    def restored(self) -> None:
        self._in_doubt = {job.id: job.spec.name for job in self.site.disk.jobs()}

    def spawning(self, process: Process) -> None:
        self._watcher_of(process.start.name)._check_start(self.site.name, process)

    def committed(self, effects: Effects) -> None:
        jobs = {job.id: job for job in effects.changes.jobs}
        if any(request.operation is RECLAIM and not error for request, _, error in effects.answers):
            self._excused.update(job.spec.name for job in jobs.values())
        for job in effects.changes.new_jobs:
            if job.origin:
                self._watcher_of(job.spec.name)._check_arrival(self.site.name, job)
        for task in effects.changes.tasks:
            if task.loan and task.state in ENDED:
                self._check_end(jobs[task.job_id], task, task.loan)

    def _watcher_of(self, name: str) -> "TasksHaveOneOwner":
        origin = next(site for site in self.site.world.sites if name.startswith(f"{site.name}-"))
        return next(each for each in origin.invariants if isinstance(each, TasksHaveOneOwner))

    def _check_arrival(self, site: str, job: Job) -> None:
        assert job.origin
        name = job.spec.name
        require(job.origin.site == self.site.name, f"{name} made a second hop")
        require(self._offers[name].sites or self.site.name == DISPATCHER, f"{name} left, and was not to")
        require(site != CHOOSY_SITE or job.origin.user == "alice", f"{site} took {name} of an unmapped user")

    def _check_start(self, site: str, process: Process) -> None:
        start = process.start
        runs = self._runs[start.name, start.index or 0]
        earlier = [other for where, other in runs if (where, other.start.job_id) != (site, start.job_id)]
        runs.append((site, process))
        if start.name in self._excused:
            return
        task = f"task {start.index} of {start.name}"
        require(not any(other.is_alive for other in earlier), f"{task} starts at {site}, and runs elsewhere")
        may_run_again = self._offers[start.name].retries or start.users_job_id in self._requeued
        if not may_run_again and start.name not in self._released and len(start.grants) == 1:
            require(all(other.failed_to_launch for other in earlier), f"{task} ran, and runs again at {site}")

    def _check_end(self, job: Job, task: Task, loan: Loan) -> None:
        name, reason = job.spec.name, task.outcome.reason if task.outcome else None
        claim = f"task {task.index} of {name} is {task.state} with {task.outcome}"
        if reason is Reason.HOST_LOST:
            peer = next(site for site in self.site.world.sites if site.name == loan.site)
            there = peer.disk.lookups.job(loan.job_id or 0)
            if not (there and there.outcome and there.outcome.reason is reason):
                require(
                    len(peer.disk.lookups.snapshot().counters.forgotten_attempts) > 1, f"{claim}, untruly"
                )
                self._excused.add(name)
            return
        runs = [run for where, run in self._runs[name, task.index] if where == loan.site]
        parts = [run for run in runs if run.start.job_id == loan.job_id]
        require(name in self._excused or not any(run.is_alive for run in parts), f"{claim}, and still runs")
        if task.state is State.SUCCEEDED:
            require(any(run.succeeded for run in parts), f"{claim}, which is not what happened")
        elif task.state is State.CANCELLED:
            has_cause = job.id in self._cancelled or job.id in self._in_doubt
            require(has_cause, f"{claim}, for no cause")
        elif reason is Reason.EXIT:
            require(any(run.outcome == task.outcome for run in parts), f"{claim}, which is not what happened")


class CountersAreTrue(Invariant):
    """That both ends agree on them is part of a site's unfinished business."""

    def finished(self) -> None:
        site = self.site
        assert isinstance(site, LinkedSite)
        jobs = site.disk.jobs()
        counted, local = site.disk.lookups.snapshot().counters.local_jobs, sum(not job.origin for job in jobs)
        require(counted == local, f"{site.name} counts {counted} local jobs, and has {local}")
        for peer in site.peers:
            foreign = [job for job in jobs if job.origin and job.origin.site == peer.name]
            tally, core_s = site.tally(peer), sum(map(self._core_s, foreign))
            require(
                tally.foreign == len(foreign) and abs(tally.lent_core_s - core_s) < 0.001,
                f"{site.name} counts {tally} for {peer.name}, and has {len(foreign)} jobs, {core_s} core-s",
            )

    def _core_s(self, job: Job) -> float:
        tasks = self.site.disk.lookups.tasks(job.id, None)
        attempts = [each for task in tasks for each in (*task.earlier, task.attempt) if each]
        return sum(held(each, CPUS) * ((each.ended_ms or 0) - each.started_ms) / 1000 for each in attempts)
