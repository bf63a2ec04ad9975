"""A parsed expression, what it reads, and the cache that lets equal texts share one."""

from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from .errors import MAX_TOKENS
from .parser import parse_tree
from .printer import Printer
from .tree import Attribute, Call, Node, walk
from .values import Value

# Names that stand for a whole ad when no attribute has them.
SCOPE_NAMES = frozenset({"my", "target", "other", "self", "parent", "root", "toplevel"})

_CLOCK_FUNCTIONS = frozenset({"time", "currenttime", "daytime", "timezoneoffset", "eval"})
_CLOCK_BY_DEFAULT = frozenset({"abstime", "formattime"})  # when called with no argument
_MISSPELLINGS_TOLD = 5
_CACHED_CHARACTERS = 500_000


class Expression:
    """Immutable. Two are equal when they print alike."""

    def __init__(self, tree: Node) -> None:
        self.tree = tree

    @cached_property
    def text(self) -> str:
        return Printer().show(self.tree)

    @cached_property
    def size(self) -> int:
        """The number of nodes, which is what one evaluation costs in steps."""
        return sum(1 for _ in walk(self.tree))

    @cached_property
    def reads_clock(self) -> bool:
        """Whether it may do so itself. The attributes that it reads can be expressions that do."""
        return any(map(_may_read_clock, walk(self.tree)))

    @cached_property
    def code(self) -> Callable[[Any], Value]:
        """The compiled form. Use `evaluate`, which sets up its scope and limits."""
        from .compiler import compile_node  # it imports this module, and many callers never evaluate

        return compile_node(self.tree)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"parse({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expression) and self.text == other.text)

    def __hash__(self) -> int:
        return hash(self.text)

    def __reduce__(self) -> tuple[Callable[[str], "Expression"], tuple[str]]:
        return (parse, (self.text,))


def _may_read_clock(node: Node) -> bool:
    if isinstance(node, Call):
        name = node.name.lower()
        return name in _CLOCK_FUNCTIONS or (name in _CLOCK_BY_DEFAULT and not node.arguments)
    return isinstance(node, Attribute) and node.key == "currenttime"


def misspelt_functions(expression: Expression) -> list[str]:
    """A sentence on each of the first few functions that it calls and the language lacks."""
    from difflib import get_close_matches

    from .functions import BUILTINS

    known = {*BUILTINS, "ifthenelse"}
    called = dict.fromkeys(node.name for node in walk(expression.tree) if isinstance(node, Call))
    unknown = [name for name in called if name.lower() not in known]
    sentences = []
    for name in unknown[:_MISSPELLINGS_TOLD]:
        close = get_close_matches(name[:40].lower(), known, n=1, cutoff=0.7)
        advice = f"Did you mean {close[0]!r}?" if close else "See the list in docs/expressions.md."
        sentences.append(f"There is no function {name[:40]!r}, so calling it gives error. {advice}")
    return sentences


def _parse_anew(text: str) -> Expression:
    expression = Expression(parse_tree(text))
    # Expressions are stored as they print, which can be longer. Refuse one that would not read back.
    if len(text) > MAX_TOKENS and expression.text != text:
        parse_tree(expression.text)
    return expression


class _Cache:
    """Keeps the expressions in use anywhere, and the latest others up to a total length."""

    def __init__(self) -> None:
        self._alive: WeakValueDictionary[str, Expression] = WeakValueDictionary()
        self._recent: OrderedDict[str, Expression] = OrderedDict()
        self._characters = 0

    def get(self, text: str) -> Expression:
        expression = self._recent.get(text)
        if expression is not None:
            self._recent.move_to_end(text)
            return expression
        expression = self._alive.get(text) or _parse_anew(text)
        self._alive[text] = self._recent[text] = expression
        self._characters += len(text)
        while self._characters > _CACHED_CHARACTERS:
            self._characters -= len(self._recent.popitem(last=False)[0])
        return expression


_cache = _Cache()


def parse(text: str) -> Expression:
    """Raises ClassAdSyntaxError or ClassAdLimitError. Equal texts give one shared object."""
    return _cache.get(text)
