"""The entry point: turns whatever a command comes to into a message and an exit code."""

import gc
import os
import sys
from collections.abc import Callable


def main() -> None:
    run_and_exit(run_command_line)


def run_and_exit(run: Callable[[list[str]], int]) -> None:
    # Searching freshly imported modules for garbage, now and again at exit, would take a tenth of a command.
    gc.set_threshold(50_000)
    if sys.stdout is None:  # started with it closed
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)


def run_command_line(arguments: list[str]) -> int:
    """Run one command, and give its exit code."""

    def command() -> None:
        # Imports take most of a command's time, so that is where a Ctrl-C is most likely to land.
        from broker_daemon.cli import app

        app.run(arguments)

    return run_guarded(command)


def run_guarded(command: Callable[[], int | None], label: str = "broker") -> int:
    """The code that `command` returns or exits with. An error becomes one line that starts with `label`."""
    try:
        try:
            return command() or 0
        finally:
            sys.stdout.flush()
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        _report(error, label)
        return 1


def _report(error: Exception, label: str) -> None:
    from broker_daemon.cli.output import note
    from broker_daemon.model.errors import BrokerError

    if isinstance(error, BrokerError):
        note(f"{label}: {error}")
    elif os.environ.get("BROKER_TRACEBACK"):
        raise error
    elif isinstance(error, OSError):
        if not isinstance(error, BrokenPipeError):
            file = f"{error.filename}: " if error.filename else ""
            note(f"{label}: {file}{error.strerror or error}.")
        _discard_output()
    else:
        advice = "This is a bug: run again with BROKER_TRACEBACK=1, and report what it prints."
        note(f"{label}: {error!r}. {advice}")


def _discard_output() -> None:
    """Python flushes once more as it exits, and would complain again of a pipe or disk that takes no more."""
    if sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
