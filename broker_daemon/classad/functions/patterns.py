"""Regular expressions, by RE2, which takes time in proportion to the text whatever the pattern."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import ClassAdLimitError
from ..scope import Run, Scope, items_of
from ..values import ERROR, Value
from .registry import all_strings, builtin, failure
from .string_lists import entries

_MEMORY_PER_PATTERN = 1 << 20
_STEPS_PER_SEARCH = 20
_WORK_PER_STEP = 50  # at worst a search runs every instruction of the pattern on every byte
# Under the option "x": an escape or a character class, which stay, or else a comment or white space.
_LAYOUT = re.compile(r"(\\.|\[\^?+\]?+(?:\[:\w++:\]|\\.|[^\]])*\]?)|#.*|\s", re.ASCII)
_GROUP_REFERENCE = re.compile(rb"\\(\d)")


class _Compiled(NamedTuple):
    """Asking RE2 for these figures each time would cost as much as a search."""

    program: Any
    size: int
    groups: int


class Pattern:
    """A compiled pattern whose searches are charged to one evaluation. It reads bytes, as HTCondor's do."""

    def __init__(self, compiled: _Compiled, run: Run) -> None:
        self._program = compiled.program
        self._size = compiled.size * (1 + compiled.groups // 16)  # each thread copies its groups
        self._run = run

    def search(self, text: bytes, start: int = 0) -> Any:
        self._run.spend(_STEPS_PER_SEARCH + (len(text) - start) * self._size // _WORK_PER_STEP)
        match = self._program.search(text, start)
        if match is None and start < len(text) and text.endswith(b"\n") and b"$" in self._program.pattern:
            return self._program.search(text[:-1], start)  # in HTCondor, $ also matches before a last newline
        return match

    def matches(self, text: str) -> bool:
        return self.search(text.encode()) is not None


def compile_pattern(scope: Scope, pattern: str, options: str) -> Pattern | None:
    """None for a pattern that is wrong, or that RE2 lacks."""
    scope.run.spend(_STEPS_PER_SEARCH + 2 * len(pattern))
    compiled = _compile(pattern, options and "".join(option for option in "imsx" if option in options))
    if compiled is None:
        return None
    scope.run.spend(2 * compiled.size)
    return Pattern(compiled, scope.run)


@lru_cache(maxsize=128)
def _compile(pattern: str, options: str) -> _Compiled | None:
    import re2  # slow to load, and most expressions have no pattern

    settings = re2.Options()
    settings.log_errors = False
    settings.max_mem = _MEMORY_PER_PATTERN
    settings.encoding = re2.Options.Encoding.LATIN1
    if "x" in options:
        pattern = _LAYOUT.sub(r"\1", pattern)
    flags = "".join(f"(?{option})" for option in options if option != "x")
    try:
        program = re2.compile((flags + pattern).encode(), settings)
    except re2.error as error:
        if "too large" in str(error):
            raise ClassAdLimitError("A pattern is too large to compile. Use fewer repeats.") from None
        return None
    return _Compiled(program, program.programsize, program.groups)


@builtin("regexp", 2, 3)
def regexp(scope: Scope, pattern: Value, text: Value, options: Value = "") -> Value:
    if not all_strings(pattern, text, options):
        return failure(pattern, text, options)
    compiled = compile_pattern(scope, pattern, options)
    return ERROR if compiled is None else compiled.matches(text)


@builtin("regexpMember", 2, 3)
def regexp_member(scope: Scope, pattern: Value, items: Value, options: Value = "") -> Value:
    if not (all_strings(pattern, options) and isinstance(items, list | tuple)):
        return failure(pattern, items, options)
    compiled = compile_pattern(scope, pattern, options)
    result: bool | None = False
    for item in items_of(items, scope.run):
        if item is None:
            result = None
        elif type(item) is not str:
            return ERROR
        elif compiled is not None and compiled.matches(item):
            return True
    return result


@builtin("stringList_regexpMember", 2, 4)
def regexp_entry(
    scope: Scope, pattern: Value, text: Value, delimiters: Value = ", ", options: Value = ""
) -> Value:
    if not all_strings(pattern, text, delimiters, options):
        return ERROR
    compiled = compile_pattern(scope, pattern, options.lower())
    if compiled is None:
        return ERROR
    words = entries(scope, text, delimiters)
    return any(map(compiled.matches, words)) if words else None


def _register_substitution(name: str, implied_options: str) -> None:
    @builtin(name, 3, 4)
    def substitute(scope: Scope, pattern: Value, text: Value, template: Value, options: Value = "") -> Value:
        if not all_strings(pattern, text, template, options):
            return failure(pattern, text, template, options)
        compiled = compile_pattern(scope, pattern, options)
        if compiled is None:
            return ERROR
        scope.run.spend(template.count("\\"))
        pieces = _GROUP_REFERENCE.split(template.encode())
        return _substitute(compiled, text.encode(), pieces, options + implied_options, scope.run)


def _substitute(pattern: Pattern, text: bytes, template: list[bytes], options: str, run: Run) -> Value:
    """Option "f" keeps the text round the matches, and "g" goes on after the first."""
    keep_rest, repeat = "f" in options, "g" in options
    parts: list[bytes] = []
    position = 0
    while (match := pattern.search(text, position)) is not None:
        replacement = _expand(match, template, run)
        if replacement is None:
            return ERROR
        parts += [text[position : match.start()] if keep_rest else b"", replacement]
        position = match.end()
        if not repeat:
            break
        if match.start() == position:
            if position == len(text):
                return ERROR  # HTCondor steps past the end of the text here
            parts.append(text[position : position + 1])
            position += 1
    parts.append(text[position:] if keep_rest else b"")
    run.spend_on_text(sum(map(len, parts)))
    return b"".join(parts).decode(errors="replace")


def _expand(match: Any, template: list[bytes], run: Run) -> bytes | None:
    """The template alternates text and group numbers. None if one is past the last that matched."""
    run.spend(len(template))
    parts = template.copy()
    if len(template) > 1:
        groups = [match[number] for number in range(min(match.re.groups, 9) + 1)]
        last = max(number for number in range(match.re.groups + 1) if match.start(number) >= 0)
        run.spend(4 * match.re.groups)
        for index in range(1, len(template), 2):
            if int(template[index]) > last:
                return None
            parts[index] = groups[int(template[index])] or b""
    run.spend_on_text(sum(map(len, parts)))
    return b"".join(parts)


_register_substitution("regexps", "")
_register_substitution("replace", "f")
_register_substitution("replaceAll", "fg")
