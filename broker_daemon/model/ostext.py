"""Arguments, paths and environment values, which are bytes, carried in JSON, which is Unicode.

Such a string can never hold NUL, so NUL is free to be the escape: a byte that is not
UTF-8 travels as NUL and two hex digits. All other text travels as itself.
"""

import os
import re

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted

_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_ESCAPE = re.compile(rb"\0([89a-f][0-9a-f])")
_STRAY_NUL = re.compile("\0(?![89a-f][0-9a-f])")


def to_wire(text: str | bytes | os.PathLike[str]) -> str:
    if not isinstance(text, str) or not text.isascii():
        text = os.fsencode(text).decode("utf-8", "surrogateescape")
    if "\0" in text:
        raise _nul_error(text)
    return text if text.isascii() else _UNDECODED_BYTE.sub(lambda byte: f"\0{ord(byte[0]) & 0xFF:x}", text)


def from_wire(text: str) -> bytes:
    encoded = text.encode()
    return _ESCAPE.sub(lambda byte: bytes([int(byte[1], 16)]), encoded) if "\0" in text else encoded


def readable(text: str) -> str:
    """Wire text for people: a byte that is not UTF-8 shows as `\\xe9`."""
    return from_wire(text).decode("utf-8", "backslashreplace") if "\0" in text else text


def check_wire(text: str) -> None:
    if "\0" in text and _STRAY_NUL.search(text):
        raise _nul_error(text)


def _nul_error(text: str) -> BrokerError:
    return BrokerError(f"{quoted(text)} holds a NUL character, which no argument, path or variable can.")
