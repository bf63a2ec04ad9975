"""Type tests and conversions."""

import re

from ..ad import to_tree
from ..printer import ConversionPrinter
from ..scope import Run, Scope, freeze
from ..times import format_abstime, format_reltime
from ..values import (
    ERROR,
    INT_MAX,
    INT_MIN,
    NUMBERS,
    AbsTime,
    ErrorValue,
    RelTime,
    Value,
    as_number,
    fold_case,
)
from .registry import builtin

# What C's strtod reads from the start of a string.
_LEADING_NUMBER = re.compile(
    r"""\s*+(?:(?P<hex>[+-]?0x(?:[\da-f]++\.?[\da-f]*+|\.[\da-f]++)(?:p[+-]?\d{1,4})?)
        |(?P<decimal>[+-]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?|inf|nan)))""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_TYPE_TESTS: dict[str, tuple[type, ...]] = {
    "isUndefined": (type(None),),
    "isError": (ErrorValue,),
    "isBoolean": (bool,),
    "isInteger": (int,),
    "isReal": (float,),
    "isString": (str,),
    "isList": (list, tuple),
    "isClassAd": (Scope,),
    "isAbstime": (AbsTime,),
    "isReltime": (RelTime,),
}


def _register_type_test(name: str, types: tuple[type, ...]) -> None:
    builtin(name, 1)(lambda scope, value: type(value) in types)


for _name, _types in _TYPE_TESTS.items():
    _register_type_test(_name, _types)


def as_real(value: Value) -> float | None:
    """The value as a real, or None when it has no such reading."""
    if type(value := as_number(value)) in NUMBERS:
        return float(value)
    if isinstance(value, AbsTime | RelTime):
        return float(int(value.seconds))
    match = _LEADING_NUMBER.match(value) if type(value) is str else None
    if match is None:
        return None
    try:
        return float.fromhex(match["hex"]) if match["hex"] else float(match["decimal"])
    except OverflowError:
        return float("-inf" if match["hex"][0] == "-" else "inf")


def truncate(number: float) -> int:
    """Drops the fraction. Whatever does not fit becomes the least integer, as on x86."""
    return int(number) if INT_MIN <= number <= INT_MAX else INT_MIN


def as_string(value: Value, run: Run) -> Value:
    """The value as a string. Undefined and error stay as they are."""
    if type(value) is str or value is None or value is ERROR:
        return value
    if type(value) is AbsTime:
        return format_abstime(value)
    if type(value) is RelTime:
        return format_reltime(RelTime(int(value.seconds)))
    return ConversionPrinter().show(to_tree(freeze(value, run)))


@builtin("int", 1)
def to_integer(scope: Scope, value: Value) -> Value:
    if value is None or type(value) is int:
        return value
    number = as_real(value)
    return ERROR if number is None else truncate(number)


@builtin("real", 1)
def to_real(scope: Scope, value: Value) -> Value:
    number = as_real(value)
    return ERROR if number is None and value is not None else number


@builtin("string", 1)
def to_string(scope: Scope, value: Value) -> Value:
    return as_string(value, scope.run)


@builtin("bool", 1)
def to_boolean(scope: Scope, value: Value) -> Value:
    if type(value) in NUMBERS:
        return value != 0
    if type(value) is str:
        return {"true": True, "false": False}.get(fold_case(value))
    if type(value) is RelTime:
        return int(value.seconds) != 0
    return None if value is None else ERROR
