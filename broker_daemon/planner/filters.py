"""The filter of a hierarchical request, which may be written as in SQL or as a ClassAd expression."""

import re

from broker_daemon.classad import ClassAdError, parse, quote
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted

HOST_PROPERTIES = frozenset({"host", "network_address"})

_TOKEN = re.compile(r"'(?:[^']|'')*'|-?[0-9]+(?:\.[0-9]+)?|[A-Za-z_][A-Za-z0-9_]*|<>|[<>!=]=|\S")
_COMPARISONS = {"=": "==", "<>": "!=", **{same: same for same in ("==", "!=", "<", "<=", ">", ">=")}}
_WILDCARDS = {"%": ".*", "_": "."}


class _NotSql(Exception):
    pass


def filter_as_expression(text: str) -> str:
    """`host='n01' OR memory>=4096` becomes `Name == "n01" || memory >= 4096`."""
    try:
        expression = _Translator(text).whole()
    except (_NotSql, RecursionError):
        expression = text
    try:
        parse(expression)
    except ClassAdError as error:
        raise BrokerError(
            f"The filter {quoted(text)} is neither a condition such as switch='s1' AND memory>=4096 "
            f"nor a ClassAd expression: {error}"
        ) from None
    return expression


class _Translator:
    def __init__(self, text: str) -> None:
        self._tokens: list[str] = _TOKEN.findall(text)[::-1]

    def whole(self) -> str:
        expression = self._any()
        if self._tokens:
            raise _NotSql
        return expression

    def _any(self) -> str:
        terms = [self._all()]
        while self._skip("OR"):
            terms.append(self._all())
        return " || ".join(terms)

    def _all(self) -> str:
        terms = [self._term()]
        while self._skip("AND"):
            terms.append(self._term())
        return " && ".join(terms)

    def _term(self) -> str:
        if self._skip("NOT"):
            return f"!({self._term()})"
        if self._skip("("):
            inner = self._any()
            self._expect(")")
            return f"({inner})"
        left = self._value()
        return f"!({self._test(left)})" if self._skip("NOT") else self._test(left)

    def _test(self, left: str) -> str:
        if self._skip("IS"):
            operator = "=!=" if self._skip("NOT") else "=?="
            self._expect("NULL")
            return f"{left} {operator} undefined"
        if self._skip("IN"):
            self._expect("(")
            values = [self._value()]
            while self._skip(","):
                values.append(self._value())
            self._expect(")")
            return "(" + " || ".join(f"{left} == {value}" for value in values) + ")"
        if self._skip("LIKE"):
            pattern = "".join(_WILDCARDS.get(mark) or re.escape(mark) for mark in _unquoted(self._next()))
            return f'regexp({quote(f"^{pattern}$")}, {left}, "i")'
        if self._skip("BETWEEN"):
            low = self._value()
            self._expect("AND")
            return f"({left} >= {low} && {left} <= {self._value()})"
        if self._tokens and self._tokens[-1] in _COMPARISONS:
            return f"{left} {_COMPARISONS[self._next()]} {self._value()}"
        return left

    def _value(self) -> str:
        token = self._next()
        if token.startswith("'"):
            return quote(_unquoted(token))
        if not (token[-1].isalnum() or token[-1] == "_"):
            raise _NotSql
        return "Name" if token.lower() in HOST_PROPERTIES else token

    def _next(self) -> str:
        if not self._tokens:
            raise _NotSql
        return self._tokens.pop()

    def _skip(self, word: str) -> bool:
        found = bool(self._tokens) and self._tokens[-1].upper() == word
        if found:
            self._tokens.pop()
        return found

    def _expect(self, word: str) -> None:
        if not self._skip(word):
            raise _NotSql


def _unquoted(token: str) -> str:
    if len(token) < 2 or not token.startswith("'"):
        raise _NotSql
    return token[1:-1].replace("''", "'")
