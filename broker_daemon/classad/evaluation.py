"""Evaluating expressions against ads, and matching two ads."""

import math
from functools import lru_cache

from .ad import ClassAd
from .errors import MAX_STEPS, ClassAdLimitError, too_deep
from .expression import Expression
from .scope import NO_AD, Run, Scope, resolve, settle
from .tree import Attribute
from .values import ERROR, NUMBERS, SCALARS, Attributes, RelTime, Value, as_number, is_true


def evaluate(
    expression: Value,
    my: Attributes | None = None,
    target: Attributes | None = None,
    *,
    now_s: int,
    seed: int = 0,
) -> Value:
    """The value of an Expression, or of anything else that an ad can store. Past a limit it is ERROR.

    `now_s` is the Unix time. `random()` depends on it, on `seed` and on the two ads' names.
    """
    try:
        return _evaluate(expression, my, target, Run(now_s, seed, set()))
    except ClassAdLimitError:
        return ERROR


def evaluate_or_raise(
    expression: Value,
    my: Attributes | None = None,
    target: Attributes | None = None,
    *,
    now_s: int,
    seed: int = 0,
) -> Value:
    """Like `evaluate`, but raises ClassAdLimitError, which says what limit was passed."""
    return _evaluate(expression, my, target, Run(now_s, seed, set()))


def evaluate_counting(
    expression: Value, my: Attributes | None = None, target: Attributes | None = None, *, now_s: int
) -> tuple[Value, int]:
    """Like `evaluate`, and also gives the steps spent, for callers that budget many evaluations."""
    run = Run(now_s, 0, set())
    try:
        return _evaluate(expression, my, target, run), run.steps
    except ClassAdLimitError:
        return ERROR, MAX_STEPS


def _evaluate(expression: Value, my: Attributes | None, target: Attributes | None, run: Run) -> Value:
    my = {} if my is None else my.by_key if type(my) is ClassAd else my
    target = NO_AD if target is None else target.by_key if type(target) is ClassAd else target
    scope = Scope(my, None, target, run)
    try:
        if type(expression) is Expression:
            run.steps = expression.size
            value = expression.code(scope)
        else:
            value = resolve(expression, scope, "")
        return value if type(value) in SCALARS else settle(value, run)
    except RecursionError:
        # Each expression is shallow enough alone, but a chain of deep ones can still fill the stack.
        raise too_deep() from None


def evaluate_attribute(name: str, my: Attributes, target: Attributes | None = None, *, now_s: int) -> Value:
    """The value of one of `my`'s own attributes."""
    stored = my.get(name.lower(), None)
    if type(stored) in SCALARS:
        return stored
    return evaluate(own_attribute(name.lower()), my, target, now_s=now_s)


@lru_cache(maxsize=256)
def own_attribute(key: str) -> Expression:
    """`MY.key`, compiled once."""
    return Expression(Attribute(key, "my"))


def matches(first: Attributes, second: Attributes, now_s: int) -> bool:
    """Whether each ad's Requirements is true against the other. A missing one fails."""
    return is_true(evaluate_attribute("requirements", first, second, now_s=now_s)) and is_true(
        evaluate_attribute("requirements", second, first, now_s=now_s)
    )


def rank(my: Attributes, target: Attributes, now_s: int) -> float:
    """How much `my` prefers `target`, by its Rank."""
    return as_rank(evaluate_attribute("rank", my, target, now_s=now_s))


def as_rank(value: Value) -> float:
    """Booleans count as 1 and 0, and whatever else is not a number as 0."""
    value = as_number(value) if type(value) is RelTime else value
    return float(value) if type(value) in NUMBERS and not math.isnan(value) else 0.0
