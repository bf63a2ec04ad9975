"""Grants a reservation whole, or refuses it with the rule, the time, the amount and a window that is free."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.reservations import STEP_MS, Definition, Repeat, step_down
from broker_daemon.model.zones import format_moment
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.timeline import SOMEDAY
from broker_daemon.planner.reservations.arranging import Arranger, Period, periods_of
from broker_daemon.planner.reservations.refusals import refusal
from broker_daemon.planner.reservations.schedule import Slot
from broker_daemon.planner.reservations.search import OutOfBudget, Search

# In units of work, of which a search does two or three in a microsecond.
_THOROUGH = 70_000
_HASTY = 50_000
_HASTY_PER_HOST = 40  # whatever the size of the site, a search may look at all its hosts a few times
_PER_OCCURRENCE = 2000  # seldom used up, but a series that fits must not be refused for its length
_PER_OCCURRENCE_OFFERED = 300

_NOT_ALL_TRIED = " So much is booked that not every start was tried: a part of the period may yet have room."


def admit(search: Search, horizon_ms: int) -> list[Slot]:
    """The windows are in the schedule when this returns. When it raises, the schedule is as it was."""
    cluster, definition = search.schedule.cluster, search.reservation.definition
    periods = _still_to_come(search, definition)
    if not periods:
        raise BrokerError("No occurrence would be left to come. Give a later --until, or remove it.")
    search.allow(_THOROUGH + _PER_OCCURRENCE * len(periods), _hasty(cluster))
    arranger, work_before = Arranger(search), cluster.work_done
    try:
        if (failed := arranger.arrange(definition, periods)) is None:
            return arranger.slots
        cluster.grant(4 * _hasty(cluster))  # it halves its way to the moment, so it needs few looks
        reason = refusal(search, failed) + _NOT_ALL_TRIED * search.has_skipped
        thorough = max(_THOROUGH - (cluster.work_done - work_before), 0)
        search.allow(thorough + _PER_OCCURRENCE_OFFERED * len(periods), _hasty(cluster))
        raise BrokerError(f"{reason} {_offer(arranger, failed, horizon_ms)}", Code.REFUSED)
    except OutOfBudget:
        arranger.take_back()
        raise BrokerError(
            "No time was found for this reservation, and so much is booked that not every start could be "
            "tried. Ask again for a part of its period, or for fewer stages, gangs or repeats.",
            Code.TOO_LARGE,
        ) from None
    except BaseException:
        arranger.take_back()
        raise


def _hasty(cluster: Cluster) -> int:
    return max(_HASTY, _HASTY_PER_HOST * len(cluster.hosts.by_number))


def _still_to_come(search: Search, definition: Definition) -> list[Period]:
    """A repeat is not held a second time in a period in which it already has been."""
    now_ms, periods = search.schedule.cluster.now_ms, list(periods_of(definition))
    if definition.repeat is not Repeat.NEVER and not definition.is_pinned and search.reservation.windows:
        held_ms = search.reservation.windows[-1].start_ms
        is_running = search.reservation.windows[-1].end_ms >= step_down(now_ms)
        periods = [period for period in periods if is_running or period.arrival_ms > held_ms]
    return [period for period in periods if period.deadline_ms > now_ms]


def _offer(arranger: Arranger, failed: Period, horizon_ms: int) -> str:
    search, zone = arranger.search, arranger.search.reservation.definition.zone
    if search.obstacle and not search.obstacle.request.demand.hosts:
        return "No window can be promised until a host that could hold it is back."
    with suppress(OutOfBudget):
        if span := _earliest_accepted(arranger, failed, horizon_ms):
            start, end = (format_moment(time_ms, zone) for time_ms in span)
            first = "Jobs run in it, and would have to be cancelled for it to move. " * bool(search.preferred)
            which = "A" if search.has_skipped else "The earliest"
            return f"{first}{which} window that would be accepted is from {start} to {end}."
        if search.busy_until_ms >= SOMEDAY and search.obstacle and not search.obstacle.breach:
            return "No later window can be promised while jobs with no time limit run. Ask for less."
        if not search.has_skipped:
            return "No later window would be accepted. Ask for less."
    arranger.take_back()
    return "No later window was found. Ask for less, or try another time."


def _earliest_accepted(arranger: Arranger, failed: Period | None, horizon_ms: int) -> tuple[int, int] | None:
    """Moves the whole series by as much as the occurrence that failed must move, until none fails."""
    search = arranger.search
    definition = replace(search.reservation.definition, latest=False)
    while failed:
        open_ended = Period(failed.occurrence, failed.arrival_ms, horizon_ms)
        if arranger.arrange(replace(definition, is_fixed=False), [open_ended]):
            return None
        start_ms, end_ms = _span(arranger.slots)
        arranger.take_back()
        if definition.repeat is Repeat.NEVER:
            return start_ms, end_ms
        arrival_ms = definition.arrival_ms + step_down(max(start_ms - failed.arrival_ms, STEP_MS))
        definition = replace(definition, arrival_ms=arrival_ms, deadline_ms=arrival_ms + end_ms - start_ms)
        if arrival_ms >= (definition.until_ms or 0):
            return None
        failed = arranger.arrange(definition, _still_to_come(search, definition))
        arranger.take_back()
    return definition.arrival_ms, definition.deadline_ms


def _span(slots: Sequence[Slot]) -> tuple[int, int]:
    return min(slot.window.start_ms for slot in slots), max(slot.window.end_ms for slot in slots)
