"""From a request as it was sent to the definition that the planner works from."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from broker_daemon.core.descriptions import needs_from
from broker_daemon.core.sharing import shared
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs
from broker_daemon.model.reservations import Arrangement, Definition, Repeat, Stage, step_down, step_up
from broker_daemon.model.units import format_duration, parse_duration_s
from broker_daemon.model.zones import days_later, format_moment, zone_named
from broker_daemon.planner.requests import time_limits_s, without_walltime
from broker_daemon.planner.reservations.arranging import DAYS_BETWEEN
from broker_daemon.protocol.jobs import Wants
from broker_daemon.protocol.reservations import Reserve, StageWants

_RESOURCE_FIELDS = (
    *(field for field in Wants.__struct_fields__ if field != "time"),
    "count",
    "gang",
    "stages",
)
_DAY_MS = 86_400_000
_YEAR_MS = 365 * _DAY_MS
_COPIED = ("arrangement", "latest", "repeat", "until_ms")


def definition_from(request: Reserve, old: Definition | None, now_ms: int, horizon_ms: int) -> Definition:
    """`old`, with whatever the request names. The horizon is the last moment that may be reserved."""
    base = old or Definition(step_down(now_ms), 0, (Stage(Needs()),))
    named: dict[str, Any] = {
        field: value for field in _COPIED if (value := getattr(request, field)) is not None
    }
    if request.zone is not None:
        zone_named(request.zone)
        if base.repeat is Repeat.NEVER or request.repeat:  # else a change from abroad would move the series
            named["zone"] = request.zone
    elif request.repeat not in (None, Repeat.NEVER) and base.repeat is Repeat.NEVER:
        raise BrokerError("A repeat follows a local calendar. Name its time zone, such as Europe/Paris.")
    if request.hosts is not None:
        named["hosts"] = tuple(dict.fromkeys(request.hosts))
    definition = replace(base, **named, stages=_stages(request, base.stages, is_new=old is None))
    if definition.hosts and any(getattr(request, field) is not None for field in _RESOURCE_FIELDS):
        raise BrokerError("A maintenance window takes its hosts whole. Leave out the request for resources.")
    definition = _timed(request, definition, old, now_ms, horizon_ms)
    if (old is None or definition.arrival_ms != old.arrival_ms) and definition.arrival_ms < now_ms - _YEAR_MS:
        raise BrokerError(
            f"The start, {format_moment(definition.arrival_ms, definition.zone)}, is long past."
        )
    if definition != old:
        _check_period(definition, now_ms, horizon_ms)
    return definition


def _stages(request: Reserve, old: tuple[Stage, ...], is_new: bool) -> tuple[Stage, ...]:
    """What stands beside `stages` is their default, and without them it changes every stage."""
    if request.stages is None:
        return tuple(_stage(request, stage, is_new) for stage in old)
    if not request.stages:
        raise BrokerError("The list of stages is empty. Give at least one, or leave it out.")
    common = _stage(request, Stage(Needs()), is_new=True)
    return tuple(_stage(wants, common, is_new=request.cpus is None) for wants in request.stages)


def _stage(wants: StageWants, base: Stage, is_new: bool) -> Stage:
    if wants.reservation is not None:
        raise BrokerError("A reservation cannot lie inside another.")
    if wants.duration is not None and wants.time is not None:
        raise BrokerError("Give the duration once: `time` is another name for it.")
    if wants.duration is not None and not parse_duration_s(wants.duration):
        raise BrokerError("The duration must be at least a second.")
    needs = needs_from(replace(wants, time=wants.duration or wants.time), base.needs)
    if wants.cpus is not None and wants.resources is None:
        needs = replace(needs, resources=())
    if is_new and wants.gpus and wants.cpus is None:
        needs = replace(needs, cpus=wants.gpus)  # or only one job at a time could use those GPUs
    count = wants.count or base.count
    gang = wants.gang or (count if base.gang == base.count else base.gang)
    if count % gang:
        raise BrokerError(f"The count, {count:,}, must be a multiple of the gang size, {gang:,}.")
    stage = Stage(shared(needs), count, gang)
    return _lasting(stage, needs.time_limit_s or 0) if wants.duration and not wants.resources else stage


def _lasting(stage: Stage, duration_s: int) -> Stage:
    requests = tuple(without_walltime(request) for request in stage.needs.resources)
    return replace(stage, needs=shared(replace(stage.needs, time_limit_s=duration_s, resources=requests)))


def _timed(
    request: Reserve, definition: Definition, old: Definition | None, now_ms: int, horizon_ms: int
) -> Definition:
    is_flexible = request.arrival_ms is not None or request.deadline_ms is not None
    if request.start_ms is not None and request.arrival_ms is not None:
        raise BrokerError("Give either a start, or an arrival from which the site picks one.")
    if request.end_ms is not None and is_flexible:
        raise BrokerError("An end goes with a start. With an arrival or a deadline, give a duration.")
    names_start = request.start_ms is not None or request.end_ms is not None
    is_fixed = not is_flexible and (names_start or definition.is_fixed)
    given_ms = request.arrival_ms if request.start_ms is None else request.start_ms
    arrival_ms = definition.arrival_ms if given_ms is None else step_up(given_ms)
    definition = replace(definition, arrival_ms=arrival_ms, is_fixed=is_fixed)
    if request.end_ms is not None:
        return _ending(request, definition, step_down(request.end_ms))
    if any(None in time_limits_s(stage.needs) for stage in definition.stages):
        raise BrokerError("Say how long the reservation lasts: give a duration, or a start and an end.")
    if request.deadline_ms is not None:
        return replace(definition, deadline_ms=step_down(request.deadline_ms))
    if old and is_fixed == old.is_fixed and (not is_fixed or _span_ms(definition) == _span_ms(old)):
        return replace(definition, deadline_ms=old.deadline_ms + is_fixed * (arrival_ms - old.arrival_ms))
    if is_fixed:
        return replace(definition, deadline_ms=arrival_ms + _span_ms(definition))
    if definition.latest or definition.repeat is not Repeat.NEVER:
        raise BrokerError("A reservation that repeats, or lies as late as possible, needs a deadline.")
    return replace(definition, deadline_ms=step_down(horizon_ms))


def _ending(request: Reserve, definition: Definition, end_ms: int) -> Definition:
    if end_ms <= definition.arrival_ms:
        raise BrokerError(f"The end, {format_moment(end_ms, definition.zone)}, must be after the start.")
    duration_s, stages = (end_ms - definition.arrival_ms) // 1000, definition.stages
    if not definition.is_pinned:
        stages = tuple(_lasting(s, duration_s) if None in time_limits_s(s.needs) else s for s in stages)
        return replace(definition, deadline_ms=end_ms, stages=stages)
    asked_s = stages[0].needs.time_limit_s
    if (request.duration or request.time) and asked_s != duration_s:
        raise BrokerError(
            f"From the start to the end is {format_duration(duration_s)}, which is not the duration. "
            "Leave one out, or give a deadline to let the site pick the time."
        )
    return replace(definition, deadline_ms=end_ms, stages=(_lasting(stages[0], duration_s),))


def _span_ms(definition: Definition, choose: Callable[[Iterable[int]], int] = max) -> int:
    """How long the stages take, each with the alternative that `choose` picks."""
    durations = [choose(each or 0 for each in time_limits_s(stage.needs)) for stage in definition.stages]
    if definition.arrangement is Arrangement.ANY:
        return 1000 * choose(durations)
    return 1000 * (max if definition.arrangement is Arrangement.ALL else sum)(durations)


def _check_period(definition: Definition, now_ms: int, horizon_ms: int) -> None:
    zone, last_ms = definition.zone, definition.deadline_ms
    if definition.deadline_ms - definition.arrival_ms < (needed_ms := _span_ms(definition, min)):
        start, end = (format_moment(time_ms, zone) for time_ms in (definition.arrival_ms, last_ms))
        raise BrokerError(
            f"From {start} to {end} is less than the {format_duration(needed_ms / 1000)} that it takes. "
            "Give a later deadline, or a shorter duration."
        )
    if definition.repeat is not Repeat.NEVER:
        last_ms = _check_repeat(definition)
    if last_ms <= now_ms:
        raise BrokerError(f"It would be over by {format_moment(last_ms, zone)}, which is in the past.")
    if last_ms > horizon_ms:
        raise BrokerError(
            f"Reservations at this site lie between now and {format_moment(horizon_ms, zone)}.", Code.REFUSED
        )


def _check_repeat(definition: Definition) -> int:
    """Returns when the series is over."""
    if definition.until_ms is None:
        raise BrokerError("A repeat needs a last day. Give it with --until.")
    if definition.until_ms <= definition.arrival_ms:
        raise BrokerError("The last day of the repeat is before its first. Give a later --until.")
    days = DAYS_BETWEEN[definition.repeat]
    next_ms = max(
        days_later(definition.arrival_ms, days, definition.zone), definition.arrival_ms + days * _DAY_MS
    )
    if definition.deadline_ms > next_ms:
        raise BrokerError(f"A {definition.repeat} repeat must be over before its next occurrence begins.")
    return max(definition.until_ms, definition.deadline_ms)
