"""The built-in functions. Each module registers its own when it is imported."""

from ..expression import Expression
from ..scope import Code, Scope
from ..tree import Call
from ..values import ERROR, Value
from . import arguments, conversions, dates, lists, numbers, patterns, reflection, string_lists, strings
from .registry import BUILTINS

__all__ = [
    "BUILTINS",
    "arguments",
    "compile_call",
    "conversions",
    "dates",
    "lists",
    "numbers",
    "patterns",
    "reflection",
    "string_lists",
    "strings",
]

_STEPS_PER_CALL = 10


def compile_call(call: Call, operands: list[Code]) -> Code:
    """An unknown function, or the wrong number of arguments, is an error value, as in HTCondor."""
    known = BUILTINS.get(call.name.lower())
    if known is None or not known.least <= len(operands) <= known.most:
        return lambda scope: ERROR
    if known.quotes_first:
        quoted = Expression(call.arguments[0])
        operands = [lambda scope: quoted, *operands[1:]]
    function, makes_lists = known.function, call.name.lower() != "eval"  # see `identical` on tuples

    def invoke(scope: Scope) -> Value:
        values = []
        for operand in operands:
            value = operand(scope)
            if type(value) is str and len(value) > 100:
                scope.run.spend_on_text(len(value))
            values.append(value)
        scope.run.spend(_STEPS_PER_CALL)
        result = function(scope, *values)
        return tuple(result) if type(result) is list and makes_lists else result

    return invoke
