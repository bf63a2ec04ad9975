"""Between the readers of job files and the site: what they are given, and what only the site can settle."""

from collections.abc import Sequence

from msgspec.structs import replace

from broker_daemon.client.connection import Connection
from broker_daemon.client.following import FollowCalls
from broker_daemon.client.offers import make_offer
from broker_daemon.client.options import Argument, JobOptions
from broker_daemon.client.scripts import MAX_LIST_BYTES, read_text_file
from broker_daemon.formats.description import WHOLE_SITE, Description, Fields, Source
from broker_daemon.model.jobs import UNFINISHED
from broker_daemon.model.ostext import to_wire
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.jobs import Offer
from broker_daemon.protocol.site import STATUS, SiteStatus

_STOCK_QUEUES = (WHOLE_SITE, "default", "all.q")  # the last two come with OAR and Grid Engine


def source_of(path: str, text: str, arguments: Sequence[Argument] = ()) -> Source:
    """A job file that this process submits."""
    plain = make_offer(arguments)
    assert plain.directory and isinstance(plain.environment, dict)
    return Source(
        to_wire(path),
        text,
        plain.directory,
        plain.environment,
        lambda other: read_text_file(other, MAX_LIST_BYTES, "file"),
        plain.command,
        {"umask": plain.umask},
    )


def fields_of(options: JobOptions) -> Fields:
    """Only those that the options name."""
    offer = make_offer(**options)
    names = [name for name, value in options.items() if value is not None]
    return {name: getattr(offer, name) for name in (n.removeprefix("clean_") for n in names)}


class Settler:
    """Fills in what a job file leaves to the site, which it asks only if need be."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._site: SiteStatus | None = None

    async def offer_for(self, job: Description, *, keeps_environment: bool = False) -> Offer:
        """A stock queue or a parallel environment that the site lacks stands for the whole site."""
        offer = job.offer
        if offer.queue in _STOCK_QUEUES and offer.queue not in (await self._status()).queues:
            offer = replace(offer, queue=None)
        environment = None if keeps_environment else offer.parallel_environment
        if environment and environment not in (await self._status()).parallel_environments:
            offer = replace(offer, parallel_environment=None)
        for name in job.after_names:
            earlier = await FollowCalls(self._connection).jobs(
                owner=self._connection.user, name=name, states=UNFINISHED
            )
            offer = replace(offer, after=(*offer.after, *(f"any:{each.id}" for each in earlier)))
        return offer

    async def _status(self) -> SiteStatus:
        if self._site is None:
            self._site = await self._connection.call(STATUS, Empty())
        return self._site


async def settle(connection: Connection, job: Description) -> Offer:
    return await Settler(connection).offer_for(job)
