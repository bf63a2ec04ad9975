"""The values that have no Python counterpart, and the rules that all values share."""

import enum
import re
from typing import Any, Final, Protocol, TypeAlias

from msgspec import Struct

INT_MIN: Final = -(2**63)
INT_MAX: Final = 2**63 - 1

# None (undefined), ERROR, bool, int, float, str, AbsTime, RelTime, a list or tuple of values, or a ClassAd.
# The language is dynamically typed, and a union of eleven types would only scatter casts.
Value: TypeAlias = Any


class Attributes(Protocol):
    """All that evaluation needs of an ad: a value or Expression by lower-case name. A dict will do."""

    def get(self, name: str, default: Any, /) -> Any: ...


class ErrorValue(enum.Enum):
    ERROR = "error"

    def __repr__(self) -> str:
        return "ERROR"


ERROR: Final = ErrorValue.ERROR


class AbsTime(Struct, frozen=True):
    """An instant, and the offset east of UTC in which it is shown."""

    seconds: int
    offset_s: int = 0


class RelTime(Struct, frozen=True):
    """A length of time."""

    seconds: float
    # HTCondor 25 reads relTime("1:30") as a real, so expressions mix it with numbers, while its
    # manual and its own tests have it as a time. One that came from text serves as either.
    is_also_real: bool = False


NUMBERS: Final = frozenset({bool, int, float})
SCALARS: Final = NUMBERS | {str, type(None), ErrorValue, AbsTime, RelTime}


def fold_case(text: str) -> str:
    """The form in which `==` and `<` compare strings. Only ASCII letters have a case."""
    return text.lower() if text.isascii() else text.encode().lower().decode()


def is_text(text: str) -> bool:
    """Whether a string can be a ClassAd string: it is valid Unicode, without NUL."""
    return "\0" not in text and (text.isascii() or not re.search("[\ud800-\udfff]", text))


def wrap(number: int) -> int:
    """Overflow as a 64-bit integer does."""
    return number if INT_MIN <= number <= INT_MAX else (number - INT_MIN) % 2**64 + INT_MIN


def as_int32(number: int) -> int:
    """HTCondor keeps only the low 32 bits of a position, a length or an interval."""
    return (number + 2**31) % 2**32 - 2**31


def as_number(value: Value) -> Value:
    """A time that is also a real, as that real. Any other value stays as it is."""
    return value.seconds if type(value) is RelTime and value.is_also_real else value


def is_true(value: Value) -> bool:
    """Whether a constraint with this result holds: it is true, or a number other than zero."""
    return value is True or (value is not False and as_condition(value) is True)


def as_condition(value: Value) -> Value:
    """True, False, None or ERROR: what the logical operators make of a value."""
    if value is None:
        return None
    if type(value) in NUMBERS:
        return value != 0
    return ERROR if as_number(value) is value else value.seconds != 0
