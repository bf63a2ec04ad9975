"""Running through a submit file: assignments, `if`, `include` and `queue`."""

import glob
import operator
import os
import re
from collections.abc import Iterator
from itertools import product

from broker_daemon.formats.description import Source
from broker_daemon.formats.htcondor.macros import Macros, number_of, truth_of
from broker_daemon.formats.settings import errors_at
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ostext import readable, to_wire
from broker_daemon.model.spelling import quoted

MAX_JOBS = 200_000
_MOST_INCLUDES = 100
_VERSION = (25, 0, 0)  # what `if version` compares with
_COMPARISONS = {"==": operator.eq, ">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_ASSIGNMENT = re.compile(r"([+\w][\w.]*)\s*(@?)=\s*(.*)")
_KEYWORD = re.compile(r"(queue|if|elif|else|endif|include|error|warning)\b\s*(.*)", re.IGNORECASE)
_FOREACH = re.compile(r"(?:^|(?<=[\s,]))(in|from|matching)(?=[\s(\[]|$)", re.IGNORECASE)
_SLICE = re.compile(r"\[(-?[0-9]{1,9})?:(-?[0-9]{1,9})?(?::([1-9][0-9]{0,8})?)?\]")
_SEPARATOR = re.compile(r"\s*,\s*|\s+")

Lines = Iterator[tuple[str, str]]  # place and text


class Statements:
    def __init__(self, source: Source, macros: Macros) -> None:
        self.queue_count = 0
        self._source, self._macros = source, macros
        self._jobs = self._includes = 0

    def run(self, path: str, text: str) -> Iterator[int]:
        """Yields each job's process number, with the macros set as they are for that job."""
        lines = _logical_lines(path, text)
        branches: list[bool | None] = []  # for each open `if`: taken now, not yet, or (None) no more
        for place, line in lines:
            assignment, keyword = _ASSIGNMENT.fullmatch(line), _KEYWORD.fullmatch(line)
            word, rest = (keyword[1].lower(), keyword[2]) if keyword and not assignment else ("", "")
            if word in ("if", "elif", "else", "endif"):
                with errors_at(place):
                    self._branch(branches, word, rest)
            elif not all(branches):
                continue
            elif assignment:
                name, is_block, value = assignment.groups()
                self._macros.define(
                    name, "\n".join(_until(f"@{value}", lines, place)) if is_block else value, place
                )
            elif word == "queue":
                yield from self._queue(place, rest, lines)
            elif word == "include":
                with errors_at(place):
                    included = self._included(rest)
                yield from self.run(*included)
            elif word == "error":
                raise BrokerError(f"{place}: the file says {quoted(self._macros.expand(rest.lstrip(': ')))}.")
            elif word != "warning":
                raise BrokerError(f"{place}: {quoted(line)} is neither NAME = VALUE nor a queue statement.")
        if branches:
            raise BrokerError(f"{readable(path)}: an `if` has no `endif`.")

    def _branch(self, branches: list[bool | None], word: str, condition: str) -> None:
        if word == "if":
            branches.append(self._holds(condition) if all(branches) else None)
        elif not branches:
            raise BrokerError(f"This {word} has no `if`.")
        elif word == "endif":
            branches.pop()
        elif branches[-1] is False:
            branches[-1] = word == "else" or self._holds(condition)
        else:
            branches[-1] = None

    def _holds(self, condition: str) -> bool:
        text = self._macros.expand(condition).strip()
        is_negated, plain = text.startswith("!"), text.removeprefix("!").strip()
        if found := re.fullmatch(r"defined\b\s*(.*)", plain, re.IGNORECASE):
            is_name = "$" not in condition
            return (self._macros.is_defined(found[1]) if is_name else bool(found[1])) != is_negated
        if found := re.fullmatch(
            r"version\s*([<>=]=|[<>])\s*([0-9]{1,4}(\.[0-9]{1,4})*)", plain, re.IGNORECASE
        ):
            version = tuple(map(int, found[2].split(".")))
            return bool(_COMPARISONS[found[1]](_VERSION[: len(version)], version)) != is_negated
        return truth_of(text) if plain else is_negated

    def _included(self, rest: str) -> tuple[str, str]:
        kind, colon, path = (part.strip() for part in self._macros.expand(rest).partition(":"))
        if not colon or kind.lower() not in ("", "ifexist") or path.endswith("|"):
            raise BrokerError("Only `include : FILE` is supported. Write a command's output to a file first.")
        self._includes += 1
        if self._includes > _MOST_INCLUDES:
            raise BrokerError(f"Over {_MOST_INCLUDES} files are included. Does one include itself?")
        is_missing = kind and not os.path.exists(self._source.local(path))
        return path, "" if is_missing else self._source.text_of(path)

    def _queue(self, place: str, rest: str, lines: Lines) -> Iterator[int]:
        self.queue_count += 1
        with errors_at(place):
            head, *foreach = _FOREACH.split(self._macros.expand(rest), maxsplit=1)
            count, names = _count_and_names(head) if foreach else (head.strip(), [])
            repeats = int(number_of(count or "1"))
            rows = self._rows(foreach[0].lower(), foreach[1].strip(), lines, place) if foreach else [(0, "")]
            if repeats < 0 or self._jobs + repeats * max(len(rows), 1) > MAX_JOBS:
                raise BrokerError(f"A file can queue from 0 to {MAX_JOBS:,} jobs.", Code.TOO_LARGE)
        for (row, item), step in product(rows, range(repeats)):
            values = _SEPARATOR.split(item, maxsplit=len(names) - 1) if len(names) > 1 else [item]
            self._macros.live = {
                **dict.fromkeys(("process", "procid"), str(self._jobs)),
                **dict.fromkeys(("row", "itemindex"), str(row)),
                "step": str(step),
                **dict.fromkeys(names, ""),
                **dict(zip(names, values, strict=False)),
            }
            yield self._jobs
            self._jobs += 1
        self._macros.live = {}

    def _rows(self, kind: str, rest: str, lines: Lines, place: str) -> list[tuple[int, str]]:
        """The items, each with its position before slicing."""
        only = re.match(r"(files|dirs|any)\b\s*", rest, re.IGNORECASE) if kind == "matching" else None
        rest = rest[only.end() :] if only else rest
        cut = _SLICE.match(rest)
        if not cut and re.match(r"\[[-0-9: ]*\]\s", rest):
            raise BrokerError("Write a slice as [START:END:STEP], with no spaces and a step above zero.")
        rest = rest[cut.end() :].strip() if cut else rest
        if rest.startswith("("):
            listed = [rest[1:-1]] if rest.endswith(")") else [rest[1:], *_until(")", lines, place)]
        elif kind != "from":
            listed = [rest]
        elif rest.endswith("|") or rest == "-":
            raise BrokerError("Queueing from a command is not supported. Write its output to a file first.")
        else:
            listed = self._source.text_of(rest).split("\n")
        items = [line.strip() for line in listed if line.strip()]
        if kind != "from":
            items = [item for line in items for item in _SEPARATOR.split(line) if item]
        if kind == "matching":
            items = self._matching(items, only[1].lower() if only else "any")
        start, stop, step = (int(part) if part else None for part in (cut.groups() if cut else ("", "", "")))
        return list(enumerate(items))[start:stop:step]

    def _matching(self, patterns: list[str], only: str) -> list[str]:
        here = self._source.local(".")
        found = [path for each in patterns for path in sorted(glob.glob(each, root_dir=here))]
        return [
            to_wire(path.rstrip("/"))
            for path in dict.fromkeys(found)
            if only == "any" or os.path.isdir(os.path.join(here, path)) == (only == "dirs")
        ]


def _count_and_names(head: str) -> tuple[str, list[str]]:
    words = [word for word in _SEPARATOR.split(head) if word]
    names: list[str] = []
    while words and re.fullmatch(r"[A-Za-z_][\w.]*", words[-1]):
        names.insert(0, words.pop().lower())
    return " ".join(words), names or ["item"]


def _logical_lines(path: str, text: str) -> Lines:
    """Without comments and blank lines, and with continued lines joined."""
    pieces: list[str] = []
    first = 0
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = raw.strip()
        if line.startswith("#"):
            continue
        first = first if pieces else number
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(pieces).strip():
                yield f"{readable(path)}, line {first}", whole
            pieces = []


def _until(end: str, lines: Lines, place: str) -> Iterator[str]:
    for _, line in lines:
        if line == end:
            return
        yield line
    raise BrokerError(f"What starts at {place} needs {end} on a line of its own to end it.")
