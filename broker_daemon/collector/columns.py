"""One attribute of every ad in a table, laid out so that a comparison takes no Python step for each ad."""

import operator
from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

from broker_daemon.classad import BINARY, Value, fold_case, is_wrapped
from broker_daemon.classad.operators import ORDERINGS
from broker_daemon.classad.values import NUMBERS
from broker_daemon.collector.ad import ABSENT, Stored, typed
from broker_daemon.collector.budget import Budget
from broker_daemon.model.bitsets import from_flags, members, set_of

_CODES = 256
_LONGEST_TEXT = 1000  # longer strings are left to the evaluator, which counts their cost
_EXACT_INTEGERS = 2**53
COMPARISONS = frozenset({*ORDERINGS, "=?=", "=!="})


class Verdicts(NamedTuple):
    """The rows for which a condition has each value. The others that were asked about give error."""

    true: int = 0
    false: int = 0
    undefined: int = 0
    unsure: int = 0  # not worked out


def is_plain(stored: Stored) -> bool:
    """Whether it is its own ClassAd value, and cheap to compare."""
    if type(stored) is str:
        return len(stored) <= _LONGEST_TEXT and not is_wrapped(stored)
    return type(stored) is not bytes


class Coded:
    """A byte for each row, standing for one of a few values."""

    def __init__(self, codes: bytearray) -> None:
        self.codes = codes
        self._rows_by_code: dict[int, int] = {}

    def rows_with(self, code: int, budget: Budget) -> int:
        if code not in self._rows_by_code:
            self._rows_by_code[code] = self.rows_with_any([code], budget)
        return self._rows_by_code[code]

    def rows_with_any(self, codes: Iterable[int], budget: Budget) -> int:
        wanted = bytearray(_CODES)
        for code in codes:
            wanted[code] = 1
        if not any(wanted):
            return 0
        budget.left -= len(self.codes) // 100
        return from_flags(self.codes.translate(wanted))

    def set_code(self, row: int, code: int) -> None:
        if row >= len(self.codes):
            self.codes.extend(bytes(row + 1 - len(self.codes)))
            self._rows_by_code.clear()
        if self._rows_by_code and self.codes[row] != code:
            self._rows_by_code.pop(self.codes[row], None)
            self._rows_by_code.pop(code, None)
        self.codes[row] = code


class NarrowColumn(Coded):
    """For an attribute with few distinct values, each of which is looked at once."""

    def __init__(self, cells: Sequence[Stored], distinct: Iterable[Stored]) -> None:
        self.values = [ABSENT, *distinct]  # by code
        self._code_of = {typed(value): code for code, value in enumerate(self.values)}
        by_value = {value: code for code, value in enumerate(self.values)}
        if len(by_value) == len(self.values):
            super().__init__(bytearray(map(by_value.__getitem__, cells)))
        else:  # it holds both 1 and true, say
            super().__init__(bytearray(map(self._code_of.__getitem__, map(typed, cells))))

    def put(self, row: int, stored: Stored) -> bool:
        """False if it has no room for another value, and must be built afresh."""
        code = self._code_of.setdefault((type(stored), stored), len(self.values))
        if code == len(self.values):
            if code == _CODES:
                return False
            self.values.append(stored)
        self.set_code(row, code)
        return True

    def compare(self, symbol: str, constant: Value, rows: int, budget: Budget) -> Verdicts:
        apply = BINARY[symbol]
        codes: dict[Value, list[int]] = {True: [], False: [], None: [], ABSENT: []}
        for code, stored in enumerate(self.values):
            result = apply(None if stored is ABSENT else stored, constant) if is_plain(stored) else ABSENT
            codes.get(result, []).append(code)
        budget.left -= 4 * len(self.values)
        return Verdicts(*(rows & self._rows_of(group, budget) for group in codes.values()))

    def odd_rows(self, budget: Budget) -> int:
        """Those whose value only the evaluator can deal with."""
        return self.rows_with_any(
            [code for code, value in enumerate(self.values) if not is_plain(value)], budget
        )

    def _rows_of(self, codes: list[int], budget: Budget) -> int:
        return self.rows_with(codes[0], budget) if len(codes) == 1 else self.rows_with_any(codes, budget)


_UNDEFINED, _NUMBER, _TEXT, _OTHER = range(4)
_KINDS = {
    type(ABSENT): _UNDEFINED,
    type(None): _UNDEFINED,
    bool: _NUMBER,
    int: _NUMBER,
    float: _NUMBER,
    str: _TEXT,
}


class WideColumn(Coded):
    """For an attribute with many distinct values, which are scanned. A row's code is its kind of value."""

    def __init__(self, cells: Sequence[Stored]) -> None:
        types = set(map(type, cells))
        super().__init__(_kinds(cells, types))
        count, kinds = len(cells), {_KINDS.get(each) for each in types}
        self._numbers, self._texts = array("d", bytes(8 * count)), [""] * count
        if kinds == {_NUMBER}:
            self._numbers = array("d", cells)
        elif _NUMBER in kinds:
            self._numbers = array(
                "d", [cell if kind == _NUMBER else 0 for cell, kind in self._with_kinds(cells)]
            )
        if _TEXT in kinds:
            self._texts = [_folded(cell) if kind == _TEXT else "" for cell, kind in self._with_kinds(cells)]

    def _with_kinds(self, cells: Sequence[Stored]) -> Iterable[tuple[Stored, int]]:
        return zip(cells, self.codes, strict=True)

    def odd_rows(self, budget: Budget) -> int:
        return self.rows_with(_OTHER, budget)

    def put(self, row: int, stored: Stored) -> bool:
        kind = _kind(stored)
        self.set_code(row, kind)
        if (missing := row + 1 - len(self._texts)) > 0:
            self._numbers.extend(repeat(0, missing))
            self._texts.extend(repeat("", missing))
        self._numbers[row] = stored if kind == _NUMBER else 0
        self._texts[row] = _folded(stored) if kind == _TEXT else ""
        return True

    def compare(self, symbol: str, constant: Value, rows: int, budget: Budget) -> Verdicts:
        kind = _kind(constant)
        missing = rows & self.rows_with(_UNDEFINED, budget)
        if kind not in (_NUMBER, _TEXT):
            return self._compare_with_undefined(symbol, constant, rows, missing, budget)
        alike = rows & self.rows_with(kind, budget)
        other = rows & self.rows_with(_OTHER, budget)
        if symbol in ORDERINGS:
            true = self._scan(ORDERINGS[symbol], constant, alike, budget)
            return Verdicts(true, alike ^ true, missing, other)
        # Identity also needs the type and letter case, so the few equal rows go to the evaluator.
        unsure = other | self._scan(operator.eq, constant, alike, budget)
        settled = rows ^ unsure
        return Verdicts(false=settled, unsure=unsure) if symbol == "=?=" else Verdicts(settled, unsure=unsure)

    def _compare_with_undefined(
        self, symbol: str, constant: Value, rows: int, missing: int, budget: Budget
    ) -> Verdicts:
        if constant is not None or symbol in ORDERINGS:
            return Verdicts(unsure=rows)
        other = rows & self.rows_with(_OTHER, budget)
        present = rows ^ missing ^ other
        true, false = (missing, present) if symbol == "=?=" else (present, missing)
        return Verdicts(true, false, unsure=other)

    def _scan(self, holds: Callable[[Any, Any], bool], constant: Value, rows: int, budget: Budget) -> int:
        cells: Sequence[Any] = self._texts if type(constant) is str else self._numbers
        constants = repeat(fold_case(constant) if type(constant) is str else float(constant))
        if (wanted := rows.bit_count()) * 8 < len(cells):
            budget.left -= wanted + len(cells) // 50
            few = list(members(rows))
            return set_of(list(compress(few, map(holds, map(cells.__getitem__, few), constants))))
        budget.left -= len(cells) // 8
        return rows & from_flags(bytes(map(holds, cells, constants)))


Column = NarrowColumn | WideColumn


def empty_column(length: int) -> Column:
    column = NarrowColumn([], [])
    column.codes = bytearray(length)
    return column


def build_column(cells: Sequence[Stored]) -> Column:
    # Some codes are kept spare, or a column near the limit would be built afresh at every update.
    most = _CODES * 3 // 4
    if len(set(cells[: 4 * most])) > most or len(distinct := set(cells)) > most:
        return WideColumn(cells)
    has_numbers = not NUMBERS.isdisjoint(map(type, distinct))
    if has_numbers and len(NUMBERS.intersection(map(type, cells))) > 1:
        exact = [cell for _, cell in set(map(typed, cells)) if cell is not ABSENT]
        return NarrowColumn(cells, exact) if len(exact) <= most else WideColumn(cells)
    return NarrowColumn(cells, distinct - {ABSENT})


def _kind(stored: Stored) -> int:
    kind = type(stored)
    if (kind is str and not is_plain(stored)) or (kind is int and abs(stored) > _EXACT_INTEGERS):
        return _OTHER
    return _KINDS.get(kind, _OTHER)


def _kinds(cells: Sequence[Stored], types: set[type]) -> bytearray:
    """Like `_kind` for each, but quicker where all are alike, as they mostly are."""
    if (
        types <= {int, float}
        and -_EXACT_INTEGERS <= min(cells, default=0) <= max(cells, default=0) <= _EXACT_INTEGERS
    ):
        return bytearray([_NUMBER]) * len(cells)
    if types == {str} and max(map(len, cells)) <= _LONGEST_TEXT and "/Expr(" not in "".join(cells):
        return bytearray([_TEXT]) * len(cells)
    return bytearray(map(_kind, cells))


def _folded(text: str) -> str:
    folded = fold_case(text)
    return text if folded == text else folded  # most need no second copy
