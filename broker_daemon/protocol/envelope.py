"""What every request and reply has in common."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Kind
from broker_daemon.model.spelling import did_you_mean

MAX_MESSAGE_BYTES = 8 * 2**20
MAX_BATCH_REQUESTS = 1000
MAX_REQUEST_ID_LENGTH = 128
BATCH = "requests/batch"  # an array of `Envelope`, answered by arrays of `Reply`

USERS = frozenset({Kind.USER})
HOSTS = frozenset({Kind.HOST})
ANYONE = frozenset(Kind)

Q = TypeVar("Q")
A = TypeVar("A")

_UNITS = {"memory": " MiB", "memory_per_cpu": " MiB", "time": " seconds"}


class Message(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Base of what is sent to the daemon: a mistyped field is refused, never ignored."""


class Answer(Struct):
    """Base of what the daemon sends: readers skip fields that they do not know."""


class Empty(Message):
    pass


class Envelope(Struct, array_like=True, gc=False):
    operation: str
    id: Annotated[str, Meta(min_length=1, max_length=MAX_REQUEST_ID_LENGTH)]
    body: Raw


class Problem(Struct):
    code: Code
    message: str


class Reply(Struct, omit_defaults=True, gc=False):
    """Holds `result` or `error`."""

    id: str | None = None
    result: Raw = Raw()
    error: Problem | None = None


@dataclass(frozen=True, eq=False)
class Operation(Generic[Q, A]):
    """One thing that the daemon can be asked: its topic levels, its types, and who may ask."""

    name: str
    summary: str
    request: type[Q]
    answer: type[A]
    example: dict[str, Any]
    senders: frozenset[Kind] = USERS
    admins_only: bool = False
    once: bool = False  # its answer is committed under the request id, and a repeat gets that answer

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Q]:
        return msgspec.json.Decoder(self.request)

    def decode(self, payload: bytes | Raw) -> Q:
        try:
            return self._decoder.decode(payload or b"{}")
        except msgspec.ValidationError as error:
            cause = _bound_in_words(str(error)) or f"Bad {self.name} request: {str(error)[:300]}"
            raise BrokerError(f"{cause}.{self._hint(error)}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BrokerError(f"The {self.name} request is not valid JSON: {error}.") from None

    def _hint(self, error: msgspec.ValidationError) -> str:
        _, unknown, field = str(error).partition("unknown field `")
        fields = getattr(self.request, "__struct_encode_fields__", ())
        return did_you_mean(field.partition("`")[0], fields) if unknown else ""


def _bound_in_words(problem: str) -> str | None:
    """A value that is out of range comes from a user, whereas one of the wrong type comes from a program."""
    found = re.fullmatch(
        r"Expected `(\w+)`( of length)? ([<>])= (-?\d+)(?:\.0)? - at `\$\.(.{1,100})`", problem
    )
    if not found:
        return None
    kind, of_length, sign, bound, field = found.groups()
    if of_length and (sign, bound) == (">", "1"):
        return f"{field!r} cannot be empty"
    limit = f"{'at most' if sign == '<' else 'at least'} {int(bound):,}"
    if of_length:
        return f"{field!r} must have {limit} {'characters' if kind == 'str' else 'entries'}"
    return f"{field!r} must be {limit}{_UNITS.get(field, '')}"
