"""Changing the course of jobs. An id that could not be changed is named in the answer's `problems`."""

import asyncio
from collections.abc import Iterable
from typing import TypeVar, Unpack

from msgspec.structs import replace

from broker_daemon.client.connection import Calls
from broker_daemon.client.following import Filter, id_batches, parse_states
from broker_daemon.client.offers import make_update
from broker_daemon.client.options import Changes, JobIds
from broker_daemon.client.paging import pages
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.signals import parse_signal
from broker_daemon.protocol.envelope import Operation
from broker_daemon.protocol.jobs import (
    CANCEL,
    HOLD,
    RELEASE,
    REQUEUE,
    SIGNAL,
    UPDATE,
    Requeue,
    SendSignal,
    Steer,
    Steered,
    Update,
)

Q = TypeVar("Q")

_JOBS_AT_ONCE = 2000  # the daemon answers nobody else while it steers them
_ABOUT_ONE_JOB = (Code.NOT_FOUND, Code.FORBIDDEN, Code.CONFLICT, Code.REFUSED)


class SteerCalls(Calls):
    async def cancel(self, ids: JobIds | None = None, **where: Unpack[Filter]) -> Steered:
        """Cancel the jobs named, or else your own that match. `name="*"` is all of them."""
        return await self._steer(CANCEL, ids, where)

    async def hold(self, ids: JobIds | None = None, **where: Unpack[Filter]) -> Steered:
        """Keep waiting jobs from starting."""
        return await self._steer(HOLD, ids, where)

    async def release(self, ids: JobIds | None = None, **where: Unpack[Filter]) -> Steered:
        """Let held jobs start."""
        return await self._steer(RELEASE, ids, where)

    async def requeue(self, ids: JobIds, *, only_failed: bool = False) -> Steered:
        """Run jobs again under the same id, or only those of their tasks that did not succeed."""
        requests = (Requeue(batch, "failed" if only_failed else None) for batch in id_batches(ids))
        return await self._each(REQUEUE, requests)

    async def signal(self, ids: JobIds, signal: str | int, *, to_steps: bool = False) -> Steered:
        """Send running jobs a signal, or with `to_steps` the commands that `exec` started in them."""
        number = parse_signal(signal)
        return await self._each(SIGNAL, (SendSignal(batch, number, to_steps) for batch in id_batches(ids)))

    async def update(self, ids: JobIds, **changes: Unpack[Changes]) -> Steered:
        """Change what waiting jobs ask for. An admin can also change a running job's `time`."""
        request, total = make_update(0, **changes), Steered(0, [])
        for batch in id_batches(ids):
            for answer in await asyncio.gather(*(self._update(replace(request, id=each)) for each in batch)):
                _add(total, answer)
        return total

    async def _update(self, request: Update) -> Steered:
        try:
            return await self.connection.call(UPDATE, request)
        except BrokerError as error:
            if error.code not in _ABOUT_ONE_JOB:
                raise
            return Steered(0, [str(error)])

    async def _steer(
        self, operation: Operation[Steer, Steered], ids: JobIds | None, where: Filter
    ) -> Steered:
        request = Steer(**{**where, "states": parse_states(where.get("states"))})  # type: ignore[arg-type]
        if ids is not None:  # to the daemon, no ids means every job; here an empty list must mean none
            requests = [replace(request, ids=batch) for batch in id_batches(ids)]
            # A pipeline's later jobs are cancelled first, or the end of the earlier ones might start them.
            return await self._each(operation, requests[::-1] if operation is CANCEL else requests)
        if not any(where.values()):
            raise BrokerError("Say which jobs: give ids, or a name, state, queue or owner.")
        total, request.limit = Steered(0, []), _JOBS_AT_ONCE
        async for answer in pages(self.connection, operation, request):
            _add(total, answer)
        return total

    async def _each(self, operation: Operation[Q, Steered], requests: Iterable[Q]) -> Steered:
        total = Steered(0, [])
        for request in requests:
            _add(total, await self.connection.call(operation, request))
        return total


def _add(total: Steered, answer: Steered) -> None:
    total.changed += answer.changed
    total.problems += answer.problems
