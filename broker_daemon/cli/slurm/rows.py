"""A job, or an array's task or range of tasks, in Slurm's terms."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from broker_daemon.cli.slurm.common import folded
from broker_daemon.cli.slurm.states import failure_of, state_of
from broker_daemon.model import indices
from broker_daemon.model.ids import Selector, task_number
from broker_daemon.model.jobs import ENDED, Reason, State
from broker_daemon.protocol.jobs import JobDetail, JobOutline, JobStatus

_FEW_TASKS = 10
_DEPENDENCIES = {"success": "afterok", "failure": "afternotok", "any": "afterany", "each": "aftercorr"}


class Row:
    def __init__(self, job: JobStatus, outline: JobOutline, partition: str) -> None:
        self.job, self.outline, self.partition = job, outline, partition
        self.state = state_of(job)
        self.number, _, tasks = job.id.partition("_")
        self._tasks = tasks.strip("[]")
        self.is_folded = tasks.endswith("]")  # it stands for all of an array's tasks that have not started
        self.is_next = False  # of those that wait in its partition
        self.running_beside = 0  # tasks of the same array
        self.detail: JobDetail | None = None  # fetched only for the fields that need it
        self.expected_ms: int | None = None  # when it should start

    def tasks_text(self, most_spelt_out: int) -> str:
        """Like Slurm, it writes `1,3,5` for `1-5:2` where the tasks are few."""
        text = self._tasks
        if ":" in text and indices.count(spans := indices.parse_indices(text)) <= most_spelt_out:
            text = ",".join(
                f"{first}-{last}"
                if step == 1 and first < last
                else ",".join(map(str, range(first, last + 1, step)))
                for first, last, step in spans
            )
        at_once = self.outline.max_running
        return f"{text}%{at_once}" if self.is_folded and at_once else text

    @property
    def tasks(self) -> str:
        return self.tasks_text(_FEW_TASKS)

    @property
    def id(self) -> str:
        return f"{self.number}_[{self.tasks}]" if self.is_folded else self.job.id

    @property
    def raw_id(self) -> str:
        """What the job sees as SLURM_JOB_ID."""
        if self.is_folded or not self._tasks:
            return self.number
        return task_number(int(self.number), int(self._tasks))

    @property
    def reason(self) -> str:
        job, at_once = self.job, self.outline.max_running
        if job.state is State.HELD:
            return "JobHeldAdmin" if job.message else "JobHeldUser"
        if self.state != "PENDING":
            return (
                failure_of(job)[1] if job.state is State.FAILED or job.reason is Reason.DEPENDENCY else "None"
            )
        if job.message:
            return "Dependency"
        if at_once and self.running_beside >= at_once:
            return "JobArrayTaskLimit"
        return "Resources" if self.is_next else "Priority"

    @property
    def hosts(self) -> str:
        return folded(self.job.hosts)

    @property
    def host_count(self) -> int:
        return len(self.job.hosts) or self.outline.fewest_hosts

    @property
    def elapsed_s(self) -> int:
        job = self.job
        if not job.started_ms:
            return 0
        return max(int((job.ended_ms or time.time() * 1000) - job.started_ms) // 1000, 0)

    @property
    def end_ms(self) -> int | None:
        """When it ended, or must."""
        job = self.job
        limit_ms = job.started_ms and job.time_limit_s and job.started_ms + job.time_limit_s * 1000
        return job.ended_ms if job.state in ENDED else limit_ms

    @property
    def exit_code(self) -> str:
        code = self.job.exit_code or int(self.job.reason is Reason.LAUNCH_FAILED)
        return f"{code}:{self.job.signal or 0}"

    @property
    def memory_per_host_mb(self) -> int:
        return (self.job.memory_mb or 0) // (len(self.job.hosts) or 1)

    @property
    def directory(self) -> str | None:
        return self.detail.directory if self.detail else None

    @property
    def command(self) -> str | None:
        detail = self.detail
        if detail is None or detail.command is None:
            return None
        return " ".join(detail.command if detail.script is None else (detail.name, *detail.command))

    @property
    def dependency(self) -> str | None:
        after = self.detail.after if self.detail and self.reason == "Dependency" else ()
        parts = (each.partition(":") for each in after)
        return ",".join(f"{_DEPENDENCIES[kind]}:{job_id}(unfulfilled)" for kind, _, job_id in parts) or None

    @property
    def resources(self) -> str:
        job = self.job
        amounts = {"cpu": job.cpus, "mem": job.memory_mb and f"{job.memory_mb}M", "node": self.host_count}
        amounts["gres/gpu"] = job.gpus
        return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount)

    def unfolded(self) -> Iterator["Row"]:
        if not self.is_folded:
            yield self
            return
        for index in indices.members(Selector.parse(self.job.id).tasks or ()):
            row = Row(replace(self.job, id=f"{self.number}_{index}"), self.outline, self.partition)
            row.detail = self.detail
            yield row
