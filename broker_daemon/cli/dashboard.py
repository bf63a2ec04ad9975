"""`broker dashboard`."""

from typing import Annotated

import typer

from broker_daemon.cli.common import run


def dashboard(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="By default, any free port.")] = 0,
) -> None:
    """Serve a live, read-only view of the site on this machine's loopback, and print its address.

    The address holds a secret: whoever has it sees what you may see, until this command ends.
    """
    from broker_daemon.web.server import serve

    run(lambda connection: serve(connection, port, lambda address: print(address, flush=True)))
