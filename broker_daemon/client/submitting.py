"""Submitting jobs."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import islice
from typing import Unpack

from msgspec.structs import replace

from broker_daemon.client.connection import Calls, Connection
from broker_daemon.client.offers import make_offer, wire_arguments
from broker_daemon.client.options import Argument, JobOptions
from broker_daemon.model.errors import OUTAGES, BrokerError, Code
from broker_daemon.protocol.jobs import OFFER, Accepted, Offer

_OFFERS_AT_ONCE = 2000
_ENVIRONMENTS_KEPT = 8


class PartlySubmitted(BrokerError):
    """Some of many jobs were not accepted. `outcomes` has, for each job in order, its id or its error."""

    def __init__(self, outcomes: list[str | BrokerError]) -> None:
        errors = [outcome for outcome in outcomes if isinstance(outcome, BrokerError)]
        accepted = len(outcomes) - len(errors)
        super().__init__(f"{accepted} of {len(outcomes)} jobs were accepted. {errors[0]}", errors[0].code)
        self.outcomes = outcomes


async def offers_for(
    connection: Connection, commands: Iterable[Sequence[Argument]], options: JobOptions
) -> list[Offer]:
    if options.get("script") is not None:
        from broker_daemon.client.job_files import script_offers  # a command does not pay for the readers

        return await script_offers(connection, commands, options)
    shared = make_offer(**options)
    return [replace(shared, command=wire_arguments(command)) for command in commands]


class _SentEnvironment:
    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = dict(variables)
        self.digest: str | None = None
        self.answered = asyncio.Event()


class SubmitCalls(Calls):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._environments: deque[_SentEnvironment] = deque(maxlen=_ENVIRONMENTS_KEPT)

    async def submit(self, command: Sequence[Argument] = (), **options: Unpack[JobOptions]) -> str:
        """Submit one job, and give its id once it is safely on disk."""
        offer, *others = await offers_for(self.connection, [command], options)
        if others:
            raise BrokerError("The file stands for several jobs. Use submit_many([[]], script=PATH).")
        return (await self.offer(offer)).id

    async def submit_many(
        self, commands: Iterable[Sequence[Argument]], **options: Unpack[JobOptions]
    ) -> list[str]:
        """Submit a job for each command, all with these options. Raises `PartlySubmitted` if any fails."""
        offers = await offers_for(self.connection, commands, options)
        outcomes = [
            outcome.id if isinstance(outcome, Accepted) else outcome
            async for outcome in self.offer_many(offers)
        ]
        ids = [outcome for outcome in outcomes if isinstance(outcome, str)]
        if len(ids) < len(outcomes):
            raise PartlySubmitted(outcomes)
        return ids

    async def offer_many(self, offers: Iterable[Offer]) -> AsyncIterator[Accepted | BrokerError]:
        """The answer to each offer, in order. After an outage the rest are not sent."""
        remaining = iter(offers)
        while some := list(islice(remaining, _OFFERS_AT_ONCE)):
            outcomes = await asyncio.gather(*map(self._outcome_of, some))
            for outcome in outcomes:
                yield outcome
            if any(isinstance(outcome, BrokerError) and outcome.code in OUTAGES for outcome in outcomes):
                break
        for _ in remaining:
            yield BrokerError("Not sent, since the site had stopped answering.", Code.UNREACHABLE)

    async def _outcome_of(self, offer: Offer) -> Accepted | BrokerError:
        try:
            return await self.offer(offer)
        except BrokerError as error:
            return error

    async def offer(self, offer: Offer) -> Accepted:
        """Submit what `make_offer` made. The answer also names the defaults that the site applied."""
        if not isinstance(offer.environment, dict):
            return await self.connection.call(OFFER, offer)
        # An environment is most of a message, so it travels once, and from then on its digest does.
        for sent in self._environments:
            if sent.variables == offer.environment:
                await sent.answered.wait()
                break
        else:
            sent = _SentEnvironment(offer.environment)
            self._environments.appendleft(sent)
        if sent.digest:
            try:
                return await self.connection.call(OFFER, replace(offer, environment=sent.digest))
            except BrokerError as error:
                if error.code is not Code.UNKNOWN_ENVIRONMENT:
                    raise
        try:
            accepted = await self.connection.call(OFFER, offer)
            sent.digest = accepted.environment
        finally:
            sent.answered.set()
        return accepted
