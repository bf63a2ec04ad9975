"""Evaluating over many ads at the cost of a few: ads that agree on all that was read give the same result."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from broker_daemon.classad import Attributes, Expression, Value, evaluate_counting
from broker_daemon.collector.ad import ABSENT, Ad, as_value
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.columns import NarrowColumn, is_plain
from broker_daemon.collector.index import Index
from broker_daemon.model.bitsets import lowest, members, set_of

R = TypeVar("R", bound=Hashable)

FEW_ROWS = 8  # so few are quicker to evaluate than to look up
_STEPS_PER_EVALUATION = 15


class Survey:
    """One question's work over an index. It notes what was read, which tells when the answer may change."""

    def __init__(self, index: Index, now_s: int, budget: Budget) -> None:
        self.index = index
        self.now_s = now_s
        self.budget = budget
        self.read: set[str] = set()  # lower-case names, whether or not the ads have them
        self.reads_clock = False

    def evaluate(self, expression: Value, my: Attributes | None, target: Attributes | None) -> Value:
        self.note(expression)
        value, steps = evaluate_counting(expression, my, target, now_s=self.now_s)
        self.budget.left -= steps + _STEPS_PER_EVALUATION
        return value

    def note(self, value: Value) -> None:
        """Call it for every value that may be evaluated."""
        if isinstance(value, Expression):
            self.reads_clock |= value.reads_clock
        elif isinstance(value, list | Mapping):
            self.budget.left -= len(value)
            for item in value.values() if isinstance(value, Mapping) else value:
                self.note(item)

    def classify(self, rows: int, compute: Callable[[Attributes], R]) -> dict[R, int]:
        """The rows for each result. When the budget runs out, the rest are left out."""
        groups: dict[R, int] = defaultdict(int)
        while rows and self.budget.left > 0:
            row = lowest(rows)
            watched = _WatchedAd(self.index.at(row), self)
            result = compute(watched)
            alike, may_differ = self._alike(row, rows, watched)
            rows ^= alike
            if may_differ:
                for other, found in self._one_by_one(alike, watched, result, compute).items():
                    groups[other] |= set_of(found)
            else:
                groups[result] |= alike
        return groups

    def _alike(self, row: int, rows: int, watched: "_WatchedAd") -> tuple[int, bool]:
        """The rows that may agree with this one, and whether the index could not tell for certain."""
        may_differ = False
        for key in watched.values:
            if rows.bit_count() <= FEW_ROWS or self.budget.left <= 0:
                return rows, True
            column = self.index.column(key, self.budget)
            self.budget.left -= len(self.index.ads) // 2000
            if isinstance(column, NarrowColumn):
                rows &= column.rows_with(column.codes[row], self.budget)
            else:
                may_differ = True
        return rows, may_differ

    def _one_by_one(
        self, rows: int, first: "_WatchedAd", first_result: R, compute: Callable[[Attributes], R]
    ) -> dict[R, list[int]]:
        keys = list(first.values)
        results = {_signature(first.ad, keys): first_result}
        groups = defaultdict(list)
        self.budget.left -= len(self.index.ads) // 50
        for row in members(rows):
            ad = self.index.at(row)
            signature = _signature(ad, keys)
            if signature not in results:
                if self.budget.left <= 0:
                    break
                watched = _WatchedAd(ad, self)
                result = compute(watched)
                if more := watched.values.keys() - keys:
                    keys += more
                    signature, results = _signature(ad, keys), {}
                results[signature] = result
            groups[results[signature]].append(row)
            self.budget.left -= 3 + len(keys)
            if self.budget.left <= 0:
                break
        return groups


def _signature(ad: Ad, keys: list[str]) -> Hashable:
    return (ad.shape, *map(ad.stored, keys))  # the shape fixes each value's type


class WatchedJob:
    """A job's ad that notes what is read from it."""

    def __init__(self, job: Mapping[str, Value], survey: Survey) -> None:
        self.read: set[str] = set()
        self._job = job
        self._survey = survey

    def get(self, key: str, default: Any, /) -> Value:
        if key not in self.read:
            self.read.add(key)
            self._survey.note(self._job.get(key))
        return self._job.get(key, default)

    def has(self, key: str) -> bool:
        return self.get(key, ABSENT) is not ABSENT


class _WatchedAd:
    """An ad that notes what is read from it."""

    __slots__ = ("_survey", "ad", "values")

    def __init__(self, ad: Ad, survey: Survey) -> None:
        self.ad = ad
        self.values: dict[str, Value] = {}
        self._survey = survey

    def get(self, key: str, default: Any, /) -> Value:
        if key not in self.values:
            self._survey.read.add(key)
            value = self.ad.stored(key)
            if not is_plain(value):
                self._survey.budget.left -= len(value) // 8  # it may have to be parsed again
                value = as_value(value)
                self._survey.note(value)
            self.values[key] = value
        value = self.values[key]
        return default if value is ABSENT else value
