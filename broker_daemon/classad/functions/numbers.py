"""Rounding, powers and random numbers."""

import math
from collections.abc import Callable
from hashlib import blake2b

from ..operators import BINARY
from ..scope import Scope, items_of
from ..values import ERROR, Value, wrap
from .conversions import as_real, truncate
from .registry import builtin

_STEPS_PER_DRAW = 30


def _round_with(rounding: Callable[[float], int], value: Value) -> Value:
    if type(value) is int:
        return value
    number = as_real(value)
    if number is None:
        return ERROR
    return truncate(rounding(number) if math.isfinite(number) else number)


builtin("floor", 1)(lambda scope, value: _round_with(math.floor, value))
builtin("ceiling ceil", 1)(lambda scope, value: _round_with(math.ceil, value))
builtin("round", 1)(lambda scope, value: _round_with(round, value))


def _real_power(base: float, exponent: float) -> float:
    """As in C, which gives infinity or NaN where Python raises."""
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        if base < 0 and not exponent.is_integer():
            return math.nan
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


@builtin("pow", 2)
def power(scope: Scope, base: Value, exponent: Value) -> Value:
    real_base, real_exponent = as_real(base), as_real(exponent)
    if real_base is None or real_exponent is None:
        return ERROR
    result = _real_power(real_base, real_exponent)
    # HTCondor adds a half and truncates, so a negative result is one too high. Its answers are the standard.
    return truncate(result + 0.5) if type(base) is int is type(exponent) and exponent >= 0 else result


@builtin("quantize", 2)
def quantize(scope: Scope, amount: Value, step: Value) -> Value:
    real_amount = as_real(amount)
    if real_amount is None:
        return ERROR
    if isinstance(step, list | tuple):
        sizes, step = step, 0.0
        for step in items_of(sizes, scope.run):
            size = as_real(step)
            if size is None:
                return ERROR
            if size >= real_amount:
                return step
    real_step = as_real(step)
    if real_step is None:
        return ERROR
    if abs(real_step) <= 1e-8:
        return amount
    if type(amount) is int is type(step):
        return wrap(BINARY["/"](wrap(amount + step - 1), step) * step)
    ratio = real_amount / real_step
    return (math.copysign(math.ceil(ratio), ratio) if math.isfinite(ratio) else ratio) * real_step


@builtin("random", 0, 1)
def random(scope: Scope, limit: Value = 1.0) -> Value:
    if type(limit) not in (int, float) or not limit > 0:
        return ERROR
    run = scope.run
    run.spend(_STEPS_PER_DRAW)
    # The ads' names take part so that `Rank = random()` differs from host to host under one seed.
    names = [ad.get("name", None) for ad in (scope.ad, scope.target)]
    source = repr((run.seed, run.now_s, run.steps, [n[:200] for n in names if type(n) is str]))
    bits = int.from_bytes(blake2b(source.encode(), digest_size=16).digest())
    return bits % limit if type(limit) is int else bits % 2**53 / 2**53 * limit
