"""All that a page may ask. None of it changes anything."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from broker_daemon.classad import unparse, value_from_json
from broker_daemon.client.connection import Connection
from broker_daemon.client.host_calls import JobHost, through_daemon
from broker_daemon.protocol import ads, jobs, overview, peers, why
from broker_daemon.protocol.calls import Offset, OutputPiece, ReadOutput
from broker_daemon.protocol.envelope import Message, Operation

OUTPUT_TAIL_BYTES = 64 * 2**10
MAX_JOBS_LISTED = 200


class Question(NamedTuple):
    request: type[Any]
    ask: Callable[[Connection, Any], Awaitable[Any]]


class JobList(jobs.ListJobs):
    limit: Annotated[int, Meta(ge=1, le=MAX_JOBS_LISTED)] = MAX_JOBS_LISTED


class HostAd(Message):
    name: ads.Name


class Output(Message):
    id: str
    stderr: bool = False
    offset: Offset = 0  # how far the page has read


async def _host_ad(connection: Connection, request: HostAd) -> list[tuple[str, str]]:
    """Each attribute in ClassAd syntax, as it would be written in a filter."""
    query = ads.Query("Machine", request.name)
    found = (await connection.call(ads.QUERY, query)).ads
    return [(name, unparse(value_from_json(value))) for ad in found[:1] for name, value in ad.items()]


async def _output(connection: Connection, request: Output) -> OutputPiece:
    """What follows the offset, or only the end of it."""
    host = JobHost(through_daemon(connection), request.id)
    piece = await host.ask(ReadOutput(request.offset, request.stderr), OutputPiece)
    if piece.offset + len(piece.data) < piece.size:
        piece = await host.ask(
            ReadOutput(max(piece.size - OUTPUT_TAIL_BYTES, 0), request.stderr), OutputPiece
        )
    skipped = max(len(piece.data) - OUTPUT_TAIL_BYTES, 0)
    return OutputPiece(piece.data[skipped:], piece.offset + skipped, piece.size, piece.ended)


async def _passed_on(operation: Operation[Any, Any], connection: Connection, request: msgspec.Struct) -> Any:
    return await connection.call(operation, request)


def _as_it_is(operation: Operation[Any, Any], request: type[Any] | None = None) -> Question:
    return Question(request or operation.request, partial(_passed_on, operation))


QUESTIONS = {
    "overview": _as_it_is(overview.OVERVIEW),
    "trend": _as_it_is(overview.TREND),
    "hosts": _as_it_is(overview.HOST_MAP),
    "chart": _as_it_is(overview.CHART),
    "ad": Question(HostAd, _host_ad),
    "jobs": _as_it_is(jobs.LIST_JOBS, JobList),
    "job": _as_it_is(jobs.SHOW_JOB),
    "why": _as_it_is(why.WHY),
    "sites": _as_it_is(peers.LIST_PEERS),
    "output": Question(Output, _output),
}
