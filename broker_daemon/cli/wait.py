"""`broker wait`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from broker_daemon.cli import common, output
from broker_daemon.cli.describe import ending_of
from broker_daemon.cli.options import option, parsed
from broker_daemon.cli.selection import Ids, Selection
from broker_daemon.client.connection import Connection
from broker_daemon.client.following import FollowCalls
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import UNFINISHED, State
from broker_daemon.model.units import format_duration, parse_duration_s
from broker_daemon.protocol.jobs import JobStatus

_FAILURES_SHOWN = 20


def wait(
    ids: Ids = None,
    every: Annotated[bool, option("--all", help="All your unfinished jobs.")] = False,
    timeout: Annotated[str | None, option(metavar="TIME", help="Give up after this long.")] = None,
    as_json: common.Json = False,
) -> None:
    """Wait for jobs to end, through any restart of the site. Exits with 0 only if all succeeded."""
    selection = Selection(ids)
    if selection.is_given == every:
        raise typer.BadParameter("Give job ids, or --all for all your unfinished jobs.")
    timeout_s = parsed("--timeout", parse_duration_s, timeout)

    async def wait_for_selection(connection: Connection) -> list[JobStatus]:
        chosen = await selection.ids(connection)
        if chosen is None:
            mine = await FollowCalls(connection).jobs(owner=connection.user, states=UNFINISHED)
            chosen = [job.id for job in mine]
        return await wait_visibly(connection, chosen, timeout_s)

    ended = common.run(wait_for_selection)
    if as_json:
        output.print_json(ended)
    report_failures(ended)
    raise typer.Exit(int(any(job.state is not State.SUCCEEDED for job in ended)))


async def wait_visibly(
    connection: Connection, ids: Sequence[str], timeout_s: int | None = None
) -> list[JobStatus]:
    """With a progress bar on a terminal, and a word on stderr when the site is away."""
    told: set[str] = set()

    def tell_once(outage: BrokerError) -> None:
        if str(outage) not in told:
            told.add(str(outage))
            output.note(f"{outage} Still waiting.")

    try:
        with _progress_bar() as on_progress:
            return await FollowCalls(connection).wait_all(
                ids, timeout_s=timeout_s, on_progress=on_progress, on_outage=tell_once
            )
    except TimeoutError:
        raise BrokerError(
            f"Stopped waiting after {format_duration(timeout_s or 0)}. The jobs go on.", Code.FAILED
        ) from None


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (BarColumn(), MofNCompleteColumn(), "ended", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda ended, total: bar.update(task, completed=ended, total=total)


def report_failures(ended: Sequence[JobStatus]) -> None:
    failures = [job for job in ended if job.state is not State.SUCCEEDED]
    for job in failures[:_FAILURES_SHOWN]:
        ending = ending_of(job)
        output.note(f"Job {job.id} {job.state}" + (f": {output.plain(ending)}" if ending else "."))
    if len(failures) > _FAILURES_SHOWN:
        output.note(f"{len(failures) - _FAILURES_SHOWN:,} more did not succeed.")
