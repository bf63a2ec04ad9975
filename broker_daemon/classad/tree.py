"""The syntax tree. Nodes are immutable and compare by identity; `Expression(node)` compares by text."""

from collections.abc import Iterator

from msgspec import Struct

from .values import Value

# How tightly each binary operator binds. The conditional is 0.
PRECEDENCE = {
    operator: level
    for level, operators in enumerate(
        ["||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %"], start=1
    )
    for operator in operators.split()
}


class Node(Struct, frozen=True, eq=False, kw_only=True):
    parens: int = 0  # pairs that the author put round it; they matter only for printing


class Literal(Node, frozen=True):
    """Undefined, error, a boolean, a number, a string or a time."""

    value: Value


class Attribute(Node, frozen=True):
    """`x`, `MY.x` or `TARGET.x`. `key` is lower case, and `scope` is None, "my" or "target"."""

    key: str
    scope: str | None = None
    spelling: str | None = None  # as the author wrote it, scope included


class Unary(Node, frozen=True):
    operator: str
    operand: Node


class Binary(Node, frozen=True):
    """An arithmetic, bitwise or comparison operator, or `?:`. `is` and `isnt` appear as `=?=` and `=!=`."""

    operator: str
    left: Node
    right: Node


class Logical(Node, frozen=True):
    """A chain of `&&` or of `||`. An operand in parentheses may be a chain of the same kind."""

    operator: str
    operands: tuple[Node, ...]


class Conditional(Node, frozen=True):
    condition: Node
    then: Node
    otherwise: Node


class Call(Node, frozen=True):
    """A function call. `name` is as the author wrote it."""

    name: str
    arguments: tuple[Node, ...]


class Select(Node, frozen=True):
    """`base.name`; with no base, `.name`, which reads the outermost ad."""

    base: Node | None
    name: str


class Subscript(Node, frozen=True):
    base: Node
    index: Node


class ListNode(Node, frozen=True):
    items: tuple[Node, ...]


class AdNode(Node, frozen=True):
    attributes: tuple[tuple[str, Node], ...]


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Literal() | Attribute():
            return ()
        case Binary(_, left, right) | Subscript(left, right):
            return (left, right)
        case Logical(_, nodes) | Call(_, nodes) | ListNode(nodes):
            return nodes
        case Unary(_, operand) | Select(Node() as operand):
            return (operand,)
        case Conditional(condition, then, otherwise):
            return (condition, then, otherwise)
        case AdNode(attributes):
            return tuple(child for _, child in attributes)
    return ()


def branches(node: Node) -> tuple[Node, ...] | None:
    """The condition and the two outcomes of `a ? b : c`, or of its other spelling, `ifThenElse(a, b, c)`."""
    is_call = isinstance(node, Call) and node.name.lower() == "ifthenelse" and len(node.arguments) == 3
    return children(node) if is_call or isinstance(node, Conditional) else None


def levels(node: Node) -> Iterator[list[Node]]:
    """The nodes of a tree, one level at a time. It does not recurse, so any depth is safe."""
    level = [node]
    while level:
        yield level
        level = [child for parent in level for child in children(parent)]


def height(node: Node) -> int:
    return sum(1 for _ in levels(node))


def walk(node: Node) -> Iterator[Node]:
    for level in levels(node):
        yield from level


def conjuncts(node: Node) -> list[Node]:
    """The parts that must all be true for the node to be true."""
    if isinstance(node, Logical) and node.operator == "&&":
        return [part for operand in node.operands for part in conjuncts(operand)]
    return [node]
