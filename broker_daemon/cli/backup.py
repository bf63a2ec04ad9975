"""`broker backup` and `broker restore`, on the head node."""

import time
from pathlib import Path
from typing import Annotated

import typer

from broker_daemon.cli.common import chosen_config
from broker_daemon.cli.output import line
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import counted

StateFolder = Annotated[
    Path | None, typer.Option("--dir", metavar="DIR", help="A folder of `broker init` or `broker up`.")
]


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")],
    folder: StateFolder = None,
) -> None:
    """Copy the site's state to a file, also while the daemon runs."""
    from broker_daemon.store.backups import back_up

    back_up(_state_folder(folder), file, time.time_ns() // 10**6)
    line(f"Wrote {file}. It holds users' commands and environments, so keep it private.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup.")], folder: StateFolder = None
) -> None:
    """Bring a backup back, with the daemon stopped. Nothing runs twice: unfinished jobs are held."""
    from broker_daemon.store import backups

    restored = backups.restore(file, _state_folder(folder), time.time_ns() // 10**6)
    line(f"Restored {file}. The next job will be {restored.next_job_id}.")
    if restored.unfinished_jobs:
        line(
            f"It has {counted(restored.unfinished_jobs, 'unfinished job')}. Those that no agent reports stay "
            "held, since they may have run: see `broker jobs --state held`, then release or cancel them."
        )
    if restored.set_aside:
        line(f"The database that was there is now {restored.set_aside}.")


def _state_folder(folder: Path | None) -> Path:
    """By default the head node's, or else that of a plain `broker up`."""
    from broker_daemon.cli.up import STATE_FOLDER
    from broker_daemon.config.daemon import DAEMON_FILE, DEFAULT_DAEMON_CONFIG, load_daemon_config
    from broker_daemon.config.login import default_up_folder

    if folder is None:
        settings, folder = chosen_config() or DEFAULT_DAEMON_CONFIG, default_up_folder()
        if settings.exists():
            return load_daemon_config(settings).state_dir
        if chosen_config() or not (folder / STATE_FOLDER).exists():
            raise BrokerError(
                f"There is no {settings}. Run this on the head node, or name the site's folder with --dir.",
                Code.NOT_FOUND,
            )
    if (folder / DAEMON_FILE).exists() and (config := load_daemon_config(folder / DAEMON_FILE)).login:
        return config.state_dir
    return folder / STATE_FOLDER
