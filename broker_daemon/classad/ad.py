"""The ad, and conversion between what it stores and syntax trees."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from .errors import ClassAdError
from .expression import Expression, parse
from .printer import Printer
from .tree import AdNode, ListNode, Literal, Node
from .values import SCALARS, Value


class ClassAd(MutableMapping[str, Any]):
    """Maps names to values and Expressions. Names ignore case and keep their latest spelling."""

    __slots__ = ("_names", "by_key")

    def __init__(
        self, attributes: Mapping[str, Any] | Iterable[tuple[str, Any]] = (), /, **more: Any
    ) -> None:
        self.by_key: dict[str, Any] = {}  # by lower-case name: the fastest thing to evaluate over
        self._names: dict[str, str] = {}
        for name, value in attributes.items() if isinstance(attributes, Mapping) else attributes:
            self[name] = value
        for name, value in more.items():
            self[name] = value

    def __getitem__(self, name: str) -> Any:
        return self.by_key[name.lower()]

    def __setitem__(self, name: str, value: Any) -> None:
        key = name.lower()
        self.by_key[key] = ClassAd(value) if type(value) is dict else value
        self._names[key] = name

    def __delitem__(self, name: str) -> None:
        del self.by_key[name.lower()], self._names[name.lower()]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self.by_key

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    def __len__(self) -> int:
        return len(self.by_key)

    def get(self, name: str, default: Any = None) -> Any:
        return self.by_key.get(name.lower(), default)

    def items(self) -> ItemsView[str, Any]:
        """A snapshot: the inherited view would look each name up again."""
        return dict(zip(self._names.values(), self.by_key.values(), strict=True)).items()

    def copy(self) -> "ClassAd":
        copy = ClassAd()
        copy.by_key, copy._names = self.by_key.copy(), self._names.copy()
        return copy

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.by_key == ClassAd(other).by_key

    def __str__(self) -> str:
        return unparse(self)

    def __repr__(self) -> str:
        return f"ClassAd({dict(self)!r})"


def from_tree(node: Node) -> Value:
    """What an ad stores for this tree: a plain value where there is one, otherwise an Expression."""
    if not node.parens:
        if isinstance(node, Literal):
            return node.value
        if isinstance(node, ListNode):
            return [from_tree(item) for item in node.items]
        if isinstance(node, AdNode):
            return ClassAd([(name, from_tree(child)) for name, child in node.attributes])
    return Expression(node)


def to_tree(value: Value) -> Node:
    """The tree of a value or Expression."""
    if type(value) in SCALARS:
        return Literal(value)
    if isinstance(value, Expression):
        return value.tree
    if isinstance(value, list | tuple):
        return ListNode(tuple([to_tree(item) for item in value]))
    if isinstance(value, Mapping):
        return AdNode(tuple([(name, to_tree(item)) for name, item in value.items()]))
    raise ClassAdError(f"An ad cannot hold a {type(value).__name__}. Use a number, string, list or ad.")


def parse_value(text: str) -> Value:
    """Like `parse`, but a literal, list or ad comes back as a plain value."""
    expression = parse(text)
    value = from_tree(expression.tree)
    return expression if isinstance(value, Expression) else value


def unparse(value: Value) -> str:
    """A value, Expression or ad in ClassAd syntax."""
    return value.text if isinstance(value, Expression) else Printer().show(to_tree(value))
