"""Tells people that a reservation has lost capacity, in the commands that they use every day."""

from broker_daemon.cli import output
from broker_daemon.client.connection import Connection
from broker_daemon.model.reservations import degraded_note
from broker_daemon.protocol.reservations import LIST_RESERVATIONS, ListReservations

_MOST_NAMED = 5


async def warn_of_degraded(
    connection: Connection, *, owner: str | None = None, ids: tuple[int, ...] = ()
) -> None:
    page = await connection.call(LIST_RESERVATIONS, ListReservations(ids, owner, degraded=True))
    for reservation in page.reservations[:_MOST_NAMED]:
        output.note(degraded_note(reservation.id))
    if len(page.reservations) > _MOST_NAMED:
        output.note("More reservations are degraded. See `broker reserve list`.")
