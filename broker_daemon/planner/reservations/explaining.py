"""Why a job waits for a reservation, or behind one."""

from bisect import bisect_left
from copy import copy

from msgspec.structs import replace

from broker_daemon.model.bitsets import set_of, union
from broker_daemon.model.needs import Resources
from broker_daemon.model.units import format_duration
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.timeline import ENDLESS
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.placement.fitting import place_alternative_now, place_hierarchy, place_now
from broker_daemon.planner.placement.hierarchy import Hierarchy
from broker_daemon.planner.placement.shapes import Alternative, Shape
from broker_daemon.planner.reservations.reserved_jobs import ReservedJobs
from broker_daemon.planner.reservations.schedule import Schedule, Slot
from broker_daemon.planner.reservations.window_planner import without_queue
from broker_daemon.protocol.why import Explanation


def explain_reserved(reserved: ReservedJobs, job: Waiting, now_ms: int, is_own: bool) -> Explanation:
    slot, name = reserved.window_for(job.needs, job.owner), f"reservation {job.needs.reservation}"
    if slot is None:
        return Explanation(reasons=[f"No time is left in {name}, and it will be cancelled when that ends."])
    if slot.window.start_ms > now_ms:
        wait = format_duration((slot.window.start_ms - now_ms) / 1000)
        answer = Explanation(
            reasons=[f"It waits for {name}, which opens for it in {wait}."],
            estimated_start_ms=slot.window.start_ms,
        )
    else:
        answer = reserved.planner_of(slot).explain(
            replace(job, needs=without_queue(job.needs)), now_ms, is_own
        )
        answer.reasons = [f"Inside {name}: {reason}" for reason in answer.reasons]
        if (answer.estimated_start_ms or 0) >= slot.window.end_ms:
            answer.estimated_start_ms, answer.is_planned = None, False
            answer.reasons.append("If the jobs in its way run to their limits, this window closes first.")
    if slot.window.is_degraded:
        answer.reasons.append(
            f"The reservation is degraded. See `broker reserve list {job.needs.reservation}`."
        )
    return answer


def reservation_in_the_way(schedule: Schedule, shape: Shape) -> str | None:
    """Set when running jobs leave room for the job, and reservations do not."""
    cluster, alternative = schedule.cluster, min(shape.alternatives, key=lambda each: each.duration_ms)
    if not schedule.booked or place_now(cluster, shape):
        return None
    hosts = _hosts_if_nothing_were_reserved(cluster, alternative)
    slots = [
        slot
        for slot in schedule.overlapping(cluster.now_ms, cluster.now_ms + alternative.duration_ms)
        if hosts
        and (slot.hosts & hosts or not slot.window.counters.keys().isdisjoint(dict(shape.needs.assets)))
    ]
    if not slots:
        return None
    slot = _first_to_crowd_out(cluster, shape, alternative, slots)
    kind = "maintenance window" if slot.reservation.definition.hosts else "reservation"
    name, (start_ms, end_ms) = f"{kind} {slot.reservation.id}", (slot.window.start_ms, slot.window.end_ms)
    if start_ms <= cluster.now_ms:
        left = format_duration((end_ms - cluster.now_ms) / 1000)
        return f"What it needs is idle, but kept for {name} for another {left}."
    cause = "it has no time limit, so it might not" if alternative.duration_ms == ENDLESS else "it might not"
    wait = format_duration((start_ms - cluster.now_ms) / 1000)
    return f"There is room for it now, but {cause} end before {name} opens, in {wait}."


def _hosts_if_nothing_were_reserved(cluster: Cluster, alternative: Alternative) -> int:
    def room(hosts: int, amounts: Resources) -> int:
        for resource, amount in amounts.items():
            hosts &= cluster.hosts.free(resource).at_least(amount)
        return hosts & cluster.hosts.open

    if not alternative.groups:
        matches = alternative.matches(cluster, alternative.needs.cpus)
        return union(room(match.hosts, match.consumed) for match in matches)
    placement = place_hierarchy(Hierarchy(cluster, alternative, room), lambda _: None)
    return set_of(host.number for host, _ in placement.parts) if placement else 0


def _first_to_crowd_out(cluster: Cluster, shape: Shape, alternative: Alternative, slots: list[Slot]) -> Slot:
    """The first window that the job could not outlast the start of."""

    def is_crowded_out(slot: Slot) -> bool:
        brief = copy(alternative)
        brief.duration_ms = max(slot.window.start_ms - cluster.now_ms, 0) + 1
        return place_alternative_now(cluster, shape, brief) is None

    slots.sort(key=lambda slot: slot.window.start_ms)
    return slots[min(bisect_left(slots, True, key=is_crowded_out), len(slots) - 1)]
