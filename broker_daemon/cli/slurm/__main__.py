"""`python -m broker_daemon.cli.slurm COMMAND ...`, as the installed launchers call it."""

from importlib import import_module

from broker_daemon.cli.main import run_and_exit, run_guarded


def run_command(name: str, words: list[str]) -> int:
    return run_guarded(lambda: import_module(f"broker_daemon.cli.slurm.{name}").main(words), f"{name}: error")


if __name__ == "__main__":
    run_and_exit(lambda words: run_command(words[0], words[1:]))
