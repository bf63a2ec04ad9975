"""Asking why a job waits, or whether it would."""

from collections.abc import Sequence
from typing import Unpack

from broker_daemon.client.connection import Calls
from broker_daemon.client.offers import make_offer
from broker_daemon.client.options import Argument, JobOptions
from broker_daemon.protocol.jobs import OneJob
from broker_daemon.protocol.why import DRY_RUN, WHY, Explanation


class WhyCalls(Calls):
    async def why(self, job_id: str | int) -> Explanation:
        """What keeps a job from starting, when it should start, and what would start it now."""
        return await self.connection.call(WHY, OneJob(job_id))

    async def dry_run(self, command: Sequence[Argument] = (), **options: Unpack[JobOptions]) -> Explanation:
        """The same for a job that is not submitted. Raises where `submit` would."""
        return await self.connection.call(DRY_RUN, make_offer(command, **options))
