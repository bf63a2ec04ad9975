"""Showing what the fair order has learnt, and carrying it over a restart."""

import msgspec

from broker_daemon.core.events import Handlers
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Caller
from broker_daemon.planner.order import QueueOrder
from broker_daemon.policies.fair.order import FairOrder, Memory
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.shares import SHARES, Shares


class SharesService:
    def __init__(self, order: QueueOrder) -> None:
        self._order = order if isinstance(order, FairOrder) else None

    def handlers(self) -> Handlers:
        return {SHARES: self._shares}

    def snapshot(self, now_ms: int) -> bytes | None:
        """None when the order keeps nothing."""
        return None if self._order is None else msgspec.json.encode(self._order.memory(now_ms))

    def restore(self, snapshot: bytes) -> None:
        """Call before the planner's bookings are restored."""
        if self._order is not None:
            self._order.remember(msgspec.json.decode(snapshot, type=Memory))

    def _shares(self, caller: Caller, _: Empty, now_ms: int) -> Shares:
        if self._order is None:
            raise BrokerError(
                'This site\'s queue order keeps no fair shares. The order "fair" does.', Code.CONFLICT
            )
        return self._order.shares(now_ms)
