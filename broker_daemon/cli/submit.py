"""`broker submit`."""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import Annotated

import typer

from broker_daemon.cli import common, output
from broker_daemon.cli.options import (
    WantOptions,
    came_after_dashes,
    ends_with_command,
    option,
    with_option_groups,
)
from broker_daemon.cli.submissions import ManyOptions, Submission
from broker_daemon.cli.wait import report_failures, wait_visibly
from broker_daemon.client.connection import Connection
from broker_daemon.client.descriptions import Settler
from broker_daemon.client.following import exit_code_of
from broker_daemon.client.options import JobOptions
from broker_daemon.client.submit_flags import FlowOptions, LaunchOptions
from broker_daemon.client.submitting import SubmitCalls
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.jobs import Accepted, Offer


@ends_with_command
@with_option_groups
def submit(
    context: typer.Context,
    wants: WantOptions,
    launch: LaunchOptions,
    many: ManyOptions,
    flow: FlowOptions,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="SCRIPT | -- COMMAND", help="With its arguments.", show_default=False),
    ] = None,
    wait: Annotated[
        bool, option("--wait", "-w", help="Wait for the end, and exit with the job's code.")
    ] = False,
    dry_run: Annotated[bool, option("--dry-run", help="Only say whether, and when, it would start.")] = False,
    as_json: common.Json = False,
) -> None:
    """Submit a script with its arguments, or a command after --, and print the job's id.

    Options go first. The script is copied now; - reads it from stdin. The job runs in this directory,
    with this environment. For many jobs, see --array, --each-line, --scripts and --commands.
    """
    words = words or []
    flow.check()
    is_command = came_after_dashes(context)
    options: JobOptions = {**wants.as_keywords(), **launch.as_keywords(), **flow.as_keywords()}
    submissions = many.submissions(words, is_command, options)
    if not is_command:
        _point_out_late_options(context, words[1:])
    if dry_run:
        _only_ask(submissions, as_json)
        return

    async def submit_and_wait(connection: Connection) -> int:
        try:
            accepted = await _offer_all(connection, submissions, print_ids=not as_json)
        except asyncio.CancelledError:
            output.error("Interrupted. A job whose id was not printed may still be in: see `broker jobs`.")
            raise
        ended = await wait_visibly(connection, [job.id for job in accepted]) if wait else []
        if as_json and (answers := ended or accepted):
            output.print_json(answers if many.makes_many_jobs else answers[0])
        report_failures(ended)
        if len(accepted) < len(submissions):
            return 1
        return next(filter(None, map(exit_code_of, ended)), 0)

    raise typer.Exit(common.run(submit_and_wait))


def _only_ask(submissions: list[Submission], as_json: bool) -> None:
    from broker_daemon.cli.why import dry_run  # a real submission does not pay for the import

    if len(submissions) > 1:
        output.note(f"This is about the first of {len(submissions):,} jobs.")
    dry_run(common.run(lambda connection: submissions[0].offer(Settler(connection))), as_json)


def _point_out_late_options(context: typer.Context, arguments: list[str]) -> None:
    ours = {name for parameter in context.command.params for name in parameter.opts if name.startswith("--")}
    for name in ours.intersection(argument.partition("=")[0] for argument in arguments):
        output.note(f"{name} comes after the script, so it is passed to the script.")


async def _offer_all(
    connection: Connection, submissions: list[Submission], print_ids: bool
) -> list[Accepted]:
    accepted: list[Accepted] = []
    notes: set[str] = set()
    sources = (submission.source for submission in submissions)
    async for outcome in _outcomes(connection, submissions):
        source = next(sources)
        if isinstance(outcome, BrokerError):
            output.error(f"{output.plain(source)}: {outcome}" if source else str(outcome))
            continue
        accepted.append(outcome)
        if print_ids:
            output.line(outcome.id)
        for note in outcome.notes:
            if note not in notes:
                notes.add(note)
                output.note(note)
    sys.stdout.flush()  # whoever reads the ids should not have to sit out --wait
    return accepted


async def _outcomes(
    connection: Connection, submissions: list[Submission]
) -> AsyncIterator[Accepted | BrokerError]:
    calls, settler = SubmitCalls(connection), Settler(connection)
    ready: list[Offer] = []
    for submission in submissions:
        if submission.job.after_names:  # which may be those of the jobs before it
            async for outcome in calls.offer_many(ready):
                yield outcome
            ready = []
        ready.append(await submission.offer(settler))
    async for outcome in calls.offer_many(ready):
        yield outcome
