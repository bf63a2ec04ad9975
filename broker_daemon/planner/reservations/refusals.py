"""Why a window was not found: the rule, the time and the amount."""

from bisect import bisect_left

from broker_daemon.model.bitsets import union, without
from broker_daemon.model.needs import CPUS, MEMORY, Grant
from broker_daemon.model.reservations import STEP_MS
from broker_daemon.model.spelling import counted, listed
from broker_daemon.model.units import format_duration
from broker_daemon.model.zones import format_moment
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.explaining.amounts import amount_of, number_of
from broker_daemon.planner.explaining.reasons import host_names
from broker_daemon.planner.explaining.refusals import asked_of_host
from broker_daemon.planner.reservations.arranging import Period
from broker_daemon.planner.reservations.quota import Breach, Rule
from broker_daemon.planner.reservations.search import Obstacle, Search, WindowRequest
from broker_daemon.planner.reservations.vacancy import Vacancy


def refusal(search: Search, period: Period) -> str:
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
    span = format_duration(search.quota.memory_ms / 1000)
    return (
        f"{breach.rule}: over the {span} from {when}, {owner} would hold {held} on average, "
        f"and may hold {allowed}."
    )


def _average_of(resource: str, amount: float) -> str:
    if resource == MEMORY or amount == int(amount):
        return amount_of(resource, int(amount))
    return f"{amount:,.2f}".rstrip("0").rstrip(".") + amount_of(resource, 2).removeprefix("2")


def _over_capacity(search: Search, obstacle: Obstacle) -> str:
    request, start_ms, _ = obstacle
    slots = search.vacancy(request.demand, start_ms, start_ms + request.duration_ms).slots
    rises = sorted({start_ms, *(max(slot.window.start_ms, start_ms) for slot in slots)})
    index = bisect_left(
        rises, True, key=lambda time_ms: not search.fits(request, start_ms, time_ms + STEP_MS)
    )
    at_ms = rises[min(index, len(rises) - 1)]
    vacancy = search.vacancy(request.demand, start_ms, at_ms + STEP_MS)
    text = f"{Rule.OVERCOMMIT}: at {format_moment(at_ms, search.reservation.definition.zone)}, "
    text += _lacking(search.schedule.cluster, request, vacancy)
    others = {slot.reservation.id for slot in vacancy.slots if slot.hosts & request.demand.hosts}
    if others := others - {search.reservation.id}:
        ids = listed([str(each) for each in sorted(others)])
        text += f" Reservation {ids} is there." if len(others) == 1 else f" Reservations {ids} are there."
    return text


def _lacking(cluster: Cluster, request: WindowRequest, vacancy: Vacancy) -> str:
    demand, copies, alternative = request.demand, request.copies, request.demand.alternative
    if demand.named_hosts:
        kinds = cluster.hosts.kinds.items()
        free = union(vacancy.room(hosts, demand.whole(kind)) for kind, hosts in kinds)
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
