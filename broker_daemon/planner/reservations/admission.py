"""Grants a reservation whole, or refuses it with the rule, the time, the amount and a window that is free."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from broker_daemon.model.bitsets import union, without
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import CPUS, MEMORY, Grant
from broker_daemon.model.reservations import STEP_MS, Definition, Repeat, step_down
from broker_daemon.model.spelling import counted
from broker_daemon.model.units import format_duration
from broker_daemon.model.zones import format_moment
from broker_daemon.planner.cluster import Cluster
from broker_daemon.planner.reasons import host_names
from broker_daemon.planner.refusals import asked_of_host
from broker_daemon.planner.reservations.arranging import Arranger, Period, periods_of
from broker_daemon.planner.reservations.diary import Slot
from broker_daemon.planner.reservations.search import Obstacle, OutOfBudget, Search, Wish
from broker_daemon.planner.reservations.sharing import Breach, Rule
from broker_daemon.planner.reservations.vacancy import Vacancy
from broker_daemon.planner.timeline import SOMEDAY
from broker_daemon.planner.words import amount_of, listed, number_of

# In units of work, of which a search does two or three in a microsecond.
_THOROUGH = 70_000
_HASTY = 50_000
_HASTY_PER_HOST = 40  # whatever the size of the site, a search may look at all its hosts a few times
_PER_OCCURRENCE = 2000  # seldom used up, but a series that fits must not be refused for its length
_PER_OCCURRENCE_OFFERED = 300

_NOT_ALL_TRIED = " So much is booked that not every start was tried: a part of the period may yet have room."


def admit(search: Search, horizon_ms: int) -> list[Slot]:
    """The windows are in the diary when this returns. When it raises, the diary is as it was."""
    cluster, definition = search.diary.cluster, search.reservation.definition
    periods = _still_to_come(search, definition)
    if not periods:
        raise BrokerError("No occurrence would be left to come. Give a later --until, or remove it.")
    search.allow(_THOROUGH + _PER_OCCURRENCE * len(periods), _hasty(cluster))
    arranger, work_before = Arranger(search), cluster.work_done
    try:
        if (failed := arranger.arrange(definition, periods)) is None:
            return arranger.slots
        cluster.grant(4 * _hasty(cluster))  # it halves its way to the moment, so it needs few looks
        reason = _reason(search, failed) + _NOT_ALL_TRIED * search.has_skipped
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
    now_ms, periods = search.diary.cluster.now_ms, list(periods_of(definition))
    if definition.repeat is not Repeat.NEVER and not definition.is_pinned and search.reservation.windows:
        held_ms = search.reservation.windows[-1].start_ms
        is_running = search.reservation.windows[-1].end_ms >= step_down(now_ms)
        periods = [period for period in periods if is_running or period.arrival_ms > held_ms]
    return [period for period in periods if period.deadline_ms > now_ms]


def _reason(search: Search, period: Period) -> str:
    zone, obstacle = search.reservation.definition.zone, search.obstacle
    if obstacle is None:
        return f"Too little time is left before {format_moment(period.deadline_ms, zone)}."
    if obstacle.breach:
        return _over_quota(search, obstacle.breach)
    return _over_capacity(search, obstacle)


def _over_quota(search: Search, breach: Breach) -> str:
    owner, when = search.reservation.owner, format_moment(breach.at_ms, search.reservation.definition.zone)
    held, allowed = (_average_of(breach.resource, amount) for amount in (breach.amount, breach.allowed))
    if breach.rule is Rule.INSTANT:
        return f"{breach.rule}: at {when}, {owner} would hold {held}, and may hold {allowed}."
    span = format_duration(search.sharing.memory_ms / 1000)
    return (
        f"{breach.rule}: over the {span} from {when}, {owner} would hold {held} on average, "
        f"and may hold {allowed}."
    )


def _average_of(resource: str, amount: float) -> str:
    if resource == MEMORY or amount == int(amount):
        return amount_of(resource, int(amount))
    return f"{amount:,.2f}".rstrip("0").rstrip(".") + amount_of(resource, 2).removeprefix("2")


def _over_capacity(search: Search, obstacle: Obstacle) -> str:
    wish, start_ms, _ = obstacle
    slots = search.vacancy(wish.demand, start_ms, start_ms + wish.duration_ms).slots
    rises = sorted({start_ms, *(max(slot.window.start_ms, start_ms) for slot in slots)})
    index = bisect_left(rises, True, key=lambda time_ms: not search.fits(wish, start_ms, time_ms + STEP_MS))
    at_ms = rises[min(index, len(rises) - 1)]
    vacancy = search.vacancy(wish.demand, start_ms, at_ms + STEP_MS)
    text = f"{Rule.OVERCOMMIT}: at {format_moment(at_ms, search.reservation.definition.zone)}, "
    text += _lacking(search.diary.cluster, wish, vacancy)
    others = {slot.reservation.id for slot in vacancy.slots if slot.hosts & wish.demand.hosts}
    if others := others - {search.reservation.id}:
        ids = listed([str(each) for each in sorted(others)])
        text += f" Reservation {ids} is there." if len(others) == 1 else f" Reservations {ids} are there."
    return text


def _lacking(cluster: Cluster, wish: Wish, vacancy: Vacancy) -> str:
    demand, copies, alternative = wish.demand, wish.copies, wish.demand.alternative
    if demand.named_hosts:
        kinds = cluster.hosts.kinds.items()
        free = union(
            vacancy.room(hosts, demand.of_host({r: n for r, n in kind if n})) for kind, hosts in kinds
        )
        taken = without(demand.hosts, free)
        return f"{counted(taken.bit_count(), 'host')} would be in use: {host_names(cluster, taken)}."
    cores = Grant("", {CPUS: alternative.fewest_cores * copies})
    for name, amount in demand.counters_for((cores,), copies).items():
        if amount > vacancy.counters[name]:
            return (
                f"it needs {amount_of(name, amount)}, and {max(vacancy.counters[name], 0):,} would be free."
            )
    if not demand.hosts:
        closed = union(match.hosts for match in demand.matches(alternative.cores_on_a_host()))
        if not closed:
            return "no host of the site could hold it."
        return f"the hosts that it needs are down or drained: {host_names(cluster, closed)}."
    matches = demand.matches(alternative.needs.cpus)
    each = {**(matches[0].consumed if matches else {}), **asked_of_host(alternative.needs)}
    on_a_host = {**each, CPUS: alternative.cores_on_a_host()}
    hosts = f"the {counted(demand.hosts.bit_count(), 'host')} that it may use"
    for resource, amount in on_a_host.items():
        in_all, most = vacancy.free(demand.hosts, resource)
        total = cores.resources.get(resource, amount * copies)
        if total > in_all:
            left = number_of(resource, in_all)
            return f"it needs {amount_of(resource, total)}, and {hosts} would have {left} free."
        if amount > most:
            return (
                f"it needs {amount_of(resource, amount)} on one host, and none of {hosts} "
                f"would have more than {number_of(resource, most)} free."
            )
    free_cores = amount_of(CPUS, vacancy.free(demand.hosts, CPUS)[0])
    return f"the {free_cores} that would be free on {hosts} do not make up the request."


def _offer(arranger: Arranger, failed: Period, horizon_ms: int) -> str:
    search, zone = arranger.search, arranger.search.reservation.definition.zone
    if search.obstacle and not search.obstacle.wish.demand.hosts:
        return "No window can be promised until a host that could hold it is back."
    with suppress(OutOfBudget):
        if span := _earliest_accepted(arranger, failed, horizon_ms):
            start, end = (format_moment(time_ms, zone) for time_ms in span)
            first = "Jobs run in it, and would have to be cancelled for it to move. " * bool(search.familiar)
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
