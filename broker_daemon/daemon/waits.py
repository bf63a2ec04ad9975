"""Requests that are answered when jobs end. They are not stored: after a restart the client asks again."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from broker_daemon.core.ledger import Ledger
from broker_daemon.daemon.outbox import Address, Outbox
from broker_daemon.daemon.queries import Queries
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import Job
from broker_daemon.model.principals import Caller, Principal
from broker_daemon.protocol.jobs import Progress, Wait

MAX_AWAITED = 500_000  # ids, for one login


@dataclass(slots=True, eq=False)
class _Waiter:
    address: Address
    caller: Caller
    selectors: list[Selector]
    sizes: list[int]
    unfinished: dict[int, list[Selector]]
    timer: asyncio.TimerHandle | None = None


class Waits:
    def __init__(self, queries: Queries, outbox: Outbox, ledger: Callable[[], Ledger]) -> None:
        self._queries = queries
        self._outbox = outbox
        self._ledger = ledger
        self._by_job: dict[int, dict[_Waiter, None]] = {}
        self._awaited: Counter[Principal] = Counter()

    def add(self, address: Address, caller: Caller, request: Wait) -> None:
        """Like `notice`, call this only between turns, when the ledger and the store agree."""
        if self._awaited[caller.principal] + len(request.ids) > MAX_AWAITED:
            raise BrokerError("You are waiting for too many jobs at once.", Code.BUSY)
        selectors = [Selector.parse(text) for text in request.ids]
        waiter = _Waiter(address, caller, selectors, [self._size(selector) for selector in selectors], {})
        for selector in selectors:
            if self._tasks_left(selector):
                waiter.unfinished.setdefault(selector.job_id, []).append(selector)
                self._by_job.setdefault(selector.job_id, {})[waiter] = None
        self._awaited[caller.principal] += len(selectors)
        if waiter.unfinished:
            waiter.timer = asyncio.get_running_loop().call_later(request.patience_s, self._answer, waiter)
        else:
            self._answer(waiter)

    def notice(self, changed: Iterable[Job]) -> None:
        for job in changed if self._by_job else ():
            for waiter in list(self._by_job.get(job.id, ())):
                if not any(map(self._tasks_left, waiter.unfinished[job.id])):
                    del waiter.unfinished[job.id]
                    self._unlist(waiter, job.id)
                    if not waiter.unfinished:
                        self._answer(waiter)

    def _size(self, selector: Selector) -> int:
        job = None if selector.tasks else self._ledger().jobs.get(selector.job_id)
        every = (job or self._queries.job(selector)).indices
        return indices.count(indices.common(every, selector.tasks) if selector.tasks else every)

    def _tasks_left(self, selector: Selector) -> int:
        ledger = self._ledger()
        job = ledger.jobs.get(selector.job_id)
        if job is None:
            return 0
        if not selector.tasks:
            return indices.count(job.unstarted) + len(ledger.live_tasks(job.id))
        unstarted = indices.common(job.unstarted, selector.tasks)
        return indices.count(unstarted) + len(ledger.live_among(job, selector.tasks))

    def _answer(self, waiter: _Waiter) -> None:
        if waiter.timer:
            waiter.timer.cancel()
        self._awaited[waiter.caller.principal] -= len(waiter.selectors)
        for job_id in waiter.unfinished:
            self._unlist(waiter, job_id)
        left = sum(self._tasks_left(each) for selectors in waiter.unfinished.values() for each in selectors)
        progress = Progress(not waiter.unfinished, sum(waiter.sizes), sum(waiter.sizes) - left, [])
        try:
            if progress.done:
                queries, viewer = self._queries, self._queries.viewer(waiter.caller)
                progress.jobs = [
                    queries.status(viewer, queries.job(each), each.tasks) for each in waiter.selectors
                ]
                # One that ended early in the wait may have been requeued since.
                if any(map(self._tasks_left, waiter.selectors)):
                    progress.done, progress.jobs = False, []
            self._outbox.reply(waiter.address, progress)
        except BrokerError as error:
            self._outbox.refuse(waiter.address, error)

    def _unlist(self, waiter: _Waiter, job_id: int) -> None:
        waiters = self._by_job[job_id]
        del waiters[waiter]
        if not waiters:
            del self._by_job[job_id]
