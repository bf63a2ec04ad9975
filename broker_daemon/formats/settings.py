"""Options as other schedulers write them: finding directives, splitting them, and blaming them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeVar

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ostext import readable
from broker_daemon.model.spelling import did_you_mean, quoted

T = TypeVar("T")

NO_MAIL = "the broker sends no mail"
_PIECE = re.compile(r"""\s+|#.*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\\.?|[^\s#"'\\]+|["']""", re.DOTALL)
_OPTION_SPEC = re.compile(r"([\w-]+)(?:\|(\w+))?([=?]?)")


class Setting(NamedTuple):
    name: str  # the one by which the reader knows it
    value: str
    spelling: str  # of the name, as the user wrote it
    place: str  # file and line; empty on a command line

    def __str__(self) -> str:
        value = f" {quoted(readable(self.value))}" if self.value else ""
        return located(self.place, f"{self.spelling}{value}")

    def blamed(self) -> AbstractContextManager[None]:
        return errors_at(self)

    def parsed(self, parse: Callable[[str], T]) -> T:
        with self.blamed():
            return parse(self.value)

    def number(self, least: int = 1) -> int:
        with self.blamed():
            return whole_number(self.value, least)

    def refusal(self, reason: str) -> BrokerError:
        return BrokerError(f"{self} is not supported: {reason}.")


class Settings(dict[str, Setting]):
    """The last setting of each name. Its methods give None for a name that is not set."""

    def __init__(self, settings: Iterable[Setting]) -> None:
        self._in_order = list(settings)
        super().__init__((setting.name, setting) for setting in self._in_order)

    def every(self, *names: str) -> list[Setting]:
        """For options that add up when they are repeated."""
        return [setting for setting in self._in_order if setting.name in names]

    def text(self, name: str) -> str | None:
        return (self[name].value or None) if name in self else None

    def number(self, name: str, least: int = 1) -> int | None:
        return self[name].number(least) if name in self else None

    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        return self[name].parsed(parse) if name in self else None


class Warnings:
    """One for each name, however often it is set."""

    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}

    def add(self, setting: Setting, text: str) -> None:
        self._by_name.setdefault(setting.name, located(setting.place, f"{setting.spelling} {text}."))

    def ignore(self, setting: Setting, reason: str) -> None:
        self.add(setting, f"is ignored: {reason}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name.values())


@contextmanager
def errors_at(place: str | Setting) -> Iterator[None]:
    """Starts the message of any error with where its cause is written."""
    try:
        yield
    except BrokerError as error:
        raise BrokerError(f"{place}: {error}", error.code) from None


def located(place: str, text: str) -> str:
    return f"{place}: {text}" if place else text


def whole_number(text: str, least: int = 1) -> int:
    digits = text.strip().removeprefix("+")
    if not digits.isascii() or not digits.removeprefix("-").isdigit() or len(digits) > 10:
        raise BrokerError("The value must be a whole number.")
    if not least <= int(digits) <= 10**9:
        raise BrokerError(f"The value must be from {least:,} to {10**9:,}.")
    return int(digits)


def by_name(reasons: dict[str, str]) -> dict[str, str]:
    """Turn a table of names by reason into one of reasons by name."""
    return {name: reason for reason, names in reasons.items() for name in names.split()}


def directives(text: str, mark: str, *, end: int | None = None) -> Iterator[tuple[int, str]]:
    """The number, and the rest, of each line before `end` that starts with the pattern `mark`."""
    number, position = 1, 0
    for found in re.compile(f"^{mark}(.*)", re.MULTILINE).finditer(
        text, 0, len(text) if end is None else end
    ):
        number += text.count("\n", position, found.start())
        position = found.start()
        yield number, found[1]


def header_end(text: str) -> int:
    """Where the first line starts that is neither blank nor a comment."""
    found = re.search(r"^[^\S\n]*[^#\s]", text, re.MULTILINE)
    return found.start() if found else len(text)


def split_words(line: str, place: str, *, keeps_inner_hash: bool = False) -> list[str]:
    """Quotes group, a backslash escapes and `#` starts a comment. Nothing is expanded."""
    words: list[list[str]] = []
    position, in_word = 0, False
    while found := _PIECE.match(line, position):
        piece, position = found[0], found.end()
        if piece[0] == "#":
            if not (in_word and keeps_inner_hash):
                break
            piece, position = "#", found.start() + 1
        if piece in ("'", '"'):
            raise BrokerError(located(place, f"The quote {piece} is not closed."))
        if piece.isspace():
            in_word = False
            continue
        if not in_word:
            words.append([])
        in_word = True
        words[-1].append(re.sub(r"\\(.)", r"\1", piece[1:-1] if piece[0] in "'\"" else piece))
    return ["".join(pieces) for pieces in words]


class OptionTable:
    """Options read as by GNU getopt: `-Hc2`, `--time=5`, `--time 5` and any unambiguous `--ti`.

    In `spec`, `time|t=` takes a value, `exclusive?` may have one attached, and `hold|H` takes none.
    """

    def __init__(self, spec: str) -> None:
        self._takes: dict[str, str] = {}
        self._by_letter: dict[str, str] = {}
        for name, letters, takes in _OPTION_SPEC.findall(spec):
            self._takes[name] = takes
            self._by_letter.update(dict.fromkeys(letters, name))

    def spellings(self) -> dict[str, str]:
        letters = {name: f"-{letter}, " for letter, name in self._by_letter.items()}
        endings = {"=": "=VALUE", "?": "[=VALUE]", "": ""}
        return {
            name: f"{letters.get(name, '')}--{name}{endings[takes]}" for name, takes in self._takes.items()
        }

    def read(
        self, words: Sequence[str], place: str = "", *, mixed: bool = False
    ) -> tuple[list[Setting], list[str]]:
        """The options, and the other words. Unless `mixed`, the first of those ends the options."""
        settings: list[Setting] = []
        operands: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                operands += rest
            elif word.startswith("--"):
                settings.append(self._long(word, rest, place))
            elif word.startswith("-") and word != "-":
                settings += self._short(word, rest, place)
            else:
                operands += [word] if mixed else [word, *rest]
        return settings, operands

    def _long(self, word: str, rest: Iterator[str], place: str) -> Setting:
        spelling, equals, value = word.partition("=")
        names = [name for name in self._takes if name.startswith(spelling[2:])]
        name = spelling[2:] if spelling[2:] in names else names[0] if len(names) == 1 else None
        if name is None:
            hint = did_you_mean(spelling, [f"--{known}" for known in names or self._takes])
            problem = "is ambiguous" if names else "is not a known option"
            raise BrokerError(located(place, f"{quoted(spelling)} {problem}.{hint}"))
        if equals and not self._takes[name]:
            raise BrokerError(located(place, f"{spelling} takes no value."))
        if not equals and self._takes[name] == "=":
            value = next_value(spelling, rest, place)
        return Setting(name, value, f"--{name}", place)

    def _short(self, word: str, rest: Iterator[str], place: str) -> Iterator[Setting]:
        for position, letter in enumerate(word[1:], 2):
            name, spelling = self._by_letter.get(letter), f"-{letter}"
            if name is None:
                raise BrokerError(located(place, f"{quoted(spelling)} is not a known option."))
            if not self._takes[name]:
                yield Setting(name, "", spelling, place)
                continue
            value = word[position:]
            if not value and self._takes[name] == "=":
                value = next_value(spelling, rest, place)
            yield Setting(name, value, spelling, place)
            return


def next_value(spelling: str, rest: Iterator[str], place: str) -> str:
    value = next(rest, None)
    if value is None:
        raise BrokerError(located(place, f"{spelling} needs a value."))
    return value
