"""`broker cancel`, `hold`, `release`, `requeue`, `signal` and `update`."""

import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import typer

from broker_daemon.cli import common, output
from broker_daemon.cli.options import WantOptions, blamed_on, option, with_option_groups
from broker_daemon.cli.selection import FilterOptions, Ids, Selection
from broker_daemon.client.connection import Connection
from broker_daemon.client.steering import SteerCalls
from broker_daemon.model.jobs import UNFINISHED, State
from broker_daemon.model.signals import parse_signal
from broker_daemon.model.spelling import counted
from broker_daemon.protocol.jobs import Steered

Every = Annotated[bool, option("--all", help="All your unfinished jobs.")]
_APPLIES_TO = {
    "Cancelled": "is unfinished",
    "Held": "is pending",
    "Released": "is held",
    "Requeued": "has started, or with --failed that has failed or was cancelled",
}


@with_option_groups
def cancel(where: FilterOptions, ids: Ids = None, every: Every = False, as_json: common.Json = False) -> None:
    """Cancel the jobs named, or your own that match. A running job gets TERM, then KILL."""
    _report("Cancelled", _steer(SteerCalls.cancel, Selection(ids), where, every, UNFINISHED), as_json)


@with_option_groups
def hold(where: FilterOptions, ids: Ids = None, every: Every = False, as_json: common.Json = False) -> None:
    """Keep waiting jobs from starting, until `broker release`."""
    _report("Held", _steer(SteerCalls.hold, Selection(ids), where, every, [State.PENDING]), as_json)


@with_option_groups
def release(
    where: FilterOptions, ids: Ids = None, every: Every = False, as_json: common.Json = False
) -> None:
    """Let held jobs start."""
    _report("Released", _steer(SteerCalls.release, Selection(ids), where, every, [State.HELD]), as_json)


def _steer(
    action: Callable[..., Awaitable[Steered]],
    selection: Selection,
    where: FilterOptions,
    every: bool,
    states_in_range: Sequence[State],
) -> Steered:
    conditions = where.as_keywords()
    if not (selection.is_given or every or any(conditions.values())):
        raise typer.BadParameter("Say which jobs: give ids, --name, --state, --queue, --user or --all.")
    if every and not where.name:
        conditions["name"] = "*"

    async def act(connection: Connection) -> Steered:
        ids = await selection.ids(connection, where.user, states_in_range)
        return await action(SteerCalls(connection), ids, **conditions)

    return common.run(act)


def requeue(
    ids: Ids = None,
    failed: Annotated[bool, option("--failed", help="Only the tasks that did not succeed.")] = False,
    as_json: common.Json = False,
) -> None:
    """Run jobs again under the same id, adding to their output. Inside a job, no id means that job."""
    selection = Selection(ids or [_this_job()])

    async def act(connection: Connection) -> Steered:
        states = [State.FAILED, State.CANCELLED] if failed else []
        chosen = await selection.ids(connection, states=states)
        return await SteerCalls(connection).requeue(chosen or (), only_failed=failed)

    _report("Requeued", common.run(act), as_json)


def _this_job() -> str:
    job_id, index = os.environ.get("BROKER_JOB_ID"), os.environ.get("BROKER_TASK_ID")
    if not job_id:
        raise typer.BadParameter("Give job ids. Only inside a job can they be left out.")
    return f"{job_id}_{index}" if index else job_id


def signal(
    name: Annotated[str, typer.Argument(metavar="SIGNAL", help="Such as USR1, TERM or 10.")],
    ids: Ids = None,
    steps: Annotated[bool, option("--steps", help="Signal what `exec` started, not the job's own.")] = False,
    as_json: common.Json = False,
) -> None:
    """Send running jobs a signal."""
    with blamed_on("SIGNAL"):
        number = parse_signal(name)
    selection = Selection(ids)
    if not selection.is_given:
        raise typer.BadParameter("Give the signal and then job ids, as in `broker signal USR1 12`.")

    async def act(connection: Connection) -> Steered:
        chosen = await selection.ids(connection, states=[State.RUNNING])
        return await SteerCalls(connection).signal(chosen or (), number, to_steps=steps)

    _report("Signalled", common.run(act), as_json)


@with_option_groups
def update(wants: WantOptions, ids: Ids = None, as_json: common.Json = False) -> None:
    """Change what waiting jobs ask for. An admin can also change the --time of a running job."""
    selection, changes = Selection(ids), wants.as_keywords()
    if not selection.is_given or all(value is None for value in changes.values()):
        raise typer.BadParameter("Give job ids and what to change, as in `broker update 12 --mem 8G`.")

    async def act(connection: Connection) -> Steered:
        chosen = await selection.ids(connection, states=[State.HELD, State.PENDING])
        return await SteerCalls(connection).update(chosen or (), **changes)

    _report("Updated", common.run(act), as_json)


def _report(verb: str, steered: Steered, as_json: bool) -> None:
    if as_json:
        output.print_json(steered)
    elif steered.changed or not steered.problems:
        output.line(f"{verb} {counted(steered.changed, 'job')}.")
        if not steered.changed and verb in _APPLIES_TO:
            output.note(f"You named no job that {_APPLIES_TO[verb]}.")
    for problem in steered.problems:
        output.error(output.plain(problem))
    raise typer.Exit(int(bool(steered.problems)))
