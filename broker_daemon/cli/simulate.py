"""`broker simulate`."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from broker_daemon.cli import common, output
from broker_daemon.config.daemon import DaemonConfig, load_daemon_config
from broker_daemon.config.policies import Choice
from broker_daemon.formats.swf import read_swf
from broker_daemon.formats.workload import Workload
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import counted
from broker_daemon.model.units import format_duration, parse_duration_s
from broker_daemon.simulation.replay.driver import replay
from broker_daemon.simulation.replay.results import SiteResult
from broker_daemon.simulation.replay.workloads import aligned, from_history

if TYPE_CHECKING:
    from broker_daemon.client.connection import Connection

Results = dict[str, list[SiteResult]]  # by order

HEADERS = ("SITE", "ORDER", "JOBS", "SLOWDOWN", "MEAN WAIT", "MAX WAIT", "AWRT")
CSV_HEADERS = ("site", "order", "job", "user", "cpus", "submitted_s", "wait_s", "run_s", "time_limit_s")
PROGRESS_LINE_S = 10  # between lines, where stderr is no terminal


def simulate(
    traces: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[TRACE]...", help="SWF files, plain or gzip: one site each."),
    ] = None,
    orders: Annotated[
        list[str] | None,
        typer.Option("--order", metavar="NAME", help="fair (the default) or fcfs. Name several to compare."),
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="Replay your site's finished jobs.")] = False,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Of the history: 2026-03, or 30d.")
    ] = None,
    alone: Annotated[bool, typer.Option("--alone", help="No site lends to another.")] = False,
    settings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A daemon's settings, for its planner and policies.")
    ] = None,
    cpus: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Replaces a trace's machine size.")
    ] = None,
    default_time: Annotated[
        str | None, typer.Option(metavar="TIME", help="The limit of a trace's jobs that request none.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each job's result.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Draw queues and waits.")] = None,
    as_json: common.Json = False,
) -> None:
    """Replay workloads through the scheduler, and compare queue orders."""
    traces = traces or []
    if not traces and not history:
        raise typer.BadParameter("Name a trace, or give --history.")
    if since and not history:
        raise typer.BadParameter("--since chooses from the history, so it needs --history.")
    if (cpus or default_time) and not traces:
        raise typer.BadParameter("--cpus and --default-time are for traces.")
    _check_outputs(csv, plot, inputs=[*traces, settings] if settings else traces)
    configs = _configs(load_daemon_config(settings) if settings else DaemonConfig(), orders or [])
    workloads = [read_swf(path, cpus, parse_duration_s(default_time or 0)) for path in traces]
    if history:
        workloads.append(common.run(lambda connection: _history(connection, since)))
    results = _replay_all(aligned(workloads), configs, alone)
    _print(results, as_json)
    _write_files(results, csv, plot)


def _check_outputs(csv: Path | None, plot: Path | None, inputs: Sequence[Path]) -> None:
    """A replay can take minutes, so do not find out afterwards."""
    if plot and plot.suffix.lower() != ".svg":
        raise typer.BadParameter("The plot is drawn in SVG, so its name must end in .svg.")
    taken = {path.resolve() for path in inputs}
    for path in filter(None, (csv, plot)):
        if path.resolve() in taken:
            raise typer.BadParameter(f"{path} is named twice, and would be overwritten.")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise BrokerError(f"Cannot write {path}. Name a file in a folder that you may write to.")
        taken.add(path.resolve())


def _configs(config: DaemonConfig, orders: Sequence[str]) -> dict[str, DaemonConfig]:
    """The settings under each order. The one that they name keeps its parameters."""
    configured = config.policies.order
    own_name = configured if isinstance(configured, str) else configured["policy"]
    configs = {}
    for name in [name.strip() for names in orders for name in names.split(",")] or [own_name]:
        choice: Choice = configured if name == own_name else name
        configs[name] = replace(config, policies=replace(config.policies, order=choice))
        configs[name].site_settings("trial")  # refuses an unknown order before any replay
    return configs


async def _history(connection: "Connection", since: str | None) -> Workload:
    from broker_daemon.client.following import FollowCalls
    from broker_daemon.client.site import SiteCalls

    site = SiteCalls(connection)
    ended = await FollowCalls(connection).history(since=since, tasks=True)
    return from_history((await site.status()).site, await site.hosts(), ended)


def _replay_all(workloads: Sequence[Workload], configs: dict[str, DaemonConfig], alone: bool) -> Results:
    for workload in workloads:
        if workload.left_out:
            output.note(f"{output.plain(workload.name)}: left out these jobs: {workload.omissions}.")
    results = {}
    for order, config in configs.items():
        with _progress(order, sum(len(workload.jobs) for workload in workloads)) as advance:
            sites = [(each, config.site_settings(each.name)) for each in workloads]
            results[order] = replay(sites, advance, alone=alone)
    for site in next(iter(results.values())):
        if site.refusals:
            refused = counted(len(site.refusals), "job")
            output.note(output.plain(f"{site.name} refused {refused}. The first was {site.refusals[0]}"))
    return results


@contextmanager
def _progress(order: str, total: int) -> Iterator[Callable[[int], None]]:
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(order), total=total)
            yield lambda jobs: bar.advance(task, jobs)
        return
    done, told_s = 0, time.monotonic()

    def advance(jobs: int) -> None:
        nonlocal done, told_s
        done += jobs
        if time.monotonic() - told_s >= PROGRESS_LINE_S:
            told_s = time.monotonic()
            output.note(f"{order}: {done:,} of {total:,} jobs")

    yield advance


def _print(results: Results, as_json: bool) -> None:
    by_site = zip(*results.values(), strict=True)
    rows = [(order, site.figures()) for each in by_site for order, site in zip(results, each, strict=True)]
    if as_json:
        sites = [
            figures._asdict() | ({"order": order} if len(results) > 1 else {}) for order, figures in rows
        ]
        output.print_json({"sites": sites})
        return
    cells = [
        (name, order, f"{jobs:,}", f"{slowdown:.2f}", *map(_rounded, times))
        for order, (name, jobs, slowdown, *times) in rows
    ]
    output.print_table(HEADERS, cells, right=HEADERS[2:])


def _rounded(seconds: float) -> str:
    return format_duration(round(seconds / 60) * 60 if seconds >= 3600 else seconds)


def _write_files(results: Results, csv: Path | None, plot: Path | None) -> None:
    try:
        if csv:
            with csv.open("w", encoding="utf-8", newline="") as file, redirect_stdout(file):
                output.print_csv(CSV_HEADERS, _job_rows(results))
        if plot:
            from broker_daemon.simulation.replay.plot import svg_of

            plot.write_bytes(svg_of(results))
    except OSError as error:
        raise BrokerError(f"Cannot write {error.filename or 'the results'}: {error.strerror}.") from None


def _job_rows(results: Results) -> Iterator[tuple[object, ...]]:
    for order, sites in results.items():
        for site in sites:
            for run in site.runs:
                job = run.job
                times_s = (job.submitted_ms / 1000, run.wait_s, run.run_s)
                yield (site.name, order, job.id, job.user, job.cpus, *times_s, job.time_limit_s)
