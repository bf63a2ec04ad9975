"""Splits text into tokens, and decodes quoted text."""

import re
from collections.abc import Iterator

# The kind ("number", "name", "string", "quoted", "bad", "end", or the operator itself), text and offset.
Token = tuple[str, str, int]

# No input makes the scan backtrack. Take care with possessive groups: before Python 3.11.5, one whose
# last round fails part of the way keeps what that round read.
_PATTERN = r"""
    (?>(?:\s++|//[^\n]*+|/\*.*?\*/)*)
    (?: (?P<name>[A-Za-z_]\w*+)
      | (?P<number>(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][+-]?\d++)?[\w.]*+)
      | (?P<operator>=[?!]=|\?\s*+:|>>>|<<|>>|[<>=!]=|&&|\|\||/(?!\*)|[-+*%%<>=!~&|^?:;,.(){}\[\]])
      | (?P<string>"(?:[^"\\]++|%s)*+")
      | (?P<quoted>'(?:[^'\\]++|\\.)*+')
      | (?P<end>\Z)
      | (?P<bad>.) )
"""
_FLAGS = re.VERBOSE | re.DOTALL | re.ASCII
_TOKEN = re.compile(_PATTERN % r"\\.", _FLAGS)
# In the long form only \" is an escape, and not even that when the quote ends the line: "c:\dir\"
_LONG_FORM_TOKEN = re.compile(_PATTERN % r'\\"(?!\s*+\Z)|\\', _FLAGS)

_ESCAPE = re.compile(rb"\\([0-3][0-7]{0,2}|[4-7][0-7]?|.)", re.DOTALL)
_ESCAPED = {b"a": b"\a", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}


def tokenize(text: str, start: int, long_form: bool) -> Iterator[Token]:
    for match in (_LONG_FORM_TOKEN if long_form else _TOKEN).finditer(text, start):
        kind = match.lastgroup or "bad"
        word = match[kind]
        offset = match.start(kind)
        if kind == "operator":
            kind = "?:" if word[0] == "?" and len(word) > 1 else word
        yield (kind, word, offset)


def unescape(body: str) -> str:
    """Decode C escapes. Octal ones are bytes of UTF-8, which is how HTCondor prints other alphabets."""
    if "\\" not in body:
        return body
    return _ESCAPE.sub(_escaped_byte, body.encode()).decode(errors="replace")


def _escaped_byte(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8)]) if code[0] in b"01234567" else _ESCAPED.get(code, code)
