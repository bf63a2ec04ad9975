"""Asking why a job waits, or whether it would."""

from collections.abc import Sequence
from typing import Unpack

from broker_daemon.client.connection import Calls
from broker_daemon.client.options import Argument, JobOptions
from broker_daemon.client.submitting import offers_for
from broker_daemon.protocol.jobs import OneJob
from broker_daemon.protocol.why import DRY_RUN, WHY, Explanation


class WhyCalls(Calls):
    async def why(self, job_id: str | int) -> Explanation:
        """What keeps a job from starting, when it should start, and what would start it now."""
        return await self.connection.call(WHY, OneJob(job_id))

    async def dry_run(self, command: Sequence[Argument] = (), **options: Unpack[JobOptions]) -> Explanation:
        """The same for a job that is not submitted. Raises where `submit` would."""
        first, *_ = await offers_for(self.connection, [command], options)
        return await self.connection.call(DRY_RUN, first)
