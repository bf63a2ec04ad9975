"""The built-in functions."""

from ..scope import Code
from ..tree import Call
from ..values import ERROR


def compile_call(call: Call, arguments: list[Code]) -> Code:
    name = call.name.lower()
    if name == "time":
        return lambda scope: scope.run.now_s
    if name == "isundefined" and len(arguments) == 1:
        return lambda scope: arguments[0](scope) is None
    return lambda scope: ERROR
