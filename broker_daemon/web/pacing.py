"""However many browsers ask, and however often, the daemon hardly notices."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic
from typing import NamedTuple

from broker_daemon.model.errors import BrokerError, Code

# Time spent waiting for answers is an upper bound on the daemon's work, so that is what is rationed.
SHARE_OF_TIME = 0.1
BURST_S = 2.0
LEAST_COST_S = 0.01
MOST_COST_S = 0.5  # longer is the network or a host, since the daemon's answers are bounded
FRESH_FOR_COSTS = 20
LEAST_FRESH_S = 0.7
MAX_UNANSWERED = 24
MAX_KEPT = 64


class Kept(NamedTuple):
    outcome: bytes | BrokerError
    at: float
    cost_s: float
    fresh_until: float


class Pacer:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._kept: OrderedDict[Hashable, Kept] = OrderedDict()
        self._unanswered: dict[Hashable, asyncio.Task[Kept]] = {}
        self._credit_s = BURST_S
        self._credited_at = clock()

    async def answer(self, question: Hashable, ask: Callable[[], Awaitable[bytes]]) -> tuple[bytes, float]:
        """The answer and its age in seconds. Equal questions share one, also while it is on its way."""
        kept = self._kept.get(question)
        # Refreshing stops at half the credit, which keeps the rest for whatever the user opens next.
        if kept is None or (self._clock() >= kept.fresh_until and self._credit() >= BURST_S / 2):
            kept = await asyncio.shield(self._unanswered.get(question) or self._start(question, ask))
        if isinstance(kept.outcome, BrokerError):
            raise BrokerError(str(kept.outcome), kept.outcome.code)
        return kept.outcome, self._clock() - kept.at

    def _start(self, question: Hashable, ask: Callable[[], Awaitable[bytes]]) -> asyncio.Task[Kept]:
        if len(self._unanswered) >= MAX_UNANSWERED or self._credit() < LEAST_COST_S:
            raise BrokerError("The dashboard is asking too much at once. It goes on in a moment.", Code.BUSY)
        self._credit_s -= LEAST_COST_S
        task = self._unanswered[question] = asyncio.create_task(self._fetch(question, ask))
        task.add_done_callback(lambda _: self._unanswered.pop(question))
        return task

    async def _fetch(self, question: Hashable, ask: Callable[[], Awaitable[bytes]]) -> Kept:
        began = self._clock()
        outcome: bytes | BrokerError
        try:
            outcome = await ask()
        except BrokerError as error:
            outcome = error
        now = self._clock()
        is_outage = isinstance(outcome, BrokerError) and outcome.code is Code.UNREACHABLE
        cost_s = LEAST_COST_S if is_outage else min(max(now - began, LEAST_COST_S), MOST_COST_S)
        # One slow answer, such as the first after a restart, does not make the question a costly one.
        usual_s = min(cost_s, self._kept[question].cost_s) if question in self._kept else cost_s
        self._credit_s = max(self._credit() - (usual_s - LEAST_COST_S), -MOST_COST_S)
        fresh_s = max(LEAST_FRESH_S, FRESH_FOR_COSTS * usual_s)
        kept = self._kept[question] = Kept(outcome, now, cost_s, now + fresh_s)
        self._kept.move_to_end(question)
        if len(self._kept) > MAX_KEPT:
            self._kept.popitem(last=False)
        return kept

    def _credit(self) -> float:
        now = self._clock()
        self._credit_s = min(self._credit_s + (now - self._credited_at) * SHARE_OF_TIME, BURST_S)
        self._credited_at = now
        return self._credit_s
