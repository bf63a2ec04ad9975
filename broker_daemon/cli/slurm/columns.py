"""The `--format` and `--Format` of squeue and sinfo."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from broker_daemon.cli.output import plain
from broker_daemon.formats.settings import Settings
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import did_you_mean, quoted

R = TypeVar("R")

_LONG_WIDTH = 20


class Field(NamedTuple, Generic[R]):
    letter: str  # for --format
    names: str  # for --Format
    title: str
    value: Callable[[R], object]


class Column(NamedTuple, Generic[R]):
    field: Field[R]
    width: int
    to_right: bool
    suffix: str

    def cells(self, rows: Sequence[R], *, with_header: bool) -> list[str]:
        texts = [self.field.title] * with_header + list(map(str, map(self.field.value, rows)))
        if not "".join(texts).isprintable():
            texts = list(map(plain, texts))
        width, suffix, pad = self.width, self.suffix, str.rjust if self.to_right else str.ljust
        return [pad(text[: width or None], width) + suffix for text in texts]


class Table(Generic[R]):
    def __init__(self, fields: Sequence[Field[R]], settings: Settings, usual_format: str) -> None:
        self._fields = fields
        is_long_form = "Format" in settings
        chosen = settings.get("Format") or settings.get("format")
        text = chosen.value if chosen else usual_format
        self._prefix = "" if is_long_form else text.partition("%")[0]
        if text == "%all":
            raise BrokerError("%all is not supported. Name the fields.")
        if is_long_form:
            self.columns = [self._named(entry) for entry in text.split(",") if entry]
        else:
            specs = re.findall(r"%(\.?)-?([0-9]{0,4})(.?)([^%]*)", text, re.DOTALL)
            self.columns = [
                Column(self.field(letter), int(n or 0), bool(dot), rest) for dot, n, letter, rest in specs
            ]

    def field(self, letter: str) -> Field[R]:
        for field in self._fields:
            if letter and field.letter == letter:
                return field
        raise BrokerError(f"The field {quoted('%' + letter)} is not supported.")

    def _named(self, entry: str) -> Column[R]:
        name, colon, rest = entry.partition(":")
        by_name = {each: field for field in self._fields for each in field.names.split()}
        if name.lower() not in by_name:
            raise BrokerError(f"The field {quoted(name)} is not supported.{did_you_mean(name, by_name)}")
        dot, width, suffix = re.findall(r"(\.?)([0-9]{0,4})(.*)", rest, re.DOTALL)[0]
        return Column(by_name[name.lower()], int(width or 0) if colon else _LONG_WIDTH, bool(dot), suffix)

    def shows(self, letters: str) -> bool:
        return any(column.field.letter in letters for column in self.columns if column.field.letter)

    def sort(self, rows: list[R], keys: str) -> None:
        """By letters such as `P,-i`. Numbers within a value compare as numbers."""
        for key in reversed(keys.split(",")):
            rows.sort(key=partial(_natural, self.field(key.lstrip("+-"))), reverse=key.startswith("-"))

    def lines(self, rows: Sequence[R], *, with_header: bool) -> list[str]:
        prefixes = [self._prefix] * (len(rows) + with_header)
        columns = [column.cells(rows, with_header=with_header) for column in self.columns]
        return list(map("".join, zip(prefixes, *columns, strict=True)))


def _natural(field: Field[R], row: R) -> str:
    text = str(field.value(row))
    if re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+)+", text):  # a length of time, which may lack its first parts
        text = ":".join(["0", "0", *re.split("[-:]", text)][-4:])
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), text)
