"""Turns a syntax tree back into text."""

import math
import re

from .times import format_abstime, format_reltime, parse_reltime
from .tree import (
    PRECEDENCE,
    AdNode,
    Attribute,
    Binary,
    Call,
    Conditional,
    ListNode,
    Literal,
    Logical,
    Node,
    Select,
    Subscript,
    Unary,
)
from .values import ERROR, AbsTime, RelTime, Value

_UNARY, _ELVIS, _TIGHTEST = 11, 12, 13
_RESERVED = frozenset({"true", "false", "undefined", "error", "is", "isnt", "parent"})
_KEYWORDS = {True: "true", False: "false", None: "undefined", ERROR: "error"}
_ESCAPES = {code: f"\\{code:03o}" for code in [*range(32), 127]} | str.maketrans(
    {"\a": r"\a", "\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\v": r"\v", "\\": r"\\"}
)
_STRING_ESCAPES = _ESCAPES | {ord('"'): r"\""}
_NAME_ESCAPES = _ESCAPES | {ord("'"): r"\'"}
_OCTAL_ESCAPES = _STRING_ESCAPES | {code: f"\\{code:03o}" for code in range(128, 256)}
_CONTROLS = re.compile(r"[\x00-\x08\n-\x1f\x7f]")


def quote(text: str) -> str:
    """A string literal that holds exactly this text."""
    return f'"{text.translate(_STRING_ESCAPES)}"'


def quote_name(name: str) -> str:
    """An attribute name as an expression must spell it."""
    if name.isascii() and name.isidentifier() and name.lower() not in _RESERVED:
        return name
    return f"'{name.translate(_NAME_ESCAPES)}'"


class Printer:
    """Prints the new form. Parsing the text gives the same expression again."""

    def show(self, node: Node, lowest: int = 0) -> str:
        text = self._bare(node)
        parens = node.parens or int(_precedence(node) < lowest)
        return "(" * parens + text + ")" * parens

    def scalar(self, value: Value) -> str:
        kind = type(value)
        if kind is str:
            return self.string(value)
        if kind is int:
            return str(value)
        if kind is float:
            if math.isfinite(value):
                return self.real(value)
            return 'real("NaN")' if math.isnan(value) else 'real("INF")' if value > 0 else 'real("-INF")'
        if kind is AbsTime:
            return f'absTime("{format_abstime(value)}")'
        if kind is RelTime:
            text = format_reltime(value)
            is_exact = parse_reltime(text) == RelTime(value.seconds, is_also_real=True)
            return f'relTime("{text}")' if is_exact else f"relTime({value.seconds!r})"
        return _KEYWORDS[value]

    def string(self, text: str) -> str:
        return quote(text)

    def real(self, number: float) -> str:
        return repr(number)

    def reference(self, node: Attribute) -> str:
        return node.spelling or (f"{node.scope.upper()}." if node.scope else "") + quote_name(node.key)

    def operator(self, operator: str) -> str:
        return operator

    def unary(self, operator: str, operand: str) -> str:
        # Without the space, "- 1" would read back as one literal.
        return f"- {operand}" if operator == "-" and operand[0].isdigit() else operator + operand

    def attributes(self, node: AdNode) -> list[tuple[str, Node]]:
        return list(node.attributes)

    def _bare(self, node: Node) -> str:
        match node:
            case Literal(value):
                return self.scalar(value)
            case Attribute():
                return self.reference(node)
            case Binary("?:", left, right):
                return f"{self.show(left, _TIGHTEST)} ?: {self.show(right, _UNARY)}"
            case Binary(operator, left, right):
                level = PRECEDENCE[operator]
                return f"{self.show(left, level)} {self.operator(operator)} {self.show(right, level + 1)}"
            case Logical(operator, operands):
                return f" {operator} ".join([self.show(part, PRECEDENCE[operator]) for part in operands])
            case Unary(operator, operand):
                return self.unary(operator, self.show(operand, _UNARY))
            case Conditional(condition, then, otherwise):
                return f"{self.show(condition, 1)} ? {self.show(then)} : {self.show(otherwise)}"
            case Call(name, arguments):
                return f"{quote_name(name)}({','.join([self.show(argument) for argument in arguments])})"
            case Select(None, name):
                return f".{quote_name(name)}"
            case Select(Node() as base, name):
                is_number = isinstance(base, Literal) and type(base.value) in (int, float)
                return f"{self.show(base, _TIGHTEST + is_number)}.{quote_name(name)}"
            case Subscript(base, index):
                return f"{self.show(base, _TIGHTEST)}[{self.show(index)}]"
            case ListNode(items):
                return "{ " + ",".join([self.show(item) for item in items]) + " }"
        assert isinstance(node, AdNode)
        parts = [f"{quote_name(name)} = {self.show(child)}" for name, child in self.attributes(node)]
        return "[ " + "; ".join(parts) + " ]"


class LongFormPrinter(Printer):
    """Prints the right side of a line of the long form, whose strings have no escape but the quote."""

    def line(self, node: Node) -> str:
        if isinstance(node, Literal) and type(node.value) is str and not _CONTROLS.search(node.value):
            return _quote_plainly(node.value)  # at the end of a line, a string may end in a backslash
        return self.show(node)

    def string(self, text: str) -> str:
        if _CONTROLS.search(text) or text.endswith("\\"):
            # The form cannot spell this string, but eval() reads C escapes.
            return f"eval({self.string(quote(text))})"
        return _quote_plainly(text)


def _quote_plainly(text: str) -> str:
    return '"' + text.replace('"', r"\"") + '"'


class ConversionPrinter(Printer):
    """Prints as HTCondor does, for `string()` and its kin, whose text is a result that users compare."""

    def string(self, text: str) -> str:
        return '"' + text.encode().decode("latin-1").translate(_OCTAL_ESCAPES) + '"'

    def real(self, number: float) -> str:
        return f"{number:.15E}" if number else repr(number)

    def reference(self, node: Attribute) -> str:
        text = super().reference(node)
        return quote_name(text) if text.lower() == "parent" else text

    def operator(self, operator: str) -> str:
        return {"=?=": "is", "=!=": "isnt"}.get(operator, operator)

    def unary(self, operator: str, operand: str) -> str:
        return f" {operator}{operand}"

    def attributes(self, node: AdNode) -> list[tuple[str, Node]]:
        return sorted(node.attributes, key=lambda pair: (len(pair[0]), pair[0].lower()))


def _precedence(node: Node) -> int:
    if isinstance(node, Binary | Logical):
        return PRECEDENCE.get(node.operator, _ELVIS)
    if isinstance(node, Unary):
        return _UNARY
    return 0 if isinstance(node, Conditional) else _TIGHTEST
