"""Naming jobs on the command line: by id, by a range of ids, or by what they are."""

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from broker_daemon.cli.options import OptionGroup, blamed_on, option, parsed
from broker_daemon.client.connection import Connection
from broker_daemon.client.following import Filter, parse_states
from broker_daemon.client.paging import pages
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector, split_ids
from broker_daemon.model.jobs import State
from broker_daemon.protocol.jobs import LIST_JOBS, MAX_PAGE, JobStatus, ListJobs

_RANGE = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")


def _checked_id(text: str) -> str:
    with blamed_on("ID"):
        Selector.parse(text)
    return text


OneId = Annotated[
    str, typer.Argument(metavar="ID", help="A job such as 12, or a task such as 12_3.", callback=_checked_id)
]
Ids = Annotated[
    list[str] | None,
    typer.Argument(metavar="IDS", help="Such as 12, 12_3, '12_[1-9]', or 12-20 for your jobs in that range."),
]


Mine = Annotated[bool, option("--mine", "--me", "-m", help="Only your own jobs.")]
Tasks = Annotated[bool, option("--tasks", help="List the tasks of arrays.")]


class FilterOptions(OptionGroup):
    name: Annotated[
        str | None, option("--name", metavar="PATTERN", help="Jobs of this name; * and ? are wildcards.")
    ] = None
    state: Annotated[
        list[str] | None,
        option("--state", "-s", metavar="STATES", help="Jobs in these states, such as running,failed."),
    ] = None
    queue: Annotated[str | None, option("--queue", "-q", metavar="NAME", help="Jobs in this queue.")] = None
    user: Annotated[str | None, option("--user", "-u", metavar="NAME", help="Jobs of this user.")] = None

    def as_keywords(self) -> Filter:
        if "" in (self.name, self.queue, self.user):
            # Such as `--name "$run"` with the variable unset, which must not come to mean every job.
            raise typer.BadParameter("--name, --queue and --user cannot be empty.")
        states = parsed("--state", parse_states, self.state)
        return {"name": self.name, "states": states, "queue": self.queue, "owner": self.user}

    def refuse_with_mine(self, mine: bool) -> None:
        if mine and self.user:
            raise typer.BadParameter("Give --mine or --user, not both.")


class Selection:
    """Ids as they were typed. A range stands for those of one user's jobs that lie in it."""

    def __init__(self, words: Sequence[str] | None) -> None:
        self.is_given = bool(words)
        self._ids: list[str] = []
        self._ranges: list[range] = []
        with blamed_on("IDS"):
            for word in words or ():
                for text in split_ids(word) or [word]:
                    self._add(text)

    def _add(self, text: str) -> None:
        if found := _RANGE.fullmatch(text):
            if int(found[1]) > int(found[2]):
                raise BrokerError(f"The range {text} is empty: it must run upwards.")
            self._ranges.append(range(int(found[1]), int(found[2]) + 1))
        else:
            self._ids.append(str(Selector.parse(text)))

    def missing_from(self, jobs: Sequence[JobStatus]) -> list[str]:
        """The ids typed whose job has no row, or that name a task of a job which is no array."""
        listed = {job.id.partition("_")[0] for job in jobs} if self._ids else set()
        plain = {job.id for job in jobs if job.tasks is None} if self._ids else set()
        parts = [(each, *each.partition("_")) for each in self._ids]
        return [each for each, job_id, _, task in parts if job_id not in listed or (task and job_id in plain)]

    async def ids(
        self, connection: Connection, owner: str | None = None, states: Sequence[State] = ()
    ) -> list[str] | None:
        """None where none were typed. A range takes in only jobs in `states`, if any are given."""
        if not self._ranges:
            return self._ids if self.is_given else None
        owner = owner or connection.user
        inside = [
            each for span in self._ranges for each in await _ids_within(connection, span, owner, states)
        ]
        if not inside and not self._ids:
            raise BrokerError(f"That range holds no job of {owner} to which this applies.", Code.NOT_FOUND)
        return list(dict.fromkeys(self._ids + inside))


async def _ids_within(connection: Connection, span: range, owner: str, states: Sequence[State]) -> list[str]:
    query = ListJobs(owner=owner, states=tuple(states), page=str(span.start), limit=min(len(span), MAX_PAGE))
    ids = []
    async for page in pages(connection, LIST_JOBS, query):
        ids += [job.id for job in page.jobs if int(job.id) in span]
        if page.next_page and int(page.next_page) not in span:
            break
    return ids
