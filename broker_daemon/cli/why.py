"""`broker why`, and what `broker submit --dry-run` prints."""

import time
from typing import Annotated

import typer

from broker_daemon.cli import common, output
from broker_daemon.model.spelling import counted
from broker_daemon.model.units import format_wait
from broker_daemon.protocol.jobs import Offer, OneJob
from broker_daemon.protocol.why import DRY_RUN, WHY, Explanation


def why(
    job_id: Annotated[str, typer.Argument(metavar="ID", show_default=False)], as_json: common.Json = False
) -> None:
    """Say what keeps a job from starting, when it should start, and what would start it now."""
    _show(common.call(WHY, OneJob(job_id)), as_json)


def dry_run(offer: Offer, as_json: bool) -> None:
    _show(common.call(DRY_RUN, offer), as_json)


def _show(explanation: Explanation, as_json: bool) -> None:
    for note in explanation.notes:
        output.note(note)
    if as_json:
        output.print_json(explanation)
        return
    if explanation.id is not None:
        output.line(f"Job {explanation.id}: {explanation.state}.")
    else:
        output.line(f"The job would {'start' if explanation.starts_now else 'wait'}. Nothing was submitted.")
    for reason in explanation.reasons:
        output.line(output.plain(reason))
    if explanation.requirements:
        output.line(f"Of {counted(explanation.hosts, 'host')}, those that pass each requirement:")
    for requirement in explanation.requirements:
        hint = f"    ({requirement.hint})" if requirement.hint else ""
        output.line(output.plain(f"{requirement.hosts:>7,}  {requirement.text}{hint}"))
    if explanation.estimated_start_ms is not None and not explanation.starts_now:
        output.line(_estimate(explanation, explanation.estimated_start_ms))
    for position, change in enumerate(explanation.changes):
        options = output.plain(change.options)
        output.line(f"Or with {options}." if position else f"With {options} it would start at once.")


def _estimate(explanation: Explanation, start_ms: int) -> str:
    wait = format_wait(max(start_ms / 1000 - time.time(), 0))
    when = f"{output.format_time(start_ms)}, in {wait}"
    if explanation.is_planned:
        return f"Planned start: {when} or sooner, unless the queue order puts another job first."
    if explanation.is_lower_bound:
        return f"Estimated start: after {when}, if jobs run to their limits. Many are ahead of it."
    return f"Estimated start: {when}, if jobs run to their limits."
