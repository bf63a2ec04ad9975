"""Compiles a syntax tree into nested closures, each of which takes the Scope to evaluate in."""

from .ad import from_tree
from .expression import Expression
from .functions import compile_call
from .operators import BINARY, ORDERINGS, UNARY
from .scope import MISSING, NO_AD, Code, Deferred, Scope, force, items_of, look_up, resolve
from .tree import (
    AdNode,
    Attribute,
    Binary,
    Call,
    ListNode,
    Literal,
    Logical,
    Node,
    Select,
    Subscript,
    Unary,
    branches,
)
from .values import ERROR, SCALARS, Value, as_condition, as_int32


def compile_node(node: Node) -> Code:
    match node:
        case Literal(value):
            return lambda scope: value
        case Attribute(key, side):
            return _target_attribute(key) if side == "target" else _own_attribute(key, bare=side is None)
        case Binary("?:", left, right):
            return _elvis(compile_node(left), compile_node(right))
        case Binary(operator, left, Literal(constant)) if operator in ORDERINGS and type(constant) is int:
            return _compare_with_integer(operator, compile_node(left), constant)
        case Binary(operator, left, right):
            return _binary(operator, compile_node(left), compile_node(right))
        case Logical(operator, operands):
            return _logical([compile_node(operand) for operand in operands], decisive=operator == "||")
        case Unary(operator, operand):
            apply, inner = UNARY[operator], compile_node(operand)
            return lambda scope: apply(inner(scope))
        case _ if parts := branches(node):
            return _conditional(*map(compile_node, parts))
        case Call(_, arguments):
            return compile_call(node, [compile_node(argument) for argument in arguments])
        case Select(base, name):
            find, key = Scope.outermost if base is None else compile_node(base), name.lower()
            return lambda scope: _select(find(scope), key, scope)
        case Subscript(base, index):
            container, position = compile_node(base), compile_node(index)
            return lambda scope: _subscript(container(scope), position(scope))
        case ListNode(items):
            return _list(items)
    assert isinstance(node, AdNode)
    ad = from_tree(AdNode(node.attributes))
    return lambda scope: scope.nested(ad)


def _own_attribute(key: str, bare: bool) -> Code:
    def read(scope: Scope) -> Value:
        stored = scope.ad.get(key, MISSING)
        if type(stored) in SCALARS:
            return stored
        return look_up(scope, key, bare=bare) if stored is MISSING else resolve(stored, scope, key)

    return read


def _target_attribute(key: str) -> Code:
    def read(scope: Scope) -> Value:
        stored = scope.target.get(key, MISSING)
        if type(stored) in SCALARS:
            return stored
        return None if scope.target is NO_AD else look_up(scope.opposite(), key, bare=False)

    return read


def _elvis(first: Code, fallback: Code) -> Code:
    def choose(scope: Scope) -> Value:
        value = first(scope)
        return fallback(scope) if value is None else value

    return choose


def _binary(operator: str, first: Code, second: Code) -> Code:
    apply = BINARY[operator]

    def combine(scope: Scope) -> Value:
        left, right = first(scope), second(scope)
        if type(left) is str is type(right) and (length := len(left) + len(right)) > 200:
            scope.run.spend_on_text(length // 2)
        return apply(left, right)

    return combine


def _compare_with_integer(operator: str, first: Code, constant: int) -> Code:
    """The commonest test in real ads, so it has a path of its own."""
    quick, general = ORDERINGS[operator], BINARY[operator]

    def compare(scope: Scope) -> Value:
        value = first(scope)
        return quick(value, constant) if type(value) is int else general(value, constant)

    return compare


def _logical(operands: list[Code], decisive: bool) -> Code:
    """`decisive` is the value that ends the chain: false for `&&`, true for `||`."""
    neutral = not decisive

    def chain(scope: Scope) -> Value:
        result: bool | None = neutral
        for operand in operands:
            value = operand(scope)
            if value is neutral:
                continue
            value = value if value is decisive else as_condition(value)
            if value is None:
                result = None
            elif value is not neutral:
                return value
        return result

    return chain


def _conditional(condition: Code, then: Code, otherwise: Code) -> Code:
    def choose(scope: Scope) -> Value:
        value = condition(scope)
        if type(value) is not bool:
            value = as_condition(value)
        if value is True:
            return then(scope)
        return otherwise(scope) if value is False else value

    return choose


def _select(base: Value, key: str, scope: Scope) -> Value:
    if type(base) is Scope:
        return look_up(base, key, bare=False)
    if isinstance(base, list | tuple):
        return [_select(item, key, scope) for item in items_of(base, scope.run)]
    return None if base is None else ERROR


def _subscript(base: Value, index: Value) -> Value:
    if type(base) is Scope and type(index) is str:
        base.run.spend_on_text(len(index))
        return resolve(base.ad.get(index.lower(), None), base, index.lower())
    if isinstance(base, list | tuple) and type(index) is int:
        index = as_int32(index)
        return force(base[index]) if 0 <= index < len(base) else ERROR
    if base is ERROR or index is ERROR:
        return ERROR
    return None if base is None or index is None else ERROR


def _list(nodes: tuple[Node, ...]) -> Code:
    items = [
        node.value if isinstance(node, Literal) and not node.parens else Expression(node) for node in nodes
    ]
    if not any(type(item) is Expression for item in items):
        return lambda scope: items
    return lambda scope: [Deferred(item, scope) if type(item) is Expression else item for item in items]
