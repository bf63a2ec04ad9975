"""A reservation as people see it."""

from broker_daemon.model.reservations import Reservation, ReservationState
from broker_daemon.model.spelling import counted, listed
from broker_daemon.model.zones import format_moment
from broker_daemon.planner.explaining.amounts import amounts_of
from broker_daemon.protocol.reservations import ListReservations, ReservationStatus, WindowStatus


def span_of(reservation: Reservation) -> tuple[int, int]:
    """One that was removed before it began has no windows left, and shows what was asked for."""
    windows, definition = reservation.windows, reservation.definition
    if not windows:
        return definition.arrival_ms, definition.deadline_ms
    return windows[0].start_ms, max(window.end_ms for window in windows)


def status_of(
    reservation: Reservation, now_ms: int, query: ListReservations | None = None
) -> ReservationStatus:
    since_ms, until_ms = (query.since_ms, query.until_ms) if query else (None, None)
    windows = [
        WindowStatus(w.start_ms, w.end_ms, w.occurrence, w.stage, w.grants, w.totals(), w.is_degraded)
        for w in reservation.windows
        if (since_ms is None or w.end_ms > since_ms) and (until_ms is None or w.start_ms < until_ms)
    ]
    definition, state = reservation.definition, reservation.state(now_ms)
    start_ms, end_ms = span_of(reservation)
    return ReservationStatus(
        id=reservation.id,
        name=reservation.name,
        owner=reservation.owner,
        state=state,
        message=_message(reservation, state, now_ms),
        start_ms=start_ms,
        end_ms=end_ms,
        windows=windows,
        is_maintenance=bool(definition.hosts),
        repeat=definition.repeat,
        zone=definition.zone,
        allow=reservation.allow,
        deny=reservation.deny,
    )


def _message(reservation: Reservation, state: ReservationState, now_ms: int) -> str | None:
    if state is ReservationState.REMOVED:
        return f"Removed by {reservation.removed_by}."
    if state is not ReservationState.DEGRADED:
        return None
    first, *later = (
        window for window in reservation.windows if window.is_degraded and window.end_ms > now_ms
    )
    lack = "has hosts that are down or drained"
    if first.missing:
        lost = [f"{amounts_of(grant.resources)} on {grant.host}" for grant in first.missing]
        lack = f"has lost {listed(lost, 2)}"
    others = f" {counted(len(later), 'later window')} fell short too." if later else ""
    return (
        f"The window from {format_moment(first.start_ms, reservation.definition.zone)} {lack}, and no other "
        f"host has room.{others} Jobs can use what is left, and it is made whole when there is room again."
    )
