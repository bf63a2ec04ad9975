"""Steps: commands that run inside a running job, with their input and output carried over the bus."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import TypeVar

from broker_daemon.client.host_calls import JobHost
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ostext import to_wire
from broker_daemon.protocol import calls
from broker_daemon.protocol.envelope import Empty

A = TypeVar("A")

KEEP_ALIVE_S = 1.0
OUTAGE_S = 120.0  # by then the host has given the step up, unless its site is very patient
_CLOSE_PATIENCE_S = 3.0


class Step:
    """Made by `running_step`. One task may read while another writes."""

    def __init__(self, host: JobHost, name: str, outage_s: float) -> None:
        self._host, self._name, self._outage_s = host, name, outage_s
        self._stdin = self._stdout = self._stderr = 0
        self._serials = count()

    async def read(self) -> calls.StepOutput:
        """Wait for some output. The last has `end` set. A step that is not read from is held up."""
        while True:
            output = await self._ask(calls.ReadStep(self._name, self._stdout, self._stderr), calls.StepOutput)
            self._stdout += len(output.stdout)
            self._stderr += len(output.stderr)
            if output.stdout or output.stderr or output.end:
                return output

    async def write(self, data: bytes, *, last: bool = False) -> bool:
        """Send input, and with `last` its end. False once the step takes no more."""
        rest = memoryview(data)
        while True:
            piece = bytes(rest[: calls.MAX_PIECE_BYTES])
            request = calls.WriteStep(self._name, self._stdin, piece, last and len(piece) == len(rest))
            taken = await self._ask(request, calls.InputTaken)
            rest, self._stdin = rest[taken.offset - self._stdin :], taken.offset
            if taken.closed or not (rest or last):
                return not taken.closed

    async def send_signal(self, number: int) -> None:
        await self._ask(calls.SignalStep(self._name, number, next(self._serials)), Empty)

    async def resize(self, rows: int, columns: int) -> None:
        await self._ask(calls.ResizeStep(self._name, (rows, columns)), Empty)

    async def _ask(self, call: calls.Call, answer: type[A]) -> A:
        return await self._host.ask(call, answer, outage_s=self._outage_s, start_s=self._outage_s)


@asynccontextmanager
async def running_step(
    host: JobHost,
    command: Sequence[str],
    *,
    variables: Mapping[str, str] | None = None,
    directory: str | None = None,
    terminal: tuple[int, int] | None = None,
    ends_job: bool = False,
    ends_with_client: bool = True,
    start_s: float = 0,
) -> AsyncIterator[Step]:
    """Start a command, waiting up to `start_s` for the job to run. Leaving the block kills it.

    Without `ends_with_client`, both sides ride out an outage of any length.
    """
    name, outage_s = os.urandom(12).hex(), OUTAGE_S if ends_with_client else math.inf
    start = calls.StartStep(
        name,
        tuple(map(to_wire, command)),
        {to_wire(key): to_wire(value) for key, value in (variables or {}).items()},
        directory and to_wire(directory),
        terminal,
        ends_job,
        ends_with_client,
    )
    # One who will not wait for the job's start is also told at once that the site is down.
    await host.ask(start, Empty, outage_s=min(outage_s, start_s), start_s=start_s)
    try:
        async with kept_alive(host, name):
            yield Step(host, name, outage_s)
    finally:
        with suppress(BrokerError, TimeoutError):
            async with asyncio.timeout(_CLOSE_PATIENCE_S):
                await host.ask(calls.CloseStep(name), Empty, outage_s=_CLOSE_PATIENCE_S)


@asynccontextmanager
async def kept_alive(host: JobHost, step: str | None = None) -> AsyncIterator[None]:
    """Keep an interactive job, or a step whose reader is slow, from being taken for deserted."""

    async def remind() -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            with suppress(BrokerError):
                await host.ask(calls.KeepAlive(step), Empty)

    reminding = asyncio.create_task(remind())
    try:
        yield
    finally:
        reminding.cancel()
