"""Peer sites."""

from broker_daemon.client.connection import Calls
from broker_daemon.client.options import JobIds, as_tuple
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.jobs import Steered
from broker_daemon.protocol.peers import LIST_PEERS, RECLAIM, PeerStatus, Reclaim


class PeerCalls(Calls):
    async def sites(self) -> list[PeerStatus]:
        """Each peer, with its state and the work lent and borrowed."""
        return (await self.connection.call(LIST_PEERS, Empty())).peers

    async def reclaim(self, site: str, ids: JobIds = ()) -> Steered:
        """Take tasks back from a peer that is gone for good. If it is not, they may run twice."""
        return await self.connection.call(RECLAIM, Reclaim(site, as_tuple(ids)))
