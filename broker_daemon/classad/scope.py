"""The state of one evaluation, and how names are found.

While an expression runs, an ad is a Scope, which knows the ads round it, and a list may hold Deferred
items, because HTCondor evaluates an item only when it is used. `settle` turns both into plain values.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from .ad import ClassAd
from .errors import MAX_DEPTH, MAX_LENGTH, MAX_STEPS, ClassAdLimitError, too_deep
from .expression import SCOPE_NAMES, Expression
from .values import ERROR, SCALARS, Attributes, Value

MISSING: Any = object()
NO_AD: Attributes = {}

# Costs in steps, set so that no kind of work takes much longer to reach the limit than another.
_CHARACTERS_PER_STEP = 50
_STEPS_PER_REFERENCE = 4


class Run(Struct, gc=False):
    now_s: int
    seed: int
    active: set[tuple[int, str]]  # the attributes being evaluated, to find cycles
    steps: int = 0
    depth: int = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise ClassAdLimitError(f"The evaluation takes more than {MAX_STEPS:,} steps. Simplify it.")

    def spend_on_text(self, length: int) -> None:
        """Pay for reading or building a string. Call it before building one."""
        if length > MAX_LENGTH:
            raise ClassAdLimitError(
                f"The evaluation needs a string of more than {MAX_LENGTH:,} characters. Simplify it."
            )
        self.spend(length // _CHARACTERS_PER_STEP)


class Scope(Struct, gc=False, eq=False):
    """An ad in its place."""

    ad: Attributes
    parent: "Scope | None"
    target: Attributes
    run: Run
    falls_to_target: bool = True  # whether a bare name that nothing here defines is sought in the target

    def nested(self, ad: Attributes) -> "Scope":
        return Scope(ad, self, self.target, self.run, False)

    def outermost(self) -> "Scope":
        scope = self
        while scope.parent is not None:
            scope = scope.parent
            self.run.steps += 1
        return scope

    def opposite(self) -> "Scope":
        return Scope(self.target, None, self.outermost().ad, self.run)


Code: TypeAlias = Callable[[Scope], Value]


class Deferred(Struct, gc=False, eq=False):
    """A list item that has not been evaluated."""

    expression: Expression
    scope: Scope


def find(scope: Scope, key: str) -> tuple[Value, Scope]:
    """What this ad or the nearest round it stores under the name, or MISSING, and that ad."""
    while (stored := scope.ad.get(key, MISSING)) is MISSING and scope.parent is not None:
        scope = scope.parent
        scope.run.spend(1)
    return stored, scope


def look_up(scope: Scope, key: str, *, bare: bool) -> Value:
    """The value of `scope.key`, or of the bare name `key` in that scope."""
    stored, owner = find(scope, key)
    if stored is not MISSING:
        return resolve(stored, owner, key)
    if key in SCOPE_NAMES:
        return _named_scope(scope, key)
    if key == "currenttime":
        return scope.run.now_s
    if bare and scope.falls_to_target:
        stored = scope.target.get(key, None)
        return stored if type(stored) in SCALARS else resolve(stored, scope.opposite(), key)
    return None


def _named_scope(scope: Scope, key: str) -> Scope | None:
    if key in ("target", "other"):
        return None if scope.target is NO_AD else scope.opposite()
    if key in ("my", "self"):
        return scope
    return scope.parent if key == "parent" else scope.outermost()


def resolve(stored: Value, owner: Scope, key: str) -> Value:
    """The value of what `owner` stores under `key`. An attribute that needs itself finds undefined."""
    if type(stored) is not Expression:
        return stored if type(stored) in SCALARS else _bind(stored, owner)
    active = owner.run.active
    mark = (id(owner.ad), key)
    if mark in active:
        return None
    active.add(mark)
    value = run_expression(stored, owner)
    active.remove(mark)
    return value


def run_expression(expression: Expression, scope: Scope) -> Value:
    run = scope.run
    if run.depth >= MAX_DEPTH:
        raise ClassAdLimitError(f"More than {MAX_DEPTH} attributes refer to one another in a chain.")
    run.spend(expression.size + _STEPS_PER_REFERENCE)
    run.depth += 1
    value = expression.code(scope)
    run.depth -= 1
    return value


def _bind(stored: Value, owner: Scope) -> Value:
    if type(stored) is Expression:
        return Deferred(stored, owner)
    if isinstance(stored, list | tuple):
        owner.run.spend(2 + len(stored) // 8)
        if SCALARS.issuperset(map(type, stored)):
            return stored
        owner.run.spend(2 * len(stored))
        return [item if type(item) in SCALARS else _bind(item, owner) for item in stored]
    return owner.nested(stored) if isinstance(stored, Mapping) else ERROR


def force(item: Value) -> Value:
    """The value of a list item."""
    return run_expression(item.expression, item.scope) if type(item) is Deferred else item


def items_of(sequence: Sequence[Value], run: Run) -> Iterator[Value]:
    """The values of a list's items, each evaluated and paid for when it is reached."""
    for item in sequence:
        value = force(item)
        run.spend(2 + len(value) // _CHARACTERS_PER_STEP if type(value) is str else 2)
        yield value


def settle(value: Value, run: Run, depth: int = 0) -> Value:
    """A result as callers see it."""
    if type(value) in SCALARS:
        return value
    if type(value) is Scope:
        return freeze(value, run)
    if depth > MAX_DEPTH:
        raise too_deep()
    return [settle(item, run, depth + 1) for item in items_of(value, run)]


def freeze(value: Value, run: Run) -> Value:
    """A value as an ad would store it, with nothing more evaluated. Pays for printing it."""
    if type(value) is Scope:
        value = value.ad
    elif type(value) is Deferred:
        value = value.expression
    if type(value) in SCALARS:
        run.spend(4 + len(value) // 8 if type(value) is str else 4)
        return value
    if type(value) is Expression:
        run.spend(4 * value.size + len(value.text) // 8)
        return value
    run.spend(8)
    if isinstance(value, Mapping):
        return ClassAd([(freeze(name, run), freeze(item, run)) for name, item in value.items()])
    return [freeze(item, run) for item in value] if isinstance(value, list | tuple) else ERROR
