"""Operators applied to whole columns, for values too varied to evaluate once for each distinct one."""

from collections.abc import Callable, Iterable, Mapping
from itertools import repeat

from broker_daemon.classad import BINARY, Value, tree
from broker_daemon.classad.operators import UNARY
from broker_daemon.classad.values import as_condition

Cells = Mapping[str, list[Value]]  # by lower-case name: a scalar for each ad
Formula = Callable[[Cells], Iterable[Value]]

MAX_NODES = 40


def formula(node: tree.Node, leaf: Callable[[tree.Node], Formula | None]) -> Formula | None:
    """None if a part is neither an operator nor something that `leaf` knows."""
    if (known := leaf(node)) is not None:
        return known
    if (apply := _operation(node)) is None:
        return None
    operands = [formula(child, leaf) for child in tree.children(node)]
    if None in operands:
        return None
    return lambda cells: map(apply, *[operand(cells) for operand in operands if operand])


def attribute(key: str) -> Formula:
    return lambda cells: cells[key]


def constant(value: Value) -> Formula:
    return lambda cells: repeat(value)


def _operation(node: tree.Node) -> Callable[..., Value] | None:
    """These have no side effects, so it does no harm to work out a branch that is not taken."""
    match node:
        case tree.Binary("?:"):
            return lambda value, fallback: fallback if value is None else value
        case tree.Binary(operator):
            return BINARY[operator]
        case tree.Unary(operator):
            return UNARY[operator]
    return _choose if tree.branches(node) else None


def _choose(condition: Value, then: Value, otherwise: Value) -> Value:
    verdict = as_condition(condition)
    return then if verdict is True else otherwise if verdict is False else verdict
