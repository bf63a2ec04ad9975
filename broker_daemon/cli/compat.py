"""`broker compat`."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from broker_daemon.cli import common, output
from broker_daemon.cli.slurm import COMMANDS
from broker_daemon.config.files import replacing
from broker_daemon.config.login import CONFIG_VARIABLE
from broker_daemon.model.errors import BrokerError, Code

app = typer.Typer(help="Stand in for other schedulers.")

_MARK = "# Written by `broker compat install`."
_SNAKEMAKE_STEPS = ("submit", "status", "cancel")


@app.command()
def install(folder: Annotated[Path, typer.Argument(metavar="DIR", show_default=False)]) -> None:
    """Put sbatch, squeue, scancel, sacct, srun, sinfo, scontrol and a Snakemake profile in DIR.

    With --config, they use that site unless BROKER_CONFIG names another.
    """
    folder = folder.expanduser().absolute()
    profile = folder / "snakemake"
    programs = {folder / name: _launcher(name) for name in COMMANDS}
    programs |= {profile / step: _launcher("snakemake", step) for step in _SNAKEMAKE_STEPS}
    files = programs | {profile / "config.yaml": _profile(profile)}
    for path in files:
        if os.path.lexists(path) and not _is_ours(path):
            raise BrokerError(
                f"{path} exists, and is not the broker's. Choose another folder.", Code.CONFLICT
            )
    profile.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        with replacing(path, mode=0o755 if path in programs else 0o644) as file:
            file.write(os.fsencode(text))
    output.line(f"Installed {', '.join(COMMANDS)} and a Snakemake profile. To use them:")
    output.line(output.plain(f'  export PATH={shlex.quote(str(folder))}:"$PATH"'))
    output.line(output.plain(f"  snakemake --profile {shlex.quote(str(profile))}"))
    if (other := shutil.which("sbatch")) and not _is_ours(Path(other)):
        output.note(f"With that PATH they take the place of {output.plain(other)} and its fellows.")


def _is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _MARK.encode() in file.read(100)
    except OSError:
        return False


def _launcher(*words: str) -> str:
    lines = ["#!/bin/sh", _MARK]
    if config := common.chosen_config():
        chosen = shlex.quote(str(config.expanduser().absolute()))
        lines.append(f'[ -n "${CONFIG_VARIABLE}" ] || export {CONFIG_VARIABLE}={chosen}')
    command = shlex.join([sys.executable, "-P", "-m", "broker_daemon.cli.slurm", *words])
    # Snakemake kills its cancel command after two seconds. A child of that outlives it, and still cancels.
    lines.append(f'{command} "$@" & wait $!' if words[-1] == "cancel" else f'exec {command} "$@"')
    return "\n".join(lines) + "\n"


def _profile(folder: Path) -> str:
    """Snakemake fills in braces to submit, and uses a shell for every command but the one to cancel."""
    submit = shlex.quote(str(folder / "submit")).replace("{", "{{").replace("}", "}}")
    settings = {
        "executor": "cluster-generic",
        "cluster-generic-submit-cmd": f"{submit} {{dependencies}}",
        "cluster-generic-status-cmd": shlex.quote(str(folder / "status")),
        "cluster-generic-cancel-cmd": str(folder / "cancel"),
        "cluster-generic-cancel-nargs": 1000,
        "jobs": 500,
        "latency-wait": 30,
    }
    return "".join([f"{_MARK}\n", *(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())])
