"""An ad as it is kept: a tuple of values, and a shape that it shares with ads of the same attributes.

Values stay as they came in JSON, so comparing an update with the ad before it runs at C speed.
An expression is still the string "/Expr(...)/", and a list or nested ad is its JSON as bytes.
"""

import sys
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress
from operator import ne
from typing import Any, TypeAlias

import orjson
from msgspec import Struct

from broker_daemon.classad import Value, value_from_json
from broker_daemon.protocol.ads import PRIVATE_AD, JsonAd

Stored: TypeAlias = Any
ABSENT: Stored = object()

# The collector appends these to every ad. They hide whatever the sender put under the same names.
STAMPS = (
    "MyType",
    "AuthenticatedIdentity",
    "LastHeardFrom",
    "UpdatesTotal",
    "UpdatesSequenced",
    "UpdatesLost",
)
Stamps: TypeAlias = tuple[str, str, int, int, int, int]
_PUBLISHER, _HEARD = (STAMPS.index(name) - len(STAMPS) for name in ("AuthenticatedIdentity", "LastHeardFrom"))
FIRST_COUNTER = STAMPS.index("UpdatesTotal") - len(STAMPS)  # like those two, counted from the end

# HTCondor's daemons put these secrets in their ads, and rely on the collector not to show them.
_SECRETS = {PRIVATE_AD.lower(), "capability", "childclaimids", "claimid", "claimidlist", "claimids"}


def is_secret(name: str) -> bool:
    return name.lower() in _SECRETS or name.lower().startswith("_condor_priv")


class Shape:
    """The names of an ad's attributes, in the order sent, and the JSON type of each."""

    __slots__ = ("__weakref__", "has_secrets", "latest", "names", "positions", "type_position", "types")

    def __init__(self, names: tuple[str, ...], types: tuple[type, ...]) -> None:
        self.names = (*map(sys.intern, names), *STAMPS)
        self.types = (*types, str, str, int, int, int, int)
        keys = [sys.intern(name.lower()) for name in self.names]
        self.type_position = {key: at for at, key in enumerate(keys[: len(names)])}.get("mytype")
        self.positions = {key: at for at, key in enumerate(keys)}  # of a repeated name, the last counts
        self.has_secrets = any(map(is_secret, names))
        self.latest: tuple[Stored, ...] | None = None  # a new ad shares the values that it has in common


class Ad(Struct, gc=False, eq=False):
    shape: Shape
    values: tuple[Stored, ...]
    size: int  # bytes of JSON, as sent
    private: bytes | None = None  # JSON that no expression can reach

    @property
    def publisher(self) -> str:
        login: str = self.values[_PUBLISHER]
        return login

    @property
    def heard_s(self) -> int:
        return int(self.values[_HEARD])

    @property
    def stamps(self) -> Stamps:
        return self.values[-len(STAMPS) :]

    def stored(self, key: str) -> Stored:
        position = self.shape.positions.get(key)
        return ABSENT if position is None else self.values[position]

    def get(self, key: str, default: Any = None, /) -> Value:
        """The ClassAd value under a lower-case name."""
        position = self.shape.positions.get(key)
        return default if position is None else as_value(self.values[position])

    def to_json(self, keys: Iterable[str] | None = None) -> JsonAd:
        """The attributes with these lower-case names, or all."""
        positions, names, values = self.shape.positions, self.shape.names, self.values
        return {
            names[at]: orjson.loads(values[at]) if type(values[at]) is bytes else values[at]
            for at in (positions.values() if keys is None else map(positions.get, keys))
            if at is not None
        }

    def differences(self, other: "Ad") -> frozenset[str]:
        """The lower-case names under which the two hold different things."""
        if self.shape is other.shape:
            changed = compress(self.shape.names, map(ne, self.values, other.values))
            return frozenset(map(str.lower, changed))
        keys = self.shape.positions.keys() | other.shape.positions.keys()
        return frozenset([key for key in keys if typed(self.stored(key)) != typed(other.stored(key))])


def typed(stored: Stored) -> tuple[type, Stored]:
    """A dictionary key that keeps 1, 1.0 and true apart."""
    return type(stored), stored


def as_value(stored: Stored) -> Value:
    return _nested_value(stored) if type(stored) is bytes else value_from_json(stored)


@lru_cache(maxsize=64)
def _nested_value(text: bytes) -> Value:
    return value_from_json(orjson.loads(text))
