"""`broker up`."""

from pathlib import Path
from typing import Annotated

import typer

STATE_FOLDER = "state"


def up(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir", metavar="DIR", help="Where it keeps its state.  [default: ~/.local/state/broker]"
        ),
    ] = None,
    cpus: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10**6, help="Cores to use; by default all.")
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Of the MQTT server; 0 is any free one.")
    ] = 0,
) -> None:
    """Run a whole site for yourself, on this machine: MQTT server, daemon and agent.

    It stays in the foreground. Stopping it leaves running jobs running, and the next start takes them up.
    If the folder holds a daemon.toml or an agent.toml, those settings apply.
    """
    import asyncio

    from broker_daemon.bus.service import set_up_logging
    from broker_daemon.cli.personal_site import run_personal_site
    from broker_daemon.config.login import default_up_folder

    set_up_logging()
    asyncio.run(run_personal_site((folder or default_up_folder()).absolute(), cpus, port))
