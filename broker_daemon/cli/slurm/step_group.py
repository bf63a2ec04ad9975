"""Passing input and signals to all the tasks of one `srun`, and gathering their output."""

import asyncio
import signal
from collections.abc import Awaitable
from typing import BinaryIO

from broker_daemon.client.steps import Step
from broker_daemon.client.streams import exit_code_of_step
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.calls import MAX_PIECE_BYTES, StepEnd, StepOutput


class Outlet:
    """One stream of one task. `by_line` holds a line back until its end has come, so that none mingle."""

    def __init__(self, file: BinaryIO | None, label: bytes, by_line: bool) -> None:
        self._file, self._label, self._by_line = file, label, by_line
        self._held = b""

    def take(self, data: bytes, is_last: bool) -> bytes:
        """Gives what `srun` is to print itself."""
        data = self._held + data
        is_due = is_last or not self._by_line or len(data) > MAX_PIECE_BYTES
        cut = len(data) if is_due else data.rfind(b"\n") + 1
        data, self._held = data[:cut], data[cut:]
        if self._label:
            data = b"".join(self._label + line for line in data.splitlines(keepends=True))
        if self._file is None:
            return data
        self._file.write(data)
        self._file.flush()
        return b""


class StepGroup(Step):
    """Several steps that `attach` can treat as one. `readers` get the input, or the content of `file`."""

    def __init__(
        self,
        steps: list[Step],
        readers: list[Step],
        outlets: list[tuple[Outlet, Outlet]],
        file: BinaryIO | None,
        *,
        stops_on_failure: bool,
    ) -> None:
        self.ends: dict[int, StepEnd] = {}  # by rank
        self._steps, self._readers, self._stops_on_failure = steps, readers, stops_on_failure
        self._takes_input = file is None
        self._outputs: asyncio.Queue[StepOutput | Exception] = asyncio.Queue(len(steps))
        chores: list[Awaitable[object]] = [self._pump(rank, *pair) for rank, pair in enumerate(outlets)]
        chores += [step.write(b"", last=True) for step in set(steps) - set(readers)]
        if file:
            chores.append(self._feed(file))
        self._chores = [asyncio.create_task(self._guard(chore)) for chore in chores]

    def close(self) -> None:
        for chore in self._chores:
            chore.cancel()

    async def read(self) -> StepOutput:
        output = await self._outputs.get()
        if isinstance(output, Exception):
            raise output
        return output

    async def write(self, data: bytes, *, last: bool = False) -> bool:
        return self._takes_input and await self._broadcast(data, last=last)

    async def send_signal(self, number: int) -> None:
        await asyncio.gather(*(step.send_signal(number) for step in self._steps))

    async def resize(self, rows: int, columns: int) -> None:
        await self._steps[0].resize(rows, columns)

    async def _guard(self, chore: Awaitable[object]) -> None:
        try:
            await chore
        except (BrokerError, OSError) as error:
            await self._outputs.put(error)

    async def _pump(self, rank: int, stdout: Outlet, stderr: Outlet) -> None:
        end = None
        while end is None:
            output = await self._steps[rank].read()
            end = output.end
            pieces = stdout.take(output.stdout, end is not None), stderr.take(output.stderr, end is not None)
            await self._outputs.put(StepOutput(*pieces))
        self.ends[rank] = end
        if len(self.ends) == len(self._steps):
            await self._outputs.put(StepOutput(end=StepEnd(max(map(exit_code_of_step, self.ends.values())))))
        elif self._stops_on_failure and exit_code_of_step(end):
            await self.send_signal(signal.SIGKILL)

    async def _feed(self, file: BinaryIO) -> None:
        is_wanted = True
        while is_wanted and (data := file.read(MAX_PIECE_BYTES)):
            is_wanted = await self._broadcast(data, last=False)
        await self._broadcast(b"", last=True)

    async def _broadcast(self, data: bytes, *, last: bool) -> bool:
        return any(await asyncio.gather(*(step.write(data, last=last) for step in self._readers)))
