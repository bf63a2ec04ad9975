"""The state of one evaluation, and how names are found.

While an expression runs, an ad is a Scope, which knows the ads round it, and a list may hold Deferred
items, because HTCondor evaluates an item only when it is used. `settle` turns both into plain values.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from .ad import ClassAd
from .errors import MAX_DEPTH, MAX_LENGTH, MAX_STEPS, ClassAdLimitError, too_deep
from .expression import SCOPE_NAMES, Expression
from .values import ERROR, SCALARS, Attributes, Value

MISSING: Any = object()
NO_AD: Attributes = {}
_CHARACTERS_PER_STEP = 50
_STEPS_PER_REFERENCE = 4


class Run(Struct, gc=False):
    now_s: int
    seed: int
    utc_offset_s: int
    active: set[tuple[int, str]]  # the attributes being evaluated, to find cycles
    steps: int = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise ClassAdLimitError(f"The evaluation takes more than {MAX_STEPS:,} steps. Simplify it.")

    def spend_on_text(self, length: int) -> None:
        """Pay for reading or building a string. Call it before building one."""
        if length > MAX_LENGTH:
            raise ClassAdLimitError(f"The evaluation needs a string of over {MAX_LENGTH:,} characters.")
        self.spend(length // _CHARACTERS_PER_STEP)


class Scope(Struct, gc=False, eq=False):
    """An ad in its place. `my` is the outermost ad on its side."""

    ad: Attributes
    parent: "Scope | None"
    my: Attributes
    target: Attributes
    run: Run

    def nested(self, ad: Attributes) -> "Scope":
        return Scope(ad, self, self.my, self.target, self.run)

    def outermost(self) -> "Scope":
        return self if self.parent is None else Scope(self.my, None, self.my, self.target, self.run)

    def opposite(self) -> "Scope":
        return Scope(self.target, None, self.target, self.my, self.run)


Code: TypeAlias = Callable[[Scope], Value]


class Deferred(Struct, gc=False, eq=False):
    """A list item that has not been evaluated."""

    expression: Expression
    scope: Scope


def look_up(scope: Scope, key: str, *, or_target: bool) -> Value:
    """The value of a name in this ad, else in the ads round it, else perhaps in the target."""
    place: Scope | None = scope
    while place is not None:
        stored = place.ad.get(key, MISSING)
        if stored is not MISSING:
            return resolve(stored, place, key)
        place = place.parent
        scope.run.steps += 1
    if key in SCOPE_NAMES:
        return _named_scope(scope, key)
    if or_target and (stored := scope.target.get(key, MISSING)) is not MISSING:
        return resolve(stored, scope.opposite(), key)
    return scope.run.now_s if key == "currenttime" else None


def _named_scope(scope: Scope, key: str) -> Scope | None:
    if key in ("target", "other"):
        return None if scope.target is NO_AD else scope.opposite()
    if key == "self":
        return scope
    return scope.parent if key == "parent" else scope.outermost()


def resolve(stored: Value, owner: Scope, key: str) -> Value:
    """The value of what `owner` stores under `key`. An attribute that needs itself finds undefined."""
    if type(stored) is not Expression:
        return stored if type(stored) in SCALARS else _bind(stored, owner)
    run = owner.run
    mark = (id(owner.ad), key)
    if mark in run.active:
        return None
    if len(run.active) >= MAX_DEPTH:
        raise too_deep()
    run.spend(stored.size + _STEPS_PER_REFERENCE)
    run.active.add(mark)
    value = stored.code(owner)
    run.active.remove(mark)
    return value


def _bind(stored: Value, owner: Scope) -> Value:
    if type(stored) is Expression:
        return Deferred(stored, owner)
    if isinstance(stored, list | tuple):
        owner.run.spend(1 + len(stored) // 8)
        if SCALARS.issuperset(map(type, stored)):
            return stored
        owner.run.spend(2 * len(stored))
        return [item if type(item) in SCALARS else _bind(item, owner) for item in stored]
    return owner.nested(stored) if isinstance(stored, Mapping) else ERROR


def force(item: Value) -> Value:
    """The value of a list item."""
    if type(item) is not Deferred:
        return item
    return resolve(item.expression, item.scope, f"[{id(item.expression)}]")


def items_of(sequence: Sequence[Value], run: Run) -> list[Value]:
    run.spend(len(sequence))
    return [force(item) for item in sequence]


def settle(value: Value, run: Run, depth: int = 0) -> Value:
    """A result as callers see it."""
    if type(value) is Scope:
        run.spend(len(value.ad) if isinstance(value.ad, Mapping) else 0)
        return ClassAd(value.ad) if isinstance(value.ad, Mapping) else ERROR
    if type(value) is str:
        run.spend_on_text(len(value))
    if type(value) in SCALARS:
        return value
    if depth > MAX_DEPTH:
        raise too_deep()
    return [settle(item, run, depth + 1) for item in items_of(value, run)]
