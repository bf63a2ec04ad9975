"""Answers that come a page at a time."""

from collections.abc import AsyncIterator
from typing import Any, Protocol, TypeVar

from broker_daemon.client.connection import Connection
from broker_daemon.protocol.envelope import Operation


class _PagedRequest(Protocol):
    page: Any


class _Page(Protocol):
    next_page: Any


Q = TypeVar("Q", bound=_PagedRequest)
A = TypeVar("A", bound=_Page)


async def pages(connection: Connection, operation: Operation[Q, A], request: Q) -> AsyncIterator[A]:
    """Each page of the answer. `request` is moved on in place, so a caller may lower its limit meanwhile."""
    while True:
        page = await connection.call(operation, request)
        yield page
        if page.next_page is None:
            return
        request.page = page.next_page
