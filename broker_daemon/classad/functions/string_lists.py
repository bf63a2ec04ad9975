"""Functions of delimited strings, such as "a, b, c"."""

import re
import string
from collections.abc import Callable

from ..scope import Scope
from ..values import ERROR, Value, fold_case
from .conversions import as_real, truncate
from .registry import all_strings, builtin, failure

# Where HTCondor starts its search for the extremes. So the greatest of negative numbers is about 0.
_FLOAT32_MAX, _FLOAT32_TINY = 3.4028234663852886e38, 1.1754943508222875e-38
_BARE_HEX_PREFIX = re.compile(r"[+-]?0[xX](?![\da-fA-F.])")  # real() reads this as 0, but these refuse it


def _pieces(scope: Scope, text: str, delimiters: str) -> list[str]:
    """What lies between the delimiters, each of which is one character."""
    scope.run.spend(len(text) // 8 + len(delimiters))
    if not delimiters:
        return [text]
    pieces = text.translate(dict.fromkeys(map(ord, delimiters), delimiters[0])).split(delimiters[0])
    scope.run.spend(len(pieces))
    return pieces


def entries(scope: Scope, text: str, delimiters: str) -> list[str]:
    """The pieces that are not blank, without the space round them."""
    return [entry for piece in _pieces(scope, text, delimiters) if (entry := piece.strip(string.whitespace))]


@builtin("split", 1, 2)
def split(scope: Scope, text: Value, delimiters: Value = ", \t") -> Value:
    """Empty pieces are dropped, except before a repeat of the last delimiter that was not white space."""
    if not all_strings(text, delimiters):
        return ERROR
    items = []
    position, last = 0, None
    for piece in _pieces(scope, text, delimiters):
        position += len(piece) + 1
        delimiter = text[position - 1 : position]
        if piece or delimiter == last:
            items.append(piece)
        if delimiter not in string.whitespace:
            last = delimiter
    return items


@builtin("stringListSize", 1, 2)
def size(scope: Scope, text: Value, delimiters: Value = ", ") -> Value:
    return len(entries(scope, text, delimiters)) if all_strings(text, delimiters) else ERROR


def _register_summary(name: str, summarize: Callable[[list[float]], float], if_empty: Value) -> None:
    @builtin(name, 1, 2)
    def summary(scope: Scope, text: Value, delimiters: Value = ", ") -> Value:
        if not all_strings(text, delimiters):
            return ERROR
        words = entries(scope, text, delimiters)
        scope.run.spend(3 * len(words))
        numbers = [number for word in words if (number := as_real(word)) is not None]
        if len(numbers) < len(words) or any(map(_BARE_HEX_PREFIX.match, words)):
            return ERROR
        if not numbers:
            return if_empty
        result = summarize(numbers)
        return result if any(word.strip("+-0123456789") for word in words) else truncate(result)


def _total(numbers: list[float]) -> float:
    total = 0.0
    for number in numbers:  # sum() compensates for rounding from Python 3.12 on, and HTCondor does not
        total += number
    return total


_register_summary("stringListSum", _total, 0.0)
_register_summary("stringListAvg", lambda numbers: _total(numbers) / len(numbers), 0.0)
_register_summary("stringListMin", lambda numbers: min(_FLOAT32_MAX, *numbers), None)
_register_summary("stringListMax", lambda numbers: max(_FLOAT32_TINY, *numbers), None)


def _register_membership(name: str, *, subset: bool, normalize: Callable[[str], str]) -> None:
    @builtin(name, 2, 3)
    def contains(scope: Scope, wanted: Value, text: Value, delimiters: Value = None) -> Value:
        if not all(value is None or type(value) is str for value in (wanted, text, delimiters)):
            return ERROR
        if wanted is None and text is None:
            return None
        if not wanted:
            return subset
        delimiters = ", \t\r\n" if delimiters is None else delimiters
        needed = set(map(normalize, entries(scope, wanted, delimiters) if subset else [wanted]))
        return bool(needed) and needed.issubset(map(normalize, entries(scope, text or "", delimiters)))


_register_membership("stringListMember", subset=False, normalize=str)
_register_membership("stringListIMember", subset=False, normalize=fold_case)
_register_membership("stringListSubsetMatch", subset=True, normalize=str)
_register_membership("stringListISubsetMatch", subset=True, normalize=fold_case)


@builtin("stringListsIntersect", 2, 3)
def intersect(scope: Scope, first: Value, second: Value, delimiters: Value = "") -> Value:
    if not all_strings(first, second, delimiters):
        return failure(first, second, delimiters)
    left, right = (set(_pieces(scope, text, delimiters or " ,")) for text in (first, second))
    return any(left & right)
