"""`python -m broker_daemon.cli.slurm COMMAND ...`, as the installed launchers call it."""

import gc
import os
import sys
from importlib import import_module

from broker_daemon.cli import output
from broker_daemon.model.errors import BrokerError


def run_command(name: str, words: list[str]) -> int:
    try:
        try:
            code: int = import_module(f"broker_daemon.cli.slurm.{name}").main(words)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains of it again as it exits
        return 1
    except (BrokerError, OSError) as error:
        output.note(f"{name}: error: {output.plain(str(error))}")
        return 1
    return code


if __name__ == "__main__":
    gc.set_threshold(50_000)  # as in `broker`, for the sake of start-up time
    exit_code = run_command(sys.argv[1], sys.argv[2:])
    gc.freeze()
    sys.exit(exit_code)
