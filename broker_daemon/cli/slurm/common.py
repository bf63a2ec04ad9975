"""What Slurm's commands share: reading options, reaching the site, and printing."""

import asyncio
import re
import sys
import textwrap
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

from broker_daemon import __version__
from broker_daemon.cli import output
from broker_daemon.client.connection import DEFAULT_PATIENCE_S, Connection
from broker_daemon.formats.settings import OptionTable, Settings
from broker_daemon.formats.slurm.options import REFUSED
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ids import Selector
from broker_daemon.model.spelling import quoted

A = TypeVar("A")

NULL = "(null)"
IMITATED_VERSION = "22.05.8"
RESTART_S = 30.0  # Nextflow and submitit give a command a minute


def read_command_line(
    usage: str, spec: str, words: Sequence[str], *, mixed: bool = True
) -> tuple[Settings, list[str]]:
    """Answers --help and --version itself, and exits."""
    table = OptionTable(f"{spec} help usage version|V")
    given, operands = table.read(words, mixed=mixed)
    settings = Settings(given)
    if "help" in settings or "usage" in settings:
        taken = [text for name, text in table.spellings().items() if name not in REFUSED]
        listing = textwrap.indent("\n".join(taken), "  ")
        write([f"Usage: {usage}", "The broker's stand-in for Slurm's command. It takes:", listing])
        raise SystemExit(0)
    if "version" in settings:
        write([f"slurm {IMITATED_VERSION} (broker {__version__})"])
        raise SystemExit(0)
    return settings, operands


def listed(settings: Settings, *names: str) -> list[str]:
    """The entries of comma-separated lists. A comma within brackets parts nothing."""
    return [entry for setting in settings.every(*names) for entry in _entries(setting.value)]


def _entries(text: str) -> list[str]:
    return re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text)


def job_ids(words: Iterable[str]) -> list[str]:
    """As Slurm prints them: `12`, `12_3`, `12_[1-9%2]` and, for all of a job, `12.batch`."""
    ids = []
    for word in (entry for each in words for entry in _entries(each)):
        try:
            ids.append(str(Selector.parse(re.sub(r"%[0-9]+(?=\]$)|\.batch$|_\*$", "", word))))
        except BrokerError:
            hint = " A step cannot be named apart from its job." if "." in word else ""
            raise BrokerError(f"Invalid job id {quoted(word)}.{hint}") from None
    return ids


def refuse_operands(operands: list[str]) -> None:
    if operands:
        raise BrokerError(f"{quoted(operands[0])} is not an option.")


def talk(work: Callable[[Connection], Awaitable[A]], patience_s: float = RESTART_S) -> A:
    """A program's call rides out a restart of the site. A person is told sooner."""

    async def connected() -> A:
        patience = min(patience_s, DEFAULT_PATIENCE_S) if sys.stderr.isatty() else patience_s
        async with Connection.to_site(None, patience) as connection:
            return await work(connection)

    return asyncio.run(connected())


def write(lines: Iterable[str]) -> None:
    """Spaces and tabs stay as they are, so users' text must have been through `output.plain`."""
    output.write("".join(f"{line}\n" for line in lines))


def tell(command: str, messages: Iterable[str]) -> None:
    for message in messages:
        output.note(f"{command}: {output.plain(message)}")


def now_line() -> str:
    return time.strftime("%a %b %d %H:%M:%S %Y")


def moment(at_ms: int | None, unknown: str = "Unknown") -> str:
    return (output.format_time(at_ms) or unknown).replace(" ", "T")


@lru_cache(maxsize=4096)
def clock(seconds: int | None, *, is_short: bool = False) -> str:
    """`[D-]HH:MM:SS`, or when short with nothing before the first digit that counts."""
    if seconds is None:
        return "UNLIMITED"
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    text = f"{hours:02}:{minutes:02}:{seconds % 60:02}"
    if days:
        return f"{days}-{text}"
    return text.removeprefix("00:").removeprefix("0") if is_short else text


def size(size_mb: int) -> str:
    for unit, factor in (("T", 2**20), ("G", 2**10)):
        if size_mb and size_mb % factor == 0:
            return f"{size_mb // factor}{unit}"
    return f"{size_mb}M" if size_mb else "0"


def folded(hosts: Sequence[str]) -> str:
    if len(hosts) < 2:
        return "".join(hosts)
    import hostlist

    return str(hostlist.collect_hostlist(list(hosts)))
