"""The `--format` and `--Format` of squeue and sinfo."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from broker_daemon.cli.output import plain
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

    def cell(self, text: str) -> str:
        text = text[: self.width or None]
        return (text.rjust(self.width) if self.to_right else text.ljust(self.width)) + self.suffix


class Table(Generic[R]):
    def __init__(self, fields: Sequence[Field[R]], text: str, *, is_long_form: bool = False) -> None:
        self._fields = fields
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

    def lines(self, rows: Iterable[R], *, with_header: bool) -> list[str]:
        columns = self.columns
        header = ["".join(column.cell(column.field.title) for column in columns)] if with_header else []
        body = [
            "".join([column.cell(plain(str(column.field.value(row)))) for column in columns]) for row in rows
        ]
        return [self._prefix + line for line in header + body]


def _natural(field: Field[R], row: R) -> str:
    text = str(field.value(row))
    if re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+)+", text):  # a length of time, which may lack its first parts
        text = ":".join(["0", "0", *re.split("[-:]", text)][-4:])
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), text)
