"""The table of built-in functions."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..values import ERROR, Value

Function = TypeVar("Function", bound=Callable[..., Value])


class Builtin(NamedTuple):
    function: Callable[..., Value]
    least: int
    most: float
    quotes_first: bool


BUILTINS: dict[str, Builtin] = {}


def builtin(
    names: str, least: int, most: float | None = None, *, quotes_first: bool = False
) -> Callable[[Function], Function]:
    """Registers `function(scope, *values)` under each of the names, for this many arguments.

    With `quotes_first`, the first argument arrives as an Expression, unevaluated.
    """

    def register(function: Function) -> Function:
        for name in names.lower().split():
            BUILTINS[name] = Builtin(function, least, least if most is None else most, quotes_first)
        return function

    return register


ANY_NUMBER = math.inf


def failure(*arguments: Value) -> Value:
    """The usual result for unusable arguments: undefined if one is undefined and none is an error."""
    if any(argument is ERROR for argument in arguments):
        return ERROR
    return None if any(argument is None for argument in arguments) else ERROR


def all_strings(*arguments: Value) -> bool:
    return all(type(argument) is str for argument in arguments)
