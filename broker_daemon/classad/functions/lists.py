"""Functions of lists."""

from collections.abc import Sized
from functools import reduce

from ..operators import BINARY, ORDERINGS
from ..scope import Scope, items_of
from ..values import ERROR, NUMBERS, SCALARS, Value, as_number
from .registry import builtin

_COMPARISONS = {symbol: BINARY[symbol] for symbol in ORDERINGS} | {"is": BINARY["=?="], "isnt": BINARY["=!="]}


@builtin("size", 1)
def size(scope: Scope, value: Value) -> Value:
    if type(value) is str:
        return len(value.encode())
    contents = value.ad if type(value) is Scope else value
    if isinstance(contents, Sized):
        return len(contents)
    return None if value is None else ERROR


def _pay_for_comparing(scope: Scope, items: Value, value: Value) -> None:
    if type(value) is str:
        scope.run.spend(len(items) * len(value) // 100)


def _contains(scope: Scope, value: Value, items: Value, symbol: str) -> Value:
    if not isinstance(items, list | tuple) or type(value) not in SCALARS:
        return None if items is None else ERROR
    _pay_for_comparing(scope, items, value)
    compare = BINARY[symbol]
    return any(compare(item, value) is True for item in items_of(items, scope.run))


@builtin("member", 2)
def member(scope: Scope, value: Value, items: Value) -> Value:
    if value is None or items is None:
        return None
    return ERROR if value is ERROR else _contains(scope, value, items, "==")


@builtin("identicalMember", 2)
def identical_member(scope: Scope, value: Value, items: Value) -> Value:
    return _contains(scope, value, items, "=?=")


def _numbers(scope: Scope, items: Value) -> Value:
    """The list's numbers without its undefined items, or else the result to give."""
    if not isinstance(items, list | tuple):
        return None if items is None else ERROR
    numbers = [as_number(item) for item in items_of(items, scope.run) if item is not None]
    return numbers if NUMBERS.issuperset(map(type, numbers)) else ERROR


@builtin("sum", 1)
def total(scope: Scope, items: Value) -> Value:
    numbers = _numbers(scope, items)
    if type(numbers) is not list:
        return numbers
    return reduce(BINARY["+"], numbers) if numbers else 0


@builtin("avg", 1)
def average(scope: Scope, items: Value) -> Value:
    numbers = _numbers(scope, items)
    if type(numbers) is not list:
        return numbers
    return BINARY["/"](reduce(BINARY["+"], numbers), float(len(numbers))) if numbers else 0


def _extreme(scope: Scope, items: Value, symbol: str) -> Value:
    """As in HTCondor, a comparison promotes both sides, so one real item makes the result real."""
    numbers = _numbers(scope, items)
    if type(numbers) is not list:
        return numbers
    best: Value = numbers[0] if numbers else None
    for number in numbers[1:]:
        kind = float if float in (type(best), type(number)) else int
        best = kind(number if BINARY[symbol](number, best) else best)
    return best


builtin("min", 1)(lambda scope, items: _extreme(scope, items, "<"))
builtin("max", 1)(lambda scope, items: _extreme(scope, items, ">"))


def _compare_each(scope: Scope, symbol: Value, items: Value, value: Value, *, decisive: bool) -> Value:
    if type(symbol) is not str or symbol not in _COMPARISONS:
        return None if symbol is None else ERROR
    if not isinstance(items, list | tuple):
        return None if items is None else ERROR
    _pay_for_comparing(scope, items, value)
    for item in items_of(items, scope.run):
        result = _COMPARISONS[symbol](item, value)
        if result is None:
            return False
        if result is decisive or result is ERROR:
            return result
    return not decisive


builtin("anyCompare", 3)(lambda scope, *arguments: _compare_each(scope, *arguments, decisive=True))
builtin("allCompare", 3)(lambda scope, *arguments: _compare_each(scope, *arguments, decisive=False))
