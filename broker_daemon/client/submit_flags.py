"""The options of `broker submit` beyond what a job asks for: how it is started, and when."""

import re
from typing import Annotated

import typer

from broker_daemon.client.flags import OptionGroup, assignments, option, parsed
from broker_daemon.client.options import JobOptions
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ids import split_ids
from broker_daemon.model.jobs import EarlySignal
from broker_daemon.model.signals import parse_signal
from broker_daemon.model.units import parse_duration_s

_DEFAULT_WARNING_S = 60


class LaunchOptions(OptionGroup):
    output: Annotated[
        str | None,
        option("--output", "-o", metavar="PATH", help="Where output goes; broker-%j.out unless given."),
    ] = None
    error: Annotated[
        str | None, option("--error", "-e", metavar="PATH", help="Keep stderr apart from the output.")
    ] = None
    input: Annotated[str | None, option(metavar="PATH", help="A file for stdin.")] = None
    append: Annotated[bool, option("--append", help="Add to output files that exist.")] = False
    chdir: Annotated[str | None, option("--chdir", "-D", metavar="DIR", help="Run there, not here.")] = None
    env: Annotated[list[str] | None, option(metavar="NAME=VALUE", help="Set a variable. Repeatable.")] = None
    clean_env: Annotated[bool, option("--clean-env", help="Do not pass on your environment.")] = False

    def as_keywords(self) -> JobOptions:
        return {
            "stdout": self.output,
            "stderr": self.error,
            "stdin": self.input,
            "append": self.append or None,
            "directory": self.chdir,
            "variables": parsed("--env", assignments, self.env),
            "clean_environment": self.clean_env or None,
        }


class FlowOptions(OptionGroup):
    after: Annotated[
        list[str] | None,
        option(metavar="IDS", help="Start once these succeed. Also failure:IDS, any:IDS and each:IDS."),
    ] = None
    hold: Annotated[bool, option("--hold", help="Do not start until `broker release`.")] = False
    retries: Annotated[
        int | None, option(metavar="N", min=0, max=1000, help="Run again after a failure.")
    ] = None
    retry_mem: Annotated[
        float | None,
        option(metavar="FACTOR", min=1, max=16, help="Retry with this much more memory after running out."),
    ] = None
    signal: Annotated[
        str | None, option(metavar="SIG@TIME", help="Warn ahead of the time limit, such as USR1@5m.")
    ] = None
    signal_steps: Annotated[
        bool, option("--signal-steps", help="Send that warning to the commands that `exec` started.")
    ] = False
    site: Annotated[
        list[str] | None, option(metavar="NAMES", help="Peer sites that may run the job, or `any`.")
    ] = None

    def check(self) -> None:
        """Once all options are known, since `#BROKER` lines are also read one by one."""
        if self.signal_steps and self.signal is None:
            raise typer.BadParameter("--signal-steps needs --signal beside it, as in --signal USR1@5m.")

    def as_keywords(self) -> JobOptions:
        return {
            "after": parsed("--after", _dependencies, self.after),
            "hold": self.hold or None,
            "retries": 1 if self.retry_mem and self.retries is None else self.retries,
            "retry_memory_factor": self.retry_mem,
            "early_signal": parsed("--signal", self._early_signal, self.signal),
            "sites": [name.strip() for names in self.site or () for name in names.split(",")] or None,
        }

    def _early_signal(self, text: str) -> EarlySignal:
        name, _, ahead = text.partition("@")
        before_s = parse_duration_s(f"{ahead}s" if ahead.isdecimal() else ahead or _DEFAULT_WARNING_S)
        return EarlySignal(parse_signal(name), before_s, self.signal_steps)


def _dependencies(lists: list[str]) -> list[str]:
    """In `any:12,13`, the condition holds for both."""
    dependencies = []
    for listed in lists:
        words = split_ids(listed)
        if not words:
            # Such as `--after "$id"` when the submission that was to set it failed.
            raise BrokerError("It is empty, and the job would start at once. Give a job id.")
        prefix = ""
        for word in words:
            if found := re.match("[A-Za-z]+:", word):
                prefix, word = found[0].lower(), word[found.end() :]
            dependencies.append(prefix + word)
    return dependencies
