"""How one job of a submit file is started."""

import os
import re
from codecs import BOM_UTF8
from typing import NamedTuple

import msgspec

from broker_daemon.formats.description import Source
from broker_daemon.formats.htcondor.macros import CLUSTER
from broker_daemon.formats.htcondor.transfer import transfer_of
from broker_daemon.formats.settings import Settings
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ostext import to_wire
from broker_daemon.model.templates import literal

_QUOTED_WORD = re.compile(r"(?:'[^']*'|[^\s'])+")


class Launch(NamedTuple):
    executable: str  # where it lies
    program: str  # what is started: the executable, or a shell that starts it
    arguments: tuple[str, ...]
    variables: dict[str, str]
    directory: str
    stdout: str  # templates
    stderr: str
    stdin: str | None
    transfer: str | None  # as JSON

    @property
    def uses_job_id(self) -> bool:
        return CLUSTER in "".join((self.program, self.directory, *self.arguments, *self.variables.values()))

    def through_shell(self, interpreter: list[str]) -> "Launch":
        """A task has no directory of its own, and no placeholders in its arguments, but a shell line can.

        The line only puts its own arguments together, so the user's text is never read as code.
        """
        pieces: list[str] = []

        def joined(word: str) -> str:
            first = len(pieces) + 1
            pieces.extend(word.split(CLUSTER))
            return '"' + "${BROKER_JOB_ID}".join(f"${{{n}}}" for n in range(first, len(pieces) + 1)) + '"'

        settings = [f"{name}={value}" for name, value in self.variables.items()]
        words = [*(["env", *settings] if settings else []), *interpreter, self.program, *self.arguments]
        enter = "" if self.transfer else f"cd {joined(self.directory)} && "
        line = f"{enter}exec {' '.join(map(joined, words))}"
        folder = _template(self.directory)
        return self._replace(
            program="/bin/sh",
            arguments=("-c", line, "sh", *pieces),
            variables={},
            directory="/",
            stdout=os.path.join(folder, self.stdout),
            stderr=os.path.join(folder, self.stderr),
            stdin=self.stdin and os.path.join(folder, self.stdin),
        )


def launch_of(commands: Settings, source: Source) -> Launch:
    def path(name: str) -> str | None:
        return _template(commands[name].value) if name in commands else None

    if "shell" in commands:
        executable, arguments = "/bin/sh", ["-c", commands["shell"].value]
    elif "executable" in commands:
        executable = source.absolute(commands["executable"].value)
        arguments = commands.parsed("arguments", _arguments) or []
    else:
        raise BrokerError(f"{source.name} queues a job before it names an `executable`.")
    directory = source.overrides.get("directory") or source.absolute(commands.text("initialdir") or ".")
    transfer = transfer_of(commands, directory, None if "shell" in commands else executable)
    return Launch(
        executable,
        executable,
        tuple(arguments),
        commands.parsed("environment", _environment) or {},
        directory,
        source.overrides.get("stdout") or path("output") or os.devnull,
        source.overrides.get("stderr") or path("error") or os.devnull,
        source.overrides.get("stdin") or path("input"),
        msgspec.json.encode(transfer.with_paths(_template)).decode() if transfer else None,
    )


def needs_copying(path: str, *, is_transferred: bool) -> bool:
    """Whether it is a script that cannot be run as it is: not executable, or saved on Windows."""
    line = _first_line(path)
    is_executable = is_transferred or os.access(path, os.X_OK)
    return bool(line) and b"\0" not in line and (_is_from_windows(line) or not is_executable)


def interpreter_of(path: str) -> list[str]:
    """The words that run a script where it is, though it is not executable."""
    line = _first_line(path)
    if _is_from_windows(line):
        raise BrokerError(f"Save {path} with Unix line ends and no byte-order mark.")
    return to_wire(line[2:]).strip().split(None, 1) if line.startswith(b"#!") else ["/bin/sh"]


def _is_from_windows(line: bytes) -> bool:
    return line.startswith(BOM_UTF8) or line.endswith(b"\r\n")


def _first_line(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.readline(4096)
    except PermissionError:  # it may still be executable
        return b""
    except OSError as error:
        raise BrokerError(f"Cannot read {path}: {error.strerror}.") from None


def _template(path: str) -> str:
    return literal(path).replace(CLUSTER, "%{job}")


def _arguments(text: str) -> list[str]:
    if text.startswith('"'):
        return _quoted_words(text)
    if re.search(r'(?<!\\)"', text):
        raise BrokerError("""Put double quotes round the whole value, as in "-t 'two words'".""")
    return text.replace('\\"', '"').split()


def _environment(text: str) -> dict[str, str]:
    entries = _quoted_words(text) if text.startswith('"') else filter(None, map(str.lstrip, text.split(";")))
    pairs = [entry.partition("=") for entry in entries]
    if not all(name and equals for name, equals, _ in pairs):
        raise BrokerError("""Write, for example, "A=1 B='two words'".""")
    return {name: value for name, _, value in pairs}


def _quoted_words(text: str) -> list[str]:
    """Inside the double quotes, single ones group, and either kind is doubled to stand for itself."""
    inner = text[1:-1]
    if len(text) < 2 or not text.endswith('"') or '"' in inner.replace('""', "") or inner.count("'") % 2:
        raise BrokerError("Its quotes do not pair up. Double a quote that stands for itself.")
    return [
        re.sub("'((?:[^']|'')*)'", lambda found: found[1].replace("''", "'"), word)
        for word in _QUOTED_WORD.findall(inner.replace('""', '"'))
    ]
