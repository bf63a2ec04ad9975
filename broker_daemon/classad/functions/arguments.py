"""HTCondor's two syntaxes for a job's arguments and environment.

Version 1 has no quoting. In version 2 single quotes protect white space, and a doubled one is itself.
"""

import re

from ..scope import Scope, items_of
from ..values import ERROR, Value, as_int32
from .registry import ANY_NUMBER, all_strings, builtin

_SPACE = " \t\n\r"
_PLAIN_WORD = re.compile(f"[^{_SPACE}]+")
_QUOTED_WORD = re.compile(f"(?:[^{_SPACE}']++|'[^']*+')++")
_QUOTED_PART = re.compile(r"'((?:[^']|'')*)'")
_NEEDS_QUOTES = re.compile(f"[{_SPACE}']+")
_V1_DELIMITERS = "!#$%&*+,-/:;<>?@^`|~\x1f"  # one of these at the start replaces the semicolon


def _split_quoted(scope: Scope, text: str) -> list[str] | None:
    scope.run.spend(len(text))
    if text.count("'") % 2:
        return None
    return [
        _QUOTED_PART.sub(lambda part: part[1].replace("''", "'"), word) for word in _QUOTED_WORD.findall(text)
    ]


def _join_quoted(scope: Scope, words: list[str]) -> str:
    scope.run.spend(sum(map(len, words)))
    return " ".join(
        _NEEDS_QUOTES.sub(lambda part: "'" + part[0].replace("'", "''") + "'", word) or "''" for word in words
    )


def _version(value: Value) -> int | None:
    return as_int32(value) if type(value) is int and as_int32(value) in (1, 2) else None


@builtin("argsToList", 1, 2)
def arguments_to_list(scope: Scope, text: Value, version: Value = 2) -> Value:
    if type(text) is not str or not _version(version):
        return ERROR
    scope.run.spend(len(text) // 4)
    words = _PLAIN_WORD.findall(text) if _version(version) == 1 else _split_quoted(scope, text)
    return ERROR if words is None else words


@builtin("listToArgs", 1, 2)
def list_to_arguments(scope: Scope, items: Value, version: Value = 2) -> Value:
    if not isinstance(items, list | tuple) or not _version(version):
        return ERROR
    words = list(items_of(items, scope.run))
    if not all_strings(*words):
        return ERROR
    if _version(version) == 2:
        return _join_quoted(scope, words)
    scope.run.spend_on_text(sum(map(len, words)) + len(words))
    return ERROR if any(space in word for word in words for space in _SPACE) else " ".join(words).lstrip(" ")


def _environment(scope: Scope, settings: list[str]) -> Value:
    """Version 2 text, sorted by name. A later setting replaces an earlier one."""
    variables = {}
    for setting in settings:
        name, equals, _ = setting.partition("=")
        if not name or not (equals or "$$" in name):
            return ERROR
        variables[name] = setting
    return _join_quoted(scope, [variables[name] for name in sorted(variables)])


@builtin("envV1ToV2", 1)
def convert_environment(scope: Scope, text: Value) -> Value:
    if type(text) is not str:
        return None if text is None else ERROR
    scope.run.spend(len(text))
    delimiter = text[0] if text and text[0] in _V1_DELIMITERS else ";"
    settings = [piece.lstrip(_SPACE) for piece in text.replace("\n", delimiter).split(delimiter)]
    return _environment(scope, [setting for setting in settings if setting])


@builtin("mergeEnvironment", 0, ANY_NUMBER)
def merge_environment(scope: Scope, *texts: Value) -> Value:
    settings: list[str] = []
    for text in texts:
        if text is not None:
            words = _split_quoted(scope, text) if type(text) is str else None
            if words is None:
                return ERROR
            settings += words
    return _environment(scope, settings)
