"""Every call of the client, to await."""

from pathlib import Path
from typing import Self

from broker_daemon.client.ads import AdCalls
from broker_daemon.client.connection import DEFAULT_PATIENCE_S, Connection
from broker_daemon.client.jobs import JobCalls
from broker_daemon.client.output import OutputCalls
from broker_daemon.client.peers import PeerCalls
from broker_daemon.client.reservations import ReservationCalls
from broker_daemon.client.shares import ShareCalls
from broker_daemon.client.site import SiteCalls
from broker_daemon.client.why import WhyCalls
from broker_daemon.config.login import Login


class AsyncClient(
    JobCalls, SiteCalls, PeerCalls, ShareCalls, AdCalls, WhyCalls, ReservationCalls, OutputCalls
):
    """Finds its site as the `broker` command does, unless `config` names a credential file.

    A call that gets no answer for `patience_s` raises; with `math.inf` it rides out any outage.
    """

    def __init__(
        self, config: Login | Path | str | None = None, *, patience_s: float = DEFAULT_PATIENCE_S
    ) -> None:
        super().__init__(Connection.to_site(config, patience_s))

    async def close(self) -> None:
        await self.connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
