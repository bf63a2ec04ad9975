"""Between the readers of job files and the site: what they are given, and what only the site can settle."""

from collections.abc import Sequence

from msgspec.structs import replace

from broker_daemon.client.connection import Connection
from broker_daemon.client.following import FollowCalls
from broker_daemon.client.offers import make_offer
from broker_daemon.client.options import Argument, JobOptions
from broker_daemon.client.scripts import MAX_LIST_BYTES, read_text_file
from broker_daemon.formats.description import WHOLE_SITE, Description, Fields, Source
from broker_daemon.model.jobs import ENDED, State
from broker_daemon.model.ostext import to_wire
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.jobs import Offer
from broker_daemon.protocol.site import STATUS

UNFINISHED = tuple(state for state in State if state not in ENDED)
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


def user_of(connection: Connection) -> str:
    return connection.principal.partition(".")[2]


def is_settled(job: Description) -> bool:
    return not (job.after_names or job.offer.parallel_environment or job.offer.queue in _STOCK_QUEUES)


async def settle(connection: Connection, job: Description, *, keeps_environment: bool = False) -> Offer:
    """A stock queue or a parallel environment that the site lacks stands for the whole site."""
    offer = job.offer
    if is_settled(job):
        return offer
    site = await connection.call(STATUS, Empty())
    if offer.queue in _STOCK_QUEUES and offer.queue not in site.queues:
        offer = replace(offer, queue=None)
    if offer.parallel_environment not in site.parallel_environments and not keeps_environment:
        offer = replace(offer, parallel_environment=None)
    for name in job.after_names:
        earlier = await FollowCalls(connection).jobs(owner=user_of(connection), name=name, states=UNFINISHED)
        offer = replace(offer, after=(*offer.after, *(f"any:{each.id}" for each in earlier)))
    return offer
