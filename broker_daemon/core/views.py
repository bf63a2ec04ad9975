"""Jobs as users see them. Others see a job's shape and state, never its command or what it said."""

from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from broker_daemon.model import indices
from broker_daemon.model.ids import Selector
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import ENDED, Attempt, Item, Job, Outcome, Reason, State, Task
from broker_daemon.model.needs import CPUS, GPUS, MEMORY
from broker_daemon.model.principals import Caller
from broker_daemon.model.templates import away_from, output_path
from broker_daemon.planner.requests import parse_request
from broker_daemon.protocol.jobs import AttemptView, JobDetail, JobOutline, JobStatus

_NO_OUTCOME = Outcome()
_LONGEST_ACCOUNT = 256


class Viewer:
    def __init__(
        self,
        site: str,
        caller: Caller,
        is_out_of_contact: Callable[[str], bool],
        live_tasks: Callable[[int], Mapping[int, Task]],
    ) -> None:
        self._site = site
        self._caller = caller
        self._is_out_of_contact = is_out_of_contact
        self._live_tasks = live_tasks

    def job(self, job: Job, only_task: Task | None) -> JobStatus:
        """A whole job. `only_task` is the record, if any, of a job that is not an array."""
        if only_task:
            return self.task(job, only_task)
        status = self._status(job, str(job.id), job.state, job.outcome)
        status.started_ms, status.ended_ms = job.started_ms, job.ended_ms
        if job.spec.array:
            status.tasks = self._count_tasks(job)
            status.cpu_ms, status.peak_memory_kb = job.cpu_ms, job.peak_memory_kb
        return status

    def task(self, job: Job, task: Task) -> JobStatus:
        status = self._status(job, job.id_of(task.index), task.state, task.outcome)
        status.ended_ms, attempt = task.ended_ms, task.attempt
        if loan := task.loan:
            status.site, status.started_ms, status.hosts = loan.site, loan.started_ms, loan.hosts
            if loan.held:
                status.cpus, status.memory_mb, status.gpus = (
                    loan.held[name] for name in (CPUS, MEMORY, GPUS)
                )
        elif attempt and task.state not in (State.PENDING, State.HELD):
            status.hosts = tuple([grant.host for grant in attempt.grants])
            status.started_ms, status.time_limit_s = attempt.started_ms, attempt.time_limit_s
            status.cpus, status.memory_mb, status.gpus = (
                held(attempt, name) for name in (CPUS, MEMORY, GPUS)
            )
            status.out_of_contact = any(map(self._is_out_of_contact, attempt.hosts_left))
        elif task.memory_mb:
            status.memory_mb = task.memory_mb
        return status

    def unrecorded(self, job: Job, chosen: Indices | None) -> list[JobStatus]:
        """A row for those of the chosen tasks that wait, and one for those cancelled before they started."""
        rows = []
        waiting, skipped = (
            indices.common(each, chosen) if chosen else each for each in (job.unstarted, job.skipped)
        )
        if skipped:
            outcome = job.outcome if job.outcome and job.outcome.reason in (None, Reason.DEPENDENCY) else None
            rows.append(self._status(job, str(Selector(job.id, skipped)), State.CANCELLED, outcome))
            rows[0].ended_ms = job.ended_ms
        if waiting:
            state = State.HELD if job.held else State.PENDING
            rows.append(self._status(job, str(Selector(job.id, waiting)), state, None))
        return rows

    def detail(self, job: Job, status: JobStatus, task: Task | None, item: Item | None) -> JobDetail:
        spec, is_own = job.spec, self._caller.may_steer(job.owner)
        attempts = [*task.earlier, task.attempt] if task and task.attempt else []
        cap = f"%{spec.max_running}" if spec.max_running else ""
        detail = JobDetail(
            **msgspec.structs.asdict(status),
            array=indices.format_indices(spec.array) + cap if spec.array else None,
            priority=spec.priority,
            after=tuple(map(str, spec.after)),
            retries=spec.retries,
            resources=spec.needs.resources,
            reservation=spec.needs.reservation,
            attempts=tuple(_attempt_view(attempt, is_own) for attempt in attempts),
        )
        if job.origin:
            detail.origin_id, detail.origin_user = job.origin.job_id, job.origin.user
        if is_own:
            detail.command = spec.launch.command + (item.arguments if item else ())
            detail.directory = spec.launch.directory
            away = _away_from(self._site, job) if task and task.loan else job
            detail.stdout, detail.stderr = output_paths(away, task, item)
            detail.require, detail.rank = spec.needs.require, spec.needs.rank
            detail.attributes = dict(spec.needs.attributes)
        return detail

    def outline(self, job: Job) -> JobOutline:
        spec = job.spec
        account = dict(spec.needs.attributes).get("Account") if self._caller.may_steer(job.owner) else None
        hosts = min(map(_fewest_hosts, spec.needs.resources), default=1)
        return JobOutline(
            spec.priority, spec.max_running, hosts, account and account.strip('"')[:_LONGEST_ACCOUNT]
        )

    def _status(self, job: Job, name: str, state: State, outcome: Outcome | None) -> JobStatus:
        needs, ending = job.spec.needs, outcome if outcome and state in ENDED else _NO_OUTCOME
        message = ending.message or _waits_for(job, state)
        memory_mb = needs.memory_per_cpu_mb * needs.cpus if needs.memory_per_cpu_mb else needs.memory_mb
        return JobStatus(
            name,
            job.spec.name,
            job.owner,
            state,
            ending.reason,
            ending.exit_code,
            ending.signal,
            message if message and self._caller.may_steer(job.owner) else None,
            (),
            needs.queue,
            needs.cpus,
            memory_mb,
            needs.gpus,
            needs.time_limit_s,
            job.submitted_ms,
            None,
            None,
            ending.cpu_ms,
            ending.peak_memory_kb,
            origin=job.origin.site if job.origin else None,
        )

    def _count_tasks(self, job: Job) -> dict[State, int]:
        counts = {
            State.DELEGATED: job.delegated,
            State.RUNNING: job.running,
            State.SUCCEEDED: job.succeeded,
            State.FAILED: job.failed,
            State.CANCELLED: job.cancelled,
        }
        waiting, unstarted = indices.count(job.indices) - sum(counts.values()), indices.count(job.unstarted)
        held = unstarted if job.held else 0
        if waiting > unstarted:  # else none need be looked at, of what may be 100,000 that run
            held = min(
                waiting, held + sum(task.state is State.HELD for task in self._live_tasks(job.id).values())
            )
        counts = {State.HELD: held, State.PENDING: waiting - held, **counts}
        return {state: count for state, count in counts.items() if count}


def held(attempt: Attempt, resource: str) -> int:
    return sum([grant.resources.get(resource, 0) for grant in attempt.grants])


def output_paths(job: Job, task: Task | None, item: Item | None) -> tuple[str, str | None]:
    """Until a task has a host its paths are not all known, and stay as they were written."""
    launch = job.spec.launch
    stdout, stderr = (item and item.stdout) or launch.stdout, (item and item.stderr) or launch.stderr
    if task and task.loan and task.loan.hosts:
        user, host = task.loan.account, task.loan.hosts[0]
    elif task and task.attempt and not task.loan:
        user, host = job.owner, task.attempt.grants[0].host
    else:
        return stdout, stderr
    job_id, index = job.origin.job_id if job.origin else job.id, task.index if job.spec.array else None

    def filled(template: str) -> str:
        return output_path(template, job_id=job_id, index=index, name=job.spec.name, user=user, host=host)

    return filled(stdout), stderr and filled(stderr)


def _fewest_hosts(request: str) -> int:
    return sum(group.hosts if isinstance(group.hosts, int) else 1 for group in parse_request(request).groups)


def _away_from(site: str, job: Job) -> Job:
    """With the output names that a peer gives it."""
    launch = job.spec.launch
    stdout, stderr = away_from(site, launch.stdout), launch.stderr and away_from(site, launch.stderr)
    return replace(job, spec=replace(job.spec, launch=replace(launch, stdout=stdout, stderr=stderr)))


def _waits_for(job: Job, state: State) -> str | None:
    if state is State.HELD:
        return job.note
    if state is State.PENDING and job.awaited:
        more = f" and {len(job.awaited) - 3:,} more" if len(job.awaited) > 3 else ""
        return f"Runs after {', '.join(map(str, job.awaited[:3]))}{more}."
    return None


def _attempt_view(attempt: Attempt, is_own: bool) -> AttemptView:
    outcome = attempt.outcome or _NO_OUTCOME
    message = outcome.message if is_own else None
    times = attempt.started_ms, attempt.ended_ms
    return AttemptView(attempt.number, attempt.grants, *times, outcome.reason, outcome.exit_code, message)
