"""`broker run` and `broker exec`."""

import asyncio
import math
import os
import signal
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from functools import partial
from typing import Annotated

import typer

from broker_daemon.cli import common, output
from broker_daemon.cli.options import (
    WantOptions,
    assignments,
    came_after_dashes,
    ends_with_command,
    option,
    parsed,
    with_option_groups,
)
from broker_daemon.client.connection import Connection
from broker_daemon.client.following import exit_code_of
from broker_daemon.client.host_calls import JobHost, enclosing_job, through_agent, through_daemon
from broker_daemon.client.jobs import JobCalls
from broker_daemon.client.offers import make_offer
from broker_daemon.client.steps import Step, running_step
from broker_daemon.client.streams import FORWARDED, attach, handling, terminal_size
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import State
from broker_daemon.protocol.calls import COMMAND_NOT_RUN
from broker_daemon.protocol.jobs import Offer

INTERRUPTED = 128 + signal.SIGINT
_QUIET_WAIT_S = 1.0
_END_PATIENCE_S = 15.0  # for the job's end to be recorded, once its command has ended
_EXEC_START_S = 3.0

Pty = Annotated[bool, option("--pty", help="Use a terminal. With no command, start your shell.")]
Chdir = Annotated[str | None, option("--chdir", "-D", metavar="DIR", help="Run in this directory.")]
Env = Annotated[list[str] | None, option(metavar="NAME=VALUE", help="Set a variable. Repeatable.")]
NoInput = Annotated[bool, option("--no-input", "-n", help="Leave your input unread.")]


@ends_with_command
@with_option_groups
def run(
    wants: WantOptions,
    words: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", show_default=False)] = None,
    pty: Pty = False,
    no_input: NoInput = False,
    chdir: Chdir = None,
    env: Env = None,
) -> None:
    """Run a command as a job, with your input, output and signals, and exit with its code.

    The job runs in this directory, with this environment, and ends if this command goes away.
    """
    command = _command_or_shell(words or [], pty)
    variables = parsed("--env", assignments, env)
    offer = make_offer(command, **wants.as_keywords(), directory=chdir, variables=variables)
    offer.interactive = True
    foreground = _Foreground(command, pty, not no_input)
    raise typer.Exit(common.run(lambda connection: foreground.run(connection, offer)))


class _Foreground:
    def __init__(self, command: list[str], pty: bool, stdin: bool) -> None:
        self._command, self._pty, self._stdin = command, pty, stdin

    async def run(self, connection: Connection, offer: Offer) -> int:
        jobs = JobCalls(connection)
        accepted = await jobs.offer(offer)
        for note in accepted.notes:
            output.note(note)
        try:
            code = await _until_signalled(self._attend(JobHost(through_daemon(connection), accepted.id)))
        except BrokerError as error:
            if error.code in (Code.CONFLICT, Code.FAILED):  # the job has ended, or is about to
                return await _report_end(jobs, accepted.id, error)
            await _cancel(jobs, accepted.id)
            raise
        if code is None:
            await _cancel(jobs, accepted.id)
            return INTERRUPTED
        return code if code == 128 + signal.SIGPIPE else await _report_end(jobs, accepted.id, code)

    async def _attend(self, host: JobHost) -> int:
        waiting = f"Job {host.job_id} is waiting. `broker why {host.job_id}` says for what."
        notice = asyncio.get_running_loop().call_later(_QUIET_WAIT_S, output.note, waiting)
        terminal = terminal_size() if self._pty else None
        try:
            async with running_step(
                host, self._command, terminal=terminal, ends_job=True, start_s=math.inf
            ) as step:
                notice.cancel()
                return await attach(step, terminal=self._pty, stdin=self._stdin)
        finally:
            notice.cancel()


async def _until_signalled(work: Awaitable[int]) -> int | None:
    """None if a signal came while there was no step to pass it on to."""
    task = asyncio.ensure_future(work)
    with handling(dict.fromkeys(FORWARDED, task.cancel)), suppress(asyncio.CancelledError):
        return await task
    return None


async def _cancel(jobs: JobCalls, job_id: str) -> None:
    try:
        await jobs.cancel([job_id])
    except BrokerError as error:
        output.note(f"Job {job_id} was not cancelled, and will end for want of its client. {error}")


async def _report_end(jobs: JobCalls, job_id: str, step_end: int | BrokerError) -> int:
    """Only the job's record tells a limit or a cancellation from the command's own end."""
    try:
        job = await jobs.wait(job_id, timeout_s=_END_PATIENCE_S)
    except TimeoutError:
        if isinstance(step_end, BrokerError):
            raise step_end from None
        return step_end
    if job.state is State.CANCELLED:
        output.error(f"Job {job_id} was cancelled.")
    elif job.message:
        output.error(f"Job {job_id} failed: {output.plain(job.message)}")
    elif isinstance(step_end, BrokerError):
        output.error(str(step_end))
        return exit_code_of(job) or 1
    return exit_code_of(job)


@ends_with_command
def exec_(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[HOST] -- COMMAND", show_default=False)
    ] = None,
    job: Annotated[str | None, option("--job", "-j", metavar="ID", help="A running job of yours.")] = None,
    pty: Pty = False,
    no_input: NoInput = False,
    chdir: Chdir = None,
    env: Env = None,
) -> None:
    """Run a command inside a running job, on its first host or on HOST, and exit with its code.

    Inside a job, that job is meant, and no credentials are needed. Options go first.
    """
    host, words = _split_host(words or [], came_after_dashes(context), has_job=job is not None)
    command, own_job = _command_or_shell(words, pty), enclosing_job(job)
    variables = parsed("--env", assignments, env) or {}
    if pty and "TERM" in os.environ:
        variables.setdefault("TERM", os.environ["TERM"])

    terminal = terminal_size() if pty else None
    start = partial(running_step, command=command, variables=variables, terminal=terminal)
    attend = partial(_attend_step, pty=pty, stdin=not no_input)

    async def from_inside(job_id: str) -> int | None:
        target, directory = JobHost(through_agent, job_id, host), os.path.abspath(chdir or ".")
        starting = start(target, directory=directory, ends_with_client=False, start_s=math.inf)
        return await _until_signalled(attend(starting))

    async def from_outside(job_id: str, connection: Connection) -> int | None:
        target = JobHost(through_daemon(connection), job_id, host)
        return await _until_signalled(attend(start(target, directory=chdir, start_s=_EXEC_START_S)))

    if own_job:
        code = asyncio.run(from_inside(own_job))
    elif job:
        code = common.run(partial(from_outside, job))
    else:
        raise typer.BadParameter("This is not inside a job. Name one with --job ID.")
    raise typer.Exit(INTERRUPTED if code is None else code)


async def _attend_step(starting: AbstractAsyncContextManager[Step], *, pty: bool, stdin: bool) -> int:
    async with AsyncExitStack() as stack:
        try:
            step = await stack.enter_async_context(starting)
        except BrokerError as error:
            if error.code is not Code.FAILED:
                raise
            output.error(str(error))
            return COMMAND_NOT_RUN
        return await attach(step, terminal=pty, stdin=stdin)


def _split_host(words: list[str], after_dashes: bool, *, has_job: bool) -> tuple[str | None, list[str]]:
    if after_dashes or not words:
        return None, words
    if words[1:2] == ["--"]:
        return words[0], words[2:]
    return (None, words) if has_job else (words[0], words[1:])


def _command_or_shell(words: list[str], pty: bool) -> list[str]:
    if words and words[0].startswith("-"):
        raise typer.BadParameter(f"{output.plain(words[0])} is not a command. Options go first.")
    if words or pty:
        return words or [os.environ.get("SHELL") or "/bin/sh"]
    raise typer.BadParameter("Give a command after --, or ask for a shell with --pty.")
