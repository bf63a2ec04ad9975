"""The operators that evaluate all their operands, as functions of values."""

import math
import operator
from collections.abc import Callable

from .times import abstime, reltime
from .values import (
    ERROR,
    INT_MAX,
    INT_MIN,
    NUMBERS,
    SCALARS,
    AbsTime,
    RelTime,
    Value,
    as_condition,
    as_number,
    fold_case,
    wrap,
)

Operation = Callable[[Value, Value], Value]

ORDERINGS: dict[str, Operation] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _mismatch(left: Value, right: Value) -> Value:
    """The result for unusable operands: error wins over undefined, which wins over a wrong type."""
    if left is ERROR or right is ERROR:
        return ERROR
    return None if left is None or right is None else ERROR


def _as_numbers(left: Value, right: Value) -> tuple[Value, Value] | None:
    """Both operands, if they are numbers or can serve as such."""
    left, right = as_number(left), as_number(right)
    return (left, right) if type(left) in NUMBERS and type(right) in NUMBERS else None


def _comparison(compare: Operation) -> Operation:
    def apply(left: Value, right: Value) -> Value:
        kind, other = type(left), type(right)
        if kind in NUMBERS and other in NUMBERS:
            # Python compares an integer with a real exactly; HTCondor first rounds it to a real.
            if kind is float or other is float:
                return compare(float(left), float(right))
            return compare(left, right)
        if kind is other:
            if kind is str:
                return compare(fold_case(left), fold_case(right))
            if kind is AbsTime or kind is RelTime:
                return compare(left.seconds, right.seconds)
        if (kind is RelTime or other is RelTime) and (numbers := _as_numbers(left, right)):
            return apply(*numbers)
        return _mismatch(left, right)

    return apply


def identical(left: Value, right: Value) -> Value:
    kind = type(left)
    if isinstance(left, list | tuple):
        # To HTCondor a list that a function made, which is a tuple here, is of another type.
        return ERROR if kind is type(right) else False
    if kind is not type(right):
        return (kind is RelTime or kind is float) and _is_same_real(as_number(left), as_number(right))
    return left == right if kind in SCALARS else ERROR


def _is_same_real(left: Value, right: Value) -> bool:
    return type(left) is float is type(right) and left == right


def _not_identical(left: Value, right: Value) -> Value:
    same = identical(left, right)
    return same if same is ERROR else not same


def _divide_integers(left: int, right: int) -> Value:
    if right == 0:
        return ERROR
    quotient = abs(left) // abs(right)
    return min(quotient, INT_MAX) if (left < 0) == (right < 0) else -quotient


def _remainder(left: int, right: int) -> Value:
    if right == 0:
        return ERROR
    return abs(left) % abs(right) * (-1 if left < 0 else 1)


def _divide_reals(left: float, right: float) -> float:
    if right:
        return left / right
    return math.copysign(math.inf, right) * left


def _arithmetic(symbol: str, on_integers: Operation, on_reals: Operation | None) -> Operation:
    def apply(left: Value, right: Value) -> Value:
        kind, other = type(left), type(right)
        if kind not in NUMBERS or other not in NUMBERS:
            numbers = _as_numbers(left, right) if kind is RelTime or other is RelTime else None
            result = _time_arithmetic(symbol, left, right)
            if numbers is None:
                return result
            return reltime(result.seconds, True) if type(result) is RelTime else apply(*numbers)
        if kind is not float and other is not float:
            result = on_integers(left, right)
            return result if result is ERROR or INT_MIN <= result <= INT_MAX else wrap(result)
        if on_reals is None:
            return ERROR
        result = on_reals(float(left), float(right))
        return ERROR if result == math.inf else result  # HTCondor lets minus infinity and NaN through

    return apply


def _time_arithmetic(symbol: str, left: Value, right: Value) -> Value:
    if symbol in ("+", "*") and type(left) is RelTime and type(right) is not RelTime:
        left, right = right, left
    kinds, sign = (type(left), type(right)), -1 if symbol == "-" else 1
    if symbol in ("+", "-") and kinds == (AbsTime, RelTime):
        return abstime(left.seconds + sign * int(right.seconds), left.offset_s)
    if (symbol in ("+", "-") and kinds == (RelTime, RelTime)) or (
        symbol == "-" and kinds == (AbsTime, AbsTime)
    ):
        return reltime(left.seconds + sign * right.seconds)
    if symbol == "*" and kinds in ((int, RelTime), (float, RelTime)):
        return reltime(left * right.seconds)
    if symbol == "/" and kinds in ((RelTime, int), (RelTime, float)):
        return reltime(_divide_reals(left.seconds, right))
    return _mismatch(left, right)


def _bitwise(combine: Operation) -> Operation:
    def apply(left: Value, right: Value) -> Value:
        if type(left) is int and type(right) is int:
            return wrap(combine(left, right))
        return _mismatch(left, right)

    return apply


def _shift_signed(number: int, count: int) -> int:
    return number >> (count & 63 if number >= 0 else max(count, 0))


def _shift_unsigned(number: int, count: int) -> int:
    if number >= 0:
        return number >> (count & 63)
    return (number % 2**64 >> 1) >> ((count - 1) & 63)


BINARY: dict[str, Operation] = {
    **{symbol: _comparison(compare) for symbol, compare in ORDERINGS.items()},
    "=?=": identical,
    "=!=": _not_identical,
    "+": _arithmetic("+", operator.add, operator.add),
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _divide_integers, _divide_reals),
    "%": _arithmetic("%", _remainder, None),
    "&": _bitwise(operator.and_),
    "|": _bitwise(operator.or_),
    "^": _bitwise(operator.xor),
    "<<": _bitwise(lambda number, count: number << (count & 63)),
    ">>": _bitwise(_shift_signed),
    ">>>": _bitwise(_shift_unsigned),
}


def _negate(value: Value) -> Value:
    if type(value) is int:
        return wrap(-value)
    if type(value) is float:
        return -value
    return RelTime(-value.seconds, value.is_also_real) if type(value) is RelTime else _mismatch(value, value)


def _keep_sign(value: Value) -> Value:
    return value if type(value) in (int, float, RelTime) else _mismatch(value, value)


def _logical_not(value: Value) -> Value:
    condition = as_condition(value)
    return not condition if type(condition) is bool else condition


UNARY: dict[str, Callable[[Value], Value]] = {
    "-": _negate,
    "+": _keep_sign,
    "!": _logical_not,
    "~": lambda value: ~value if type(value) is int else _mismatch(value, value),
}
