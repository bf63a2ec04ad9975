"""The jobs that one `broker submit` stands for: a command, a script, many of either, or a sweep."""

import os
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer
from msgspec.structs import replace

from broker_daemon.cli import output
from broker_daemon.cli.options import OptionGroup, option, parsed
from broker_daemon.client.descriptions import Settler
from broker_daemon.client.offers import make_offer, wire_arguments
from broker_daemon.client.options import JobOptions
from broker_daemon.client.scripts import MAX_LIST_BYTES, read_text_file
from broker_daemon.formats.description import Description
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.indices import parse_indices
from broker_daemon.model.ostext import readable, to_wire
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.jobs import Offer

if TYPE_CHECKING:
    from broker_daemon.client.job_files import JobFile

_LINE_PLACE = "{}"


class Submission(NamedTuple):
    source: str  # names it in an error, where there are several
    job: Description
    file: "JobFile | None" = None

    async def offer(self, settler: Settler) -> Offer:
        if self.file is None:
            return self.job.offer
        return await settler.offer_for(self.job, keeps_environment=self.file.names_environment)


class ManyOptions(OptionGroup):
    array: Annotated[
        str | None,
        option("--array", "-a", metavar="RANGE", help="A task for each index of 1-100:2 or 1,5,9."),
    ] = None
    each_line: Annotated[
        str | None, option(metavar="FILE", help="A task for each line, given as {} or as the last argument.")
    ] = None
    max_running: Annotated[
        int | None, option(metavar="N", min=1, help="Run at most N tasks at once, as does 1-100%N.")
    ] = None
    scripts: Annotated[bool, option("--scripts", help="Each argument is a script, and its own job.")] = False
    commands: Annotated[
        str | None, option(metavar="FILE", help="Each line is a shell command, and its own job. - is stdin.")
    ] = None

    @property
    def makes_many_jobs(self) -> bool:
        return self.scripts or self.commands is not None

    def submissions(self, words: Sequence[str], is_command: bool, options: JobOptions) -> list[Submission]:
        self._check_usage(words, has_script=not is_command and self.commands is None)
        lines = None if self.each_line is None else [line for _, line in _lines_of(self.each_line)]
        options = {**options, "array": self._array(lines)}
        if self.commands is not None:
            return _shell_lines(self.commands, options)
        if self.scripts:
            return [each for path in words for each in self._of_script(path, (), options, source=path)]
        script, words = (None, words) if is_command else (words[0], words[1:])
        if lines is not None:
            words, options["items"] = _sweep(words, lines)
        if script is None:
            return [Submission("", Description(make_offer(words, **options)))]
        return self._of_script(script, words, options, source="")

    def _of_script(
        self, path: str, words: Sequence[str], options: JobOptions, source: str
    ) -> list[Submission]:
        from broker_daemon.client.job_files import JobFile  # a command does not pay for the readers

        _refuse_command(path)
        file = JobFile(path, options, self.max_running)
        jobs, warnings = file.read(words)
        for warning in warnings:
            output.note(output.plain(warning))
        return [Submission(source, job, file) for job in jobs]

    def _check_usage(self, words: Sequence[str], *, has_script: bool) -> None:
        if self.scripts + (self.commands is not None) + (self.each_line is not None) > 1:
            raise typer.BadParameter("Give only one of --scripts, --commands and --each-line.")
        if self.commands is not None and words:
            raise typer.BadParameter("With --commands, give no script or command.")
        if self.commands is None and not words:
            raise typer.BadParameter("Give a script, or a command after --, as in `broker submit -- date`.")
        if self.max_running and self.array is None and self.each_line is None and not has_script:
            raise typer.BadParameter("--max-running needs --array or --each-line.")
        parsed("--array", parse_indices, (self.array or "").partition("%")[0] or None)
        if self.max_running and "%" in (self.array or ""):
            raise typer.BadParameter("Give --max-running or a % in --array, not both.")

    def _array(self, lines: list[bytes] | None) -> str | None:
        array = f"1-{len(lines)}" if lines and self.array is None else self.array
        return f"{array}%{self.max_running}" if self.max_running and array else array


def _refuse_command(path: str) -> None:
    is_program = os.access(path, os.X_OK) and _is_binary(path) if os.path.isfile(path) else shutil.which(path)
    if is_program:
        raise BrokerError(
            f"{quoted(path)} is not a script in this folder. To run it as a command, put -- before it.",
            Code.NOT_FOUND,
        )


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.read(16)


def _lines_of(path: str, has_remarks: bool = False) -> list[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
    content = read_text_file(0 if path == "-" else path, MAX_LIST_BYTES, "list")
    lines = [(number, line.strip()) for number, line in enumerate(content.splitlines(), 1) if line.strip()]
    if has_remarks:
        lines = [(number, line) for number, line in lines if not line.startswith(b"#")]
    if not lines:
        raise BrokerError(f"The list {quoted(path)} has no lines, so there is nothing to submit.")
    return lines


def _shell_lines(path: str, options: JobOptions) -> list[Submission]:
    shared = make_offer(**options)

    def job_of(line: bytes) -> Description:
        command = wire_arguments(("sh", "-c", line))
        return Description(replace(shared, command=command, name=shared.name or _name_of(line)))

    return [Submission(f"line {number}", job_of(line)) for number, line in _lines_of(path, has_remarks=True)]


def _name_of(line: bytes) -> str:
    return readable(to_wire(os.path.basename(line.split()[0])))[:64] or "sh"


def _sweep(words: Sequence[str], lines: list[bytes]) -> tuple[Sequence[str], list[list[bytes]]]:
    """The arguments that all tasks share, and those of each task."""
    places = [number for number, word in enumerate(words) if _takes_line(word)]
    if not places:
        if any(_LINE_PLACE in word for word in words):
            output.note(
                "A {} in an argument with spaces is left as it is, since a shell could run the line. "
                'The line comes last: after sh -c, it is "$0".'
            )
        return words, [[line] for line in lines]
    # Joining a single piece gives it back, so an argument with no place is the same for every line.
    place = _LINE_PLACE.encode()
    pieces = [
        os.fsencode(word).split(place) if _takes_line(word) else [os.fsencode(word)]
        for word in words[places[0] :]
    ]
    return words[: places[0]], [[line.join(word) for word in pieces] for line in lines]


def _takes_line(word: str) -> bool:
    """Such as `{}` or `out/{}.png`. Text with spaces is most likely a program, where a line would be code."""
    return _LINE_PLACE in word and word.split() == [word]
