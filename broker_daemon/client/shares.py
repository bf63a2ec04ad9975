"""Asking about fair share."""

from broker_daemon.client.connection import Calls
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.shares import SHARES, Shares


class ShareCalls(Calls):
    async def shares(self) -> Shares:
        """What each user and group has lately used."""
        return await self.connection.call(SHARES, Empty())
