"""Turns text into a syntax tree, by precedence climbing."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from .errors import MAX_DEPTH, MAX_LENGTH, MAX_TOKENS, ClassAdLimitError, ClassAdSyntaxError, too_deep
from .lexer import Token, tokenize, unescape
from .times import time_literal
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
    height,
)
from .values import ERROR, INT_MAX, INT_MIN, is_text

_CONSTANTS = {"true": True, "false": False, "undefined": None, "error": ERROR}
_WORD_OPERATORS = {"is": "=?=", "isnt": "=!="}
_REAL = re.compile(r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?")
_UNFINISHED = {'"': "this string", "'": "this quoted name", "/": "this comment"}


def parse_tree(text: str, *, start: int = 0, long_form: bool = False) -> Node:
    """The one expression that fills the text from `start` on."""
    _check_length(len(text) - start)
    parser = _Parser(text, start, long_form)
    tree = parser.bounded_expression()
    parser.require("end", "an operator or the end of the expression")
    return tree


def parse_ads(text: str) -> Iterator[AdNode]:
    """The ads of a file in the new form: one after another, or in a list as `-long:new` prints them."""
    parser = _Parser(text, 0, long_form=False)
    in_list = parser.accept("{")
    while parser.accept("["):
        yield parser.ad(outermost=True)
        parser.accept(",")
    if in_list:
        parser.expect("}", "'[' or '}'")
    parser.require("end", "'[' to start an ad")


def _check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise ClassAdLimitError(
            f"The expression has {length:,} characters; the limit is {MAX_LENGTH:,}. Shorten it."
        )


class _Parser:
    def __init__(self, text: str, start: int, long_form: bool) -> None:
        self._text = text
        self._long_form = long_form
        self._tokens = tokenize(text, start, long_form)
        self._kind, self._word, self._offset = next(self._tokens)
        self._count = 0
        self._depth = 0

    def bounded_expression(self) -> Node:
        self._count, start = 0, self._offset
        tree = self._expression()
        _check_length(self._offset - start)
        # A chain such as 1+1+1 deepens the tree without deepening the parser.
        if self._count > MAX_DEPTH and height(tree) > MAX_DEPTH:
            raise too_deep()
        return tree

    def accept(self, kind: str) -> bool:
        if self._kind != kind:
            return False
        self._advance()
        return True

    def require(self, kind: str, wanted: str) -> None:
        if self._kind != kind:
            raise self._unexpected(wanted)

    def expect(self, kind: str, wanted: str) -> None:
        self.require(kind, wanted)
        self._advance()

    def ad(self, outermost: bool = False) -> AdNode:
        """What follows an opening bracket. In a file's own ads, the limits hold for each attribute."""
        attributes: dict[str, tuple[str, Node]] = {}
        self._skip_semicolons()
        while not self.accept("]"):
            if self._word == "''":
                raise self._unexpected("an attribute name")
            name = self._name()
            self.expect("=", "'='")
            attributes[name.lower()] = (name, self.bounded_expression() if outermost else self._expression())
            if self._kind != "]":
                self.require(";", "';' or ']'")
            self._skip_semicolons()
        return AdNode(tuple(attributes.values()))

    def _skip_semicolons(self) -> None:
        while self.accept(";"):
            pass

    def _advance(self) -> Token:
        token = (self._kind, self._word, self._offset)
        self._kind, self._word, self._offset = next(self._tokens)
        self._count += 1
        if self._count > MAX_TOKENS:
            raise ClassAdLimitError(
                f"The expression has more than {MAX_TOKENS:,} names, values and operators. Shorten it."
            )
        return token

    def _error(self, reason: str, offset: int) -> ClassAdSyntaxError:
        return ClassAdSyntaxError(reason, self._text, offset)

    def _unexpected(self, wanted: str) -> ClassAdSyntaxError:
        if self._kind == "bad" and self._word in _UNFINISHED:
            return self._error(f"{_UNFINISHED[self._word]} is never closed", self._offset)
        found = "the end" if self._kind == "end" else repr(self._word[:20])
        hint = " (compare with ==)" if self._kind == "=" else ""
        return self._error(f"expected {wanted}, found {found}{hint}", self._offset)

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise too_deep()

    def _expression(self, lowest: int = 0) -> Node:
        self._descend()
        left = self._operand()
        while True:
            operator = _WORD_OPERATORS.get(self._word.lower(), "") if self._kind == "name" else self._kind
            level = PRECEDENCE.get(operator, -1)
            if level < lowest:
                break
            self._advance()
            right = self._expression(level + 1)
            if operator in ("&&", "||"):
                operands = [left, right]
                while self.accept(operator):
                    operands.append(self._expression(level + 1))
                left = Logical(operator, tuple(operands))
            else:
                left = Binary(operator, left, right)
        if lowest == 0 and self.accept("?"):
            then = self._expression()
            self.expect(":", "':'")
            left = Conditional(left, then, self._expression())
        self._depth -= 1
        return left

    def _operand(self) -> Node:
        if self._kind not in ("-", "+", "!", "~"):
            return self._suffixes(self._primary())
        operator, _, offset = self._advance()
        if operator == "-" and self._kind == "number" and self._offset == offset + 1:
            return self._suffixes(self._number("-" + self._advance()[1], offset))
        return Unary(operator, self._nested_operand())

    def _nested_operand(self) -> Node:
        self._descend()
        operand = self._operand()
        self._depth -= 1
        return operand

    def _suffixes(self, node: Node) -> Node:
        while True:
            if self.accept("."):
                node = self._selection(node)
            elif self.accept("["):
                node = Subscript(node, self._expression())
                self.expect("]", "']'")
            elif self.accept("?:"):
                node = Binary("?:", node, self._nested_operand())
            else:
                return node

    def _selection(self, base: Node) -> Node:
        word = self._word
        name = self._name()
        if isinstance(base, Attribute) and base.key in ("my", "target") and not (base.scope or base.parens):
            return Attribute(name.lower(), base.key, f"{base.spelling}.{word}")
        return Select(base, name)

    def _name(self) -> str:
        if self._kind == "quoted":
            return self._decode(self._advance())
        self.require("name", "an attribute name")
        return self._advance()[1]

    def _primary(self) -> Node:
        kind, word, offset = self._kind, self._word, self._offset
        if kind == "name" and (key := word.lower()) not in _WORD_OPERATORS:
            self._advance()
            if key in _CONSTANTS:
                return Literal(_CONSTANTS[key])
            if self.accept("("):
                return _call(word, self._sequence(")"))
            return Attribute(key, None, word)
        if kind == "number":
            return self._number(self._advance()[1], offset)
        if kind == "string":
            return self._string()
        if kind == "quoted":
            name = self._name()
            return (
                _call(name, self._sequence(")")) if self.accept("(") else Attribute(name.lower(), None, word)
            )
        if self.accept("("):
            inner = self._expression()
            self.expect(")", "')'")
            return replace(inner, parens=inner.parens + 1)
        if self.accept("{"):
            return ListNode(self._sequence("}"))
        if self.accept("["):
            return self.ad()
        self.expect(".", "a value")
        return Select(None, self._name())

    def _sequence(self, closer: str) -> tuple[Node, ...]:
        if self.accept(closer):
            return ()
        items = [self._expression()]
        while self.accept(","):
            items.append(self._expression())
        self.expect(closer, f"',' or '{closer}'")
        return tuple(items)

    def _number(self, word: str, offset: int) -> Literal:
        digits = word.removeprefix("-")
        if digits.isdigit():
            if digits[0] == "0" and len(digits) > 1:
                raise self._error("an integer cannot start with 0; drop the leading zeros", offset)
            number = int(digits[:20]) * (-1 if word[0] == "-" else 1)
            if not INT_MIN <= number <= INT_MAX:
                raise self._error("this integer does not fit in 64 bits; add .0 to make it a real", offset)
            return Literal(number)
        if not _REAL.fullmatch(word):
            raise self._error(f"{word[:20]!r} is not a number; write it like 4096, 2.5 or 1e6", offset)
        return Literal(float(word))

    def _string(self) -> Literal:
        """Strings that stand side by side are one string, as in C."""
        parts = []
        while self._kind == "string":
            parts.append(self._decode(self._advance()))
        return Literal("".join(parts))

    def _decode(self, token: Token) -> str:
        kind, word, offset = token
        if not is_text(word):
            raise self._error("this text is not UTF-8, or holds the character \\0", offset)
        if self._long_form and kind == "string":
            return word[1:-1].replace('\\"', '"')
        self._count += word.count("\\") // 4  # escapes are slow to decode, so they count towards the limit
        if self._count > MAX_TOKENS:
            raise ClassAdLimitError("The expression has too many backslash escapes. Shorten it.")
        text = unescape(word[1:-1])
        if "\0" in text:
            raise self._error("a string cannot hold the character \\0", offset)
        return text


def _call(name: str, arguments: tuple[Node, ...]) -> Node:
    """Times, infinity and NaN have no literals of their own, and are written as calls."""
    if len(arguments) == 1 and isinstance(first := arguments[0], Literal) and type(first.value) is str:
        if name.lower() == "real" and first.value in ("INF", "-INF", "NaN"):
            return Literal(float(first.value))
        if (time := time_literal(name.lower(), first.value)) is not None:
            return Literal(time)
    return Call(name, arguments)
