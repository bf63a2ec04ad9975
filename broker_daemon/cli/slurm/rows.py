"""A job, or an array's task or range of tasks, in Slurm's terms."""

import asyncio
import pwd
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from broker_daemon.cli.slurm.common import folded, listed
from broker_daemon.client.connection import Connection
from broker_daemon.client.descriptions import UNFINISHED
from broker_daemon.client.following import FollowCalls
from broker_daemon.client.site import SiteCalls
from broker_daemon.formats.description import WHOLE_SITE
from broker_daemon.formats.settings import Setting
from broker_daemon.formats.slurm.values import host_names
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ids import Selector, task_number
from broker_daemon.model.jobs import ENDED, Reason, State
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.jobs import JobDetail, JobStatus

NULL = "(null)"
_FEW_TASKS = 10
CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    # No job is ever in these, but tools ask for them.
    "SUSPENDED": "S",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "STOPPED": "ST",
    "SPECIAL_EXIT": "SE",
    "REQUEUE_HOLD": "RH",
    "REQUEUE_FED": "RF",
    "SIGNALING": "SI",
    "STAGE_OUT": "SO",
}
UNFINISHED_STATES = {"PENDING", "RUNNING"}
_STATES = {State.RUNNING: "RUNNING", State.SUCCEEDED: "COMPLETED", State.CANCELLED: "CANCELLED"}
_FAILURES = {
    Reason.TIMEOUT: ("TIMEOUT", "TimeLimit"),
    Reason.OUT_OF_MEMORY: ("OUT_OF_MEMORY", "OutOfMemory"),
    Reason.HOST_LOST: ("NODE_FAIL", "NodeDown"),
    Reason.DEPENDENCY: ("CANCELLED", "DependencyNeverSatisfied"),
    Reason.LAUNCH_FAILED: ("FAILED", "JobLaunchFailure"),
    Reason.SIGNAL: ("FAILED", "RaisedSignal"),
}
_DEPENDENCIES = {"success": "afterok", "failure": "afternotok", "any": "afterany", "each": "aftercorr"}


class Row:
    def __init__(self, job: JobStatus, default_queue: str | None) -> None:
        self.job = job
        self.partition = job.queue or default_queue or WHOLE_SITE
        self.is_next = False  # of those that wait in its partition
        self.detail: JobDetail | None = None
        self.expected_ms: int | None = None  # when it should start
        self.number, _, tasks = job.id.partition("_")
        self._tasks = tasks.strip("[]")
        self.is_folded = tasks.endswith("]")  # it stands for all of an array's tasks that have not started
        self.running_beside = 0  # tasks of the same array
        self._failure = _FAILURES.get(job.reason or Reason.EXIT, ("FAILED", "NonZeroExitCode"))
        self.state = self._failure[0] if job.state is State.FAILED else _STATES.get(job.state, "PENDING")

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
        return text + (f"%{self._at_once}" if self.is_folded and self._at_once else "")

    @property
    def _at_once(self) -> int:
        return int(((self.detail and self.detail.array) or "").partition("%")[2] or 0)

    @property
    def tasks(self) -> str:
        return self.tasks_text(_FEW_TASKS)

    @property
    def id(self) -> str:
        return f"{self.number}_[{self.tasks}]" if self.is_folded else self.job.id

    @property
    def raw_id(self) -> str:
        """What the job sees as SLURM_JOB_ID."""
        return (
            self.number
            if self.is_folded or not self._tasks
            else task_number(int(self.number), int(self._tasks))
        )

    @property
    def reason(self) -> str:
        job = self.job
        if job.state is State.HELD:
            return "JobHeldAdmin" if job.message else "JobHeldUser"
        if self.state != "PENDING":
            return (
                self._failure[1] if job.state is State.FAILED or job.reason is Reason.DEPENDENCY else "None"
            )
        if job.message:
            return "Dependency"
        if self._at_once and self.running_beside >= self._at_once:
            return "JobArrayTaskLimit"
        return "Resources" if self.is_next else "Priority"

    @property
    def hosts(self) -> str:
        return folded(self.job.hosts)

    @property
    def host_count(self) -> int:
        if self.job.hosts or not (self.detail and self.detail.resources):
            return len(self.job.hosts) or 1
        from broker_daemon.planner.requests import parse_request

        requests = map(parse_request, self.detail.resources)
        return min(sum(g.hosts if isinstance(g.hosts, int) else 1 for g in each.groups) for each in requests)

    @property
    def elapsed_s(self) -> int:
        job = self.job
        return (
            max(int((job.ended_ms or time.time() * 1000) - job.started_ms) // 1000, 0)
            if job.started_ms
            else 0
        )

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
    def account(self) -> str | None:
        text = (self.detail.attributes or {}).get("Account") if self.detail else None
        return text and text.strip('"')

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
            row = Row(replace(self.job, id=f"{self.number}_{index}"), self.partition)
            row.detail = self.detail
            yield row


def state_names(words: Iterable[str]) -> set[str]:
    by_code = {code: name for name, code in CODES.items()}
    names = set()
    for word in words:
        name = by_code.get(word.upper(), word.upper())
        if name != "ALL" and name not in CODES:
            raise BrokerError(f"Invalid job state specified: {quoted(word)}.")
        names |= set(CODES) if name == "ALL" else {name}
    return names


def _user_name(name_or_uid: str) -> str:
    with suppress(KeyError, ValueError, OverflowError):
        return pwd.getpwuid(int(name_or_uid)).pw_name
    return name_or_uid


@dataclass
class Selection:
    """Each condition that is empty lets every job through."""

    ids: list[str]
    owners: Sequence[str] = ()
    states: Collection[str] = ()
    names: Collection[str] = ()
    partitions: Collection[str] = ()
    accounts: Collection[str] = ()
    hosts: Collection[str] = ()
    ended_since: datetime | None = None

    @classmethod
    def of(cls, settings: list[Setting], ids: list[str], me: str) -> "Selection":
        """From the options of squeue, sacct or scancel."""
        names = [each.value for each in settings if each.name in ("name", "jobname")]
        return cls(
            ids,
            [
                *map(_user_name, listed(settings, "user", "users")),
                *(me for each in settings if each.name == "me"),
            ],
            state_names(listed(settings, "state", "states")),
            [name for text in names for name in (text, *text.split(","))],
            listed(settings, "partition"),
            listed(settings, "account", "accounts"),
            {host for each in settings if each.name == "nodelist" for host in each.parsed(host_names)},
        )

    async def rows(self, connection: Connection, *, with_details: bool = False) -> list[Row]:
        listing = FollowCalls(connection).jobs(
            self.ids or None,
            since=self.ended_since,
            tasks=True,
            owner=self.owners[0] if len(self.owners) == 1 else None,
            states=UNFINISHED if self.states and UNFINISHED_STATES.issuperset(self.states) else None,
        )
        jobs, site = await asyncio.gather(listing, SiteCalls(connection).status())
        rows = [Row(job, site.default_queue) for job in jobs]
        _relate(rows)
        rows = list(filter(self._admits, rows))
        await _add_details(connection, rows, of_all=with_details or bool(self.accounts))
        return [row for row in rows if not self.accounts or row.account in self.accounts]

    def _admits(self, row: Row) -> bool:
        return (
            (not self.owners or row.job.owner in self.owners)
            and (not self.states or row.state in self.states)
            and (not self.names or row.job.name in self.names)
            and (not self.partitions or row.partition in self.partitions)
            and (not self.hosts or any(host in self.hosts for host in row.job.hosts))
        )


def _relate(rows: list[Row]) -> None:
    running = Counter(row.number for row in rows if row.state == "RUNNING")
    partitions_seen = set()
    for row in rows:
        row.running_beside = running[row.number]
        if row.job.state is State.PENDING and not row.job.message:
            row.is_next = row.partition not in partitions_seen
            partitions_seen.add(row.partition)


async def _add_details(connection: Connection, rows: list[Row], *, of_all: bool) -> None:
    """Without `of_all`, only what the ids and numbers of hosts of waiting jobs need."""

    async def add(alike: list[Row]) -> None:
        waiting = [row for row in alike if row.state == "PENDING"]
        # An array's only waiting task is still written as a range, unless it has run before.
        lone = waiting[0] if len(waiting) == 1 and waiting[0].tasks and not waiting[0].is_folded else None
        detail = await FollowCalls(connection).show(lone.id if lone else alike[0].number)
        for row in alike:
            row.detail = detail
        if lone and not detail.attempts:
            lone.is_folded = True

    by_job: dict[str, list[Row]] = {}
    for row in rows:
        if of_all or row.is_folded or (row.state == "PENDING" and (row.tasks or row.job.cpus > 1)):
            by_job.setdefault(row.number, []).append(row)
    await asyncio.gather(*map(add, by_job.values()))
