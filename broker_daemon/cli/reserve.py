"""`broker reserve`: book capacity ahead of time."""

import inspect
import shlex
import time
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, cast

import msgspec
import typer

from broker_daemon.cli import common, output
from broker_daemon.cli.options import (
    OptionGroup,
    WantOptions,
    assignments,
    blamed_on,
    option,
    parsed,
    with_option_groups,
)
from broker_daemon.cli.site import expanded_hosts
from broker_daemon.client.reservations import ReservationCalls, ReservationOptions, request_fields
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import CPUS, GPUS, MEMORY
from broker_daemon.model.reservations import Repeat
from broker_daemon.model.spelling import counted, did_you_mean, quoted
from broker_daemon.model.units import format_duration, format_size, parse_duration_s
from broker_daemon.model.zones import format_moment
from broker_daemon.protocol.reservations import ReservationStatus, WindowStatus

app = typer.Typer(help="Book capacity ahead of time.")

_FOR_JOBS = ("priority", "reservation")
_WINDOWS_ECHOED = 5
_HOSTS_WIDTH = 60
_STAGE_KEYS: dict[str, tuple[str, Any]] = {  # the field, and its type
    **{key: (key, int) for key in ("cpus", "gpus", "count", "gang")},
    **{key: (key, str) for key in ("duration", "resources", "queue", "require", "rank", "memory")},
    "mem": ("memory", str),
    "mem-per-cpu": ("memory_per_cpu", str),
    "exclusive": ("exclusive", bool),
}

Text = str | None
Texts = list[str] | None

_REWORDED = {
    "name": Annotated[Text, option("--name", "-J", help="The reservation's name.")],
    "time": Annotated[Text, option("--time", "-t", metavar="TIME", help="Another name for --duration.")],
}


class TermOptions(OptionGroup):
    """When, how often and for whom."""

    start: Annotated[Text, option(metavar="WHEN", help="Such as now, +2h or 'tomorrow 09:00'.")] = None
    end: Annotated[Text, option(metavar="WHEN", help="In place of a duration.")] = None
    duration: Annotated[Text, option("--duration", "-d", metavar="TIME", help="Such as 2h or 90m.")] = None
    arrival: Annotated[Text, option(metavar="WHEN", help="Start at the first free time from then.")] = None
    deadline: Annotated[Text, option(metavar="WHEN", help="Lie at any time that ends by then.")] = None
    latest: Annotated[bool | None, option("--latest/--earliest", help="Where to lie in that time.")] = None
    count: Annotated[int | None, option(metavar="N", min=1, help="So many copies of the request.")] = None
    gang: Annotated[int | None, option(metavar="N", min=1, help="Copies held at once. Default: all.")] = None
    stage: Annotated[
        Texts, option(metavar="'KEY=VALUE ...'", help="Such as 'cpus=8 duration=1h'. Repeatable.")
    ] = None
    arrange: Annotated[Text, option(metavar="HOW", help="Stages: all, any, order or order-no-gap.")] = None
    repeat: Annotated[Text, option(metavar="daily|weekly|never", help="By the local calendar.")] = None
    until: Annotated[Text, option(metavar="DAY", help="The last day of the repeat.")] = None
    zone: Annotated[Text, option(metavar="NAME", help="Such as Europe/Paris. Default: local.")] = None
    allow: Annotated[Texts, option(metavar="USER,@GROUP", help="Who else may run jobs in it.")] = None
    deny: Annotated[Texts, option(metavar="USER,@GROUP", help="Who may not, even if allowed.")] = None
    hosts: Annotated[Texts, option(metavar="n[01-04]", help="Hosts to maintain. For admins.")] = None


def _with_reserving_options(command: Callable[..., None]) -> Callable[..., None]:
    """Those of a job, but for the few that mean nothing to a reservation."""
    expanded = with_option_groups(command)

    @wraps(expanded)
    def trimmed(**values: Any) -> None:
        expanded(**values, **dict.fromkeys(_FOR_JOBS))

    kept = [
        each.replace(annotation=_REWORDED.get(each.name, each.annotation))
        for each in inspect.signature(expanded).parameters.values()
        if each.name not in _FOR_JOBS
    ]
    trimmed.__signature__ = inspect.Signature(kept)  # type: ignore[attr-defined]
    return trimmed


@app.command()
@_with_reserving_options
def add(terms: TermOptions, wants: WantOptions, as_json: common.Json = False) -> None:
    """Book a window, and print its id. Run jobs in it with `broker submit --reservation ID`."""
    options = _options(terms, wants)
    status = common.run(lambda connection: ReservationCalls(connection).reserve(**options))
    _echo(status, terms.zone)
    if as_json:
        output.print_json(status)
    else:
        output.line(str(status.id))


@app.command()
@_with_reserving_options
def update(
    reservation_id: Annotated[int, typer.Argument(metavar="ID", min=1, show_default=False)],
    terms: TermOptions,
    wants: WantOptions,
    as_json: common.Json = False,
) -> None:
    """Change what is named. If that is refused, the reservation stays as it was."""
    changes = _options(terms, wants)
    if all(value is None for value in changes.values()):
        raise typer.BadParameter("Name something to change, such as --duration.")
    status = common.run(
        lambda connection: ReservationCalls(connection).update_reservation(reservation_id, **changes)
    )
    _echo(status, terms.zone)
    if as_json:
        output.print_json(status)


@app.command()
def remove(
    ids: Annotated[list[int], typer.Argument(metavar="ID...", min=1, show_default=False)],
    as_json: common.Json = False,
) -> None:
    """Give reservations up. Their jobs are cancelled."""
    removed: list[ReservationStatus] = []

    async def remove_all(calls: ReservationCalls) -> bool:
        has_failed = False
        for reservation_id in dict.fromkeys(ids):
            try:
                removed.append(await calls.remove_reservation(reservation_id))
                if not as_json:
                    output.line(f"Removed reservation {reservation_id}.")
            except BrokerError as error:
                if error.code not in (Code.NOT_FOUND, Code.FORBIDDEN):
                    raise
                output.error(str(error))
                has_failed = True
        return has_failed

    has_failed = common.run(lambda connection: remove_all(ReservationCalls(connection)))
    if as_json:
        output.print_json(removed)
    if has_failed:
        raise typer.Exit(1)


@app.command("list")
def list_reservations(
    ids: Annotated[list[int] | None, typer.Argument(metavar="[ID]...", min=1, show_default=False)] = None,
    user: Annotated[Text, option("--user", "-u", metavar="NAME", help="Only this owner's.")] = None,
    finished: Annotated[bool, option("--all", "-a", help="Ended and removed ones too.")] = False,
    as_json: common.Json = False,
) -> None:
    """List reservations, each with its next window. Those named by id show every window."""
    found = common.run(
        lambda connection: ReservationCalls(connection).reservations(ids or (), owner=user, finished=finished)
    )
    if unknown := sorted(set(ids or ()) - {status.id for status in found}):
        raise BrokerError(f"There is no reservation {unknown[0]}.", Code.NOT_FOUND)
    if as_json:
        output.print_json(found)
        return
    if not found:
        output.note("There are no reservations.")
        return
    rows = [
        _row(status, window) for status in found for window in (ids and status.windows) or [_next(status)]
    ]
    headers = ("ID", "NAME", "OWNER", "STATE", "START", "DURATION", "REPEAT", "HOLDS", "HOSTS")
    output.print_table(headers, rows, right=("ID",))
    for status in found:
        if status.state == "degraded":
            output.line(output.plain(f"Reservation {status.id}: {status.message}"))
        if ids and (status.allow or status.deny):
            output.print_fields([("allow", " ".join(status.allow)), ("deny", " ".join(status.deny))])


def _options(terms: TermOptions, wants: WantOptions) -> ReservationOptions:
    options: dict[str, Any] = {**wants.as_keywords(), **msgspec.structs.asdict(terms)}
    for key in _FOR_JOBS:
        del options[key]
    if options["time"] and terms.duration:
        raise typer.BadParameter("It is another name for --duration. Give only one.", param_hint="--time")
    options["duration"] = options.pop("time") or parsed("--duration", parse_duration_s, terms.duration)
    options["stages"] = parsed(
        "--stage", lambda texts: [_stage(text) for text in texts], options.pop("stage")
    )
    options["arrangement"] = options.pop("arrange")
    options["hosts"] = expanded_hosts(terms.hosts) if terms.hosts else None
    for key in ("allow", "deny"):
        options[key] = ",".join(options[key]).replace(",", " ").split() if options[key] else None
    checked = {}  # each with those before it: an end with no day follows the start
    for key in ("zone", "start", "arrival", "end", "deadline", "until", "arrangement", "repeat"):
        checked[key] = options[key]
        with blamed_on("--arrange" if key == "arrangement" else f"--{key}"):
            request_fields(checked)
    return cast(ReservationOptions, options)


def _stage(text: str) -> dict[str, Any]:
    stage = {}
    try:
        for key, value in assignments([word.removesuffix(",") for word in shlex.split(text)]).items():
            if key.lower() not in _STAGE_KEYS:
                hint = did_you_mean(key, _STAGE_KEYS) or f" It takes {', '.join(_STAGE_KEYS)}."
                raise BrokerError(f"A stage has no {quoted(key)}.{hint}")
            field, kind = _STAGE_KEYS[key.lower()]
            stage[field] = msgspec.convert(value, kind, strict=False)
    except (ValueError, msgspec.ValidationError):
        raise BrokerError(
            f"{quoted(text)} is not a stage. Write, for example, 'cpus=8 duration=1h'."
        ) from None
    return stage


def _echo(status: ReservationStatus, zone: str | None) -> None:
    windows = [window for window in status.windows if window.end_ms > time.time() * 1000]
    output.note(f"Reservation {status.id} holds:")
    for window in windows[:_WINDOWS_ECHOED]:
        start, end = (format_moment(time_ms, zone) for time_ms in (window.start_ms, window.end_ms))
        output.note(output.plain(f"  {start} to {end}  {_amounts(window)} on {_hosts(window)}"))
    if more := windows[_WINDOWS_ECHOED:]:
        output.note(f"  and {len(more):,} more, until {format_moment(status.end_ms, zone)}")
    if status.state == "degraded":
        output.note(output.plain(f"It is degraded. {status.message}"))
    for note in status.notes:
        output.note(note)


def _next(status: ReservationStatus) -> WindowStatus | None:
    to_come = (window for window in status.windows if window.end_ms > time.time() * 1000)
    return next(to_come, status.windows[-1] if status.windows else None)


def _row(status: ReservationStatus, window: WindowStatus | None) -> tuple[object, ...]:
    start_ms, end_ms = (window.start_ms, window.end_ms) if window else (status.start_ms, status.end_ms)
    return (
        *(
            status.id,
            status.name or ("maintenance" if status.is_maintenance else None),
            status.owner,
            status.state,
        ),
        *(format_moment(start_ms, None), format_duration((end_ms - start_ms) / 1000)),
        None if status.repeat is Repeat.NEVER else status.repeat,
        *((_amounts(window), _hosts(window)) if window else (None, None)),
    )


def _amounts(window: WindowStatus) -> str:
    nouns = {CPUS: "core", GPUS: "GPU"}
    return ", ".join(
        format_size(n) if name == MEMORY else counted(n, nouns[name]) if name in nouns else f"{n:,} {name}"
        for name, n in window.totals.items()
    )


def _hosts(window: WindowStatus) -> str:
    import hostlist

    names: str = hostlist.collect_hostlist([grant.host for grant in window.grants])
    return names if 0 < len(names) <= _HOSTS_WIDTH else counted(len(window.grants), "host")
