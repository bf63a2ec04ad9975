"""Which jobs squeue, sacct, scancel and scontrol mean, and fetching them."""

import asyncio
import pwd
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from broker_daemon.cli.slurm.common import listed
from broker_daemon.cli.slurm.rows import Row
from broker_daemon.cli.slurm.states import our_states, state_names
from broker_daemon.client.connection import Connection
from broker_daemon.client.following import FollowCalls, id_batches
from broker_daemon.client.paging import pages
from broker_daemon.client.site import SiteCalls
from broker_daemon.client.times import to_ms
from broker_daemon.formats.description import WHOLE_SITE
from broker_daemon.formats.settings import Settings
from broker_daemon.formats.slurm.values import host_names
from broker_daemon.model.jobs import State
from broker_daemon.protocol.jobs import LIST_JOBS, JobDetail, JobOutline, ListJobs

RECENT = timedelta(minutes=5)  # how long Slurm, by default, still lists a job that has ended
_PLAIN = JobOutline()
_LONGEST_NAME = 256


@dataclass
class Selection:
    """Each condition that is empty lets every job through."""

    ids: list[str]
    owners: Collection[str] = ()
    states: Collection[str] = ()
    names: Collection[str] = ()
    partitions: Collection[str] = ()
    accounts: Collection[str] = ()
    hosts: Collection[str] = ()
    ended_since: datetime | None = None
    submitted_until: datetime | None = None

    @classmethod
    def of(cls, settings: Settings, ids: list[str], me: str) -> "Selection":
        """From the options of squeue, sacct or scancel."""
        names = [each.value for each in settings.every("name", "jobname")]
        return cls(
            ids,
            {*map(_user_name, listed(settings, "user", "users")), *([me] if "me" in settings else [])},
            state_names(listed(settings, "state", "states")),
            {name for text in names for name in (text, *text.split(","))},
            listed(settings, "partition"),
            listed(settings, "account", "accounts"),
            {host for each in settings.every("nodelist") for host in each.parsed(host_names)},
        )

    async def rows(self, connection: Connection) -> list[Row]:
        default_queue = (await SiteCalls(connection).status()).default_queue or WHOLE_SITE
        query, rows = self._query(default_queue), []
        for batch in id_batches(self.ids) if self.ids else [()]:
            async for page in pages(connection, LIST_JOBS, replace(query, ids=batch)):
                rows += [
                    Row(job, page.outlines.get(job.id.partition("_")[0], _PLAIN), job.queue or default_queue)
                    for job in page.jobs
                ]
        _relate(rows)
        rows = list(filter(self._admits, rows))
        await _fold_lone_tasks(connection, rows)
        return rows

    def _query(self, default_queue: str) -> ListJobs:
        """The site leaves out what it can, so that a few jobs cost little in a long queue."""
        # An array's running tasks tell why its others wait.
        states = {*self.states, "RUNNING"} if "PENDING" in self.states else self.states
        queue = _only(self.partitions)
        return ListJobs(
            owner=_only(self.owners),
            name=_only(self.names),
            queue=None if queue == default_queue else queue,
            states=tuple(sorted(our_states(states))),
            ended_since_ms=None if self.ended_since is None else to_ms(self.ended_since),
            submitted_before_ms=None if self.submitted_until is None else to_ms(self.submitted_until) + 1,
            tasks=True,
            outlines=True,
        )

    def _admits(self, row: Row) -> bool:
        return (
            (not self.owners or row.job.owner in self.owners)
            and (not self.states or row.state in self.states)
            and (not self.names or row.job.name in self.names)
            and (not self.partitions or row.partition in self.partitions)
            and (not self.accounts or row.outline.account in self.accounts)
            and (not self.hosts or any(host in self.hosts for host in row.job.hosts))
        )


async def details_of(connection: Connection, ids: Sequence[str]) -> list[JobDetail]:
    """It takes a request for each, so only a batch is asked for at a time."""
    details: list[JobDetail] = []
    for batch in id_batches(ids):
        details += await asyncio.gather(*map(FollowCalls(connection).show, batch))
    return details


async def add_details(connection: Connection, rows: list[Row]) -> None:
    """The tasks of an array share those of the whole."""
    numbers = list({row.number for row in rows})
    details = dict(zip(numbers, await details_of(connection, numbers), strict=True))
    for row in rows:
        row.detail = details[row.number]


def _only(names: Collection[str]) -> str | None:
    name = next(iter(names)) if len(names) == 1 else ""
    return name if 0 < len(name) <= _LONGEST_NAME else None


def _user_name(name_or_uid: str) -> str:
    with suppress(KeyError, ValueError, OverflowError):
        return pwd.getpwuid(int(name_or_uid)).pw_name
    return name_or_uid


def _relate(rows: list[Row]) -> None:
    """Tell each row what it needs of the others to say why it waits."""
    running = Counter(row.number for row in rows if row.state == "RUNNING")
    partitions_seen = set()
    for row in rows:
        row.running_beside = running[row.number]
        if row.job.state is State.PENDING and not row.job.message:
            row.is_next = row.partition not in partitions_seen
            partitions_seen.add(row.partition)


async def _fold_lone_tasks(connection: Connection, rows: list[Row]) -> None:
    """An array's only waiting task is still written as a range, unless it has run before."""
    waiting = [row for row in rows if row.state == "PENDING" and row.number != row.job.id]
    counts = Counter(row.number for row in waiting)
    lone = [row for row in waiting if counts[row.number] == 1 and not row.is_folded]
    for row, detail in zip(lone, await details_of(connection, [row.id for row in lone]), strict=True):
        row.is_folded = not detail.attempts
