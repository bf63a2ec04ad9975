"""What commands share: finding the site, talking to it, and the options that many of them take."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from broker_daemon.client.connection import Connection
    from broker_daemon.protocol.envelope import Operation

Q = TypeVar("Q")
A = TypeVar("A")

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_config: Path | None = None


def choose_config(path: Path | None) -> None:
    global _config
    _config = path


def chosen_config() -> Path | None:
    """The file that `--config` named, before or after the command."""
    return _config


def run(work: Callable[["Connection"], Awaitable[A]]) -> A:
    """Do `work` over a connection to the site."""
    import asyncio

    from broker_daemon.client.connection import Connection

    async def connected() -> A:
        async with Connection.to_site(_config) as connection:
            return await work(connection)

    return asyncio.run(connected())


def call(operation: "Operation[Q, A]", request: Q) -> A:
    return run(lambda connection: connection.call(operation, request))
