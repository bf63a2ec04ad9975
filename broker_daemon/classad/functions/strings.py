"""Functions of strings. Lengths and positions count bytes of UTF-8, as in HTCondor."""

import re
from collections.abc import Callable, Iterable
from itertools import compress, count
from operator import ne

from ..operators import ORDERINGS
from ..scope import Scope, items_of
from ..values import ERROR, Value, as_int32, fold_case
from .conversions import as_string
from .registry import ANY_NUMBER, all_strings, builtin

_NUMBER = re.compile(rb"(0*)\d+")
_DIGITS = b"0123456789"


@builtin("strcat", 0, ANY_NUMBER)
def concatenate(scope: Scope, *values: Value) -> Value:
    parts = []
    for value in values:
        text = as_string(value, scope.run)
        if type(text) is not str:
            return text
        parts.append(text)
    return _joined(scope, "", parts)


@builtin("join", 0, ANY_NUMBER)
def join(scope: Scope, *arguments: Value) -> Value:
    values: Iterable[Value] = arguments
    if len(arguments) in (1, 2) and isinstance(arguments[-1], list | tuple):
        values = [arguments[0] if len(arguments) == 2 else "", *items_of(arguments[-1], scope.run)]
    texts = [as_string(value, scope.run) for value in values]
    if ERROR in texts:
        return ERROR
    parts = [text for text in texts[1:] if text is not None]
    if not parts:
        return None if None in texts else ""
    first = next((index for index, part in enumerate(parts) if part), 0)  # no separator leads the result
    return _joined(scope, texts[0] or "", parts[first:]) if parts[first] else ""


def _joined(scope: Scope, separator: str, parts: list[str]) -> str:
    scope.run.spend_on_text(sum(map(len, parts)) + len(separator) * max(len(parts) - 1, 0))
    return separator.join(parts)


@builtin("toLower", 1)
def to_lower(scope: Scope, value: Value) -> Value:
    text = as_string(value, scope.run)
    return fold_case(text) if type(text) is str else text


@builtin("toUpper", 1)
def to_upper(scope: Scope, value: Value) -> Value:
    text = as_string(value, scope.run)
    return text.encode().upper().decode() if type(text) is str else text


@builtin("substr", 2, 3)
def substring(scope: Scope, text: Value, offset: Value, length: Value = 2**31 - 1) -> Value:
    if text is None or offset is None or length is None:
        return None
    if type(text) is not str or type(offset) is not int or type(length) is not int:
        return ERROR
    return text.encode()[as_int32(offset) :][: as_int32(length)].decode(errors="replace")


@builtin("splitUserName", 1)
def split_user_name(scope: Scope, text: Value) -> Value:
    return list(text.partition("@")[::2]) if type(text) is str else ERROR


@builtin("splitSlotName", 1)
def split_slot_name(scope: Scope, text: Value) -> Value:
    if type(text) is not str:
        return ERROR
    return text.split("@", 1) if "@" in text else ["", text]


def _compare(scope: Scope, left: Value, right: Value, order: Callable[[bytes, bytes], Value]) -> Value:
    if left is None or right is None:
        return None
    left, right = as_string(left, scope.run), as_string(right, scope.run)
    if not all_strings(left, right):
        return ERROR
    scope.run.spend(min(len(left), len(right)) // 4)
    return order(left.encode(), right.encode())


def _byte_order(left: bytes, right: bytes) -> int:
    return (left > right) - (left < right)


def _version_order(left: bytes, right: bytes) -> int:
    """Runs of digits compare as numbers, and leading zeros make a number smaller."""
    common = next(compress(count(), map(ne, left, right)), min(len(left), len(right)))
    start = len(left[:common].rstrip(_DIGITS))
    first, second = _NUMBER.match(left, start), _NUMBER.match(right, start)
    if first and second:
        if first[1] != second[1]:
            return len(second[1]) - len(first[1])
        if not first[1] and len(first[0]) != len(second[0]):
            return len(first[0]) - len(second[0])
    return _byte_at(left, common) - _byte_at(right, common)


def _byte_at(text: bytes, index: int) -> int:
    return int.from_bytes(text[index : index + 1], signed=True)


def _register_version_test(name: str, symbol: str) -> None:
    def holds(left: bytes, right: bytes) -> Value:
        return ORDERINGS[symbol](_version_order(left, right), 0)

    builtin(name, 2)(lambda scope, left, right: _compare(scope, left, right, holds))


builtin("strcmp", 2)(lambda scope, left, right: _compare(scope, left, right, _byte_order))
builtin("stricmp", 2)(
    lambda scope, left, right: _compare(scope, left, right, lambda a, b: _byte_order(a.lower(), b.lower()))
)
builtin("versioncmp", 2)(lambda scope, left, right: _compare(scope, left, right, _version_order))
for _suffix, _symbol in {"LT": "<", "LE": "<=", "EQ": "==", "GE": ">=", "GT": ">"}.items():
    _register_version_test("version" + _suffix, _symbol)


@builtin("version_in_range", 3)
def version_in_range(scope: Scope, version: Value, least: Value, most: Value) -> Value:
    if least is None or most is None:
        return None
    orders = [_compare(scope, low, high, _version_order) for low, high in ((least, version), (version, most))]
    return max(orders) <= 0 if all(type(order) is int for order in orders) else ERROR
