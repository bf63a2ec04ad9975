"""A job's output, read on the job's host, so that no file system need be shared."""

import asyncio
import math
from collections.abc import AsyncIterator

from broker_daemon.client.connection import Calls
from broker_daemon.client.host_calls import JobHost, through_daemon
from broker_daemon.model.errors import OUTAGES, BrokerError
from broker_daemon.model.jobs import ENDED
from broker_daemon.protocol.calls import OutputPiece, ReadOutput
from broker_daemon.protocol.jobs import SHOW_JOB, OneJob

_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 0.5


class OutputCalls(Calls):
    async def output(self, job_id: str | int, *, stderr: bool = False) -> bytes:
        """All that the job has written so far."""
        return b"".join([piece async for piece in self.stream_output(job_id, stderr=stderr)])

    async def stream_output(
        self, job_id: str | int, *, stderr: bool = False, follow: bool = False
    ) -> AsyncIterator[bytes]:
        """The output in pieces. With `follow`, from the job's start to its end, through any outage."""
        host = JobHost(through_daemon(self.connection), job_id)
        offset, first_size, pause_s = 0, None, _FIRST_PAUSE_S
        if follow:  # a wrong site or id is told at once
            await self.connection.call(SHOW_JOB, OneJob(job_id))
        patience = {"outage_s": math.inf, "start_s": math.inf} if follow else {"outage_s": 1.0}
        while True:
            piece = await host.ask(ReadOutput(offset, stderr), OutputPiece, **patience)
            offset = piece.offset + len(piece.data)
            first_size = piece.size if first_size is None else first_size
            if piece.data:
                pause_s = _FIRST_PAUSE_S
                yield piece.data
            if not follow and (offset >= first_size or not piece.data):
                return
            if offset >= piece.size or not piece.data:
                if piece.ended and await self._is_over_for_good(job_id, host, ReadOutput(offset, stderr)):
                    return
                await asyncio.sleep(pause_s)
                pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)

    async def _is_over_for_good(self, job_id: str | int, host: JobHost, rest: ReadOutput) -> bool:
        """An attempt's end is not the job's if a retry follows, and that may even have run by now."""
        try:
            job = await self.connection.call(SHOW_JOB, OneJob(job_id))
            return job.state in ENDED and not (await host.ask(rest, OutputPiece)).data
        except BrokerError as error:
            if error.code not in OUTAGES:
                raise
            return False
