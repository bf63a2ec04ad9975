"""Checks the values of incoming ads, and makes equal names and values one object in memory."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import compress, count
from operator import ne
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from broker_daemon.classad import ClassAdError, is_wrapped, value_from_json
from broker_daemon.classad.values import INT_MAX, INT_MIN, is_text
from broker_daemon.collector.ad import Ad, Shape, Stored
from broker_daemon.collector.budget import Budget
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.ads import MAX_AD_ATTRIBUTES, MAX_NAME_LENGTH, JsonAd

_POOL_BYTES = 4 * 2**20  # a full pool is emptied: ads keep their values, and common ones soon return
_BYTES_PER_ENTRY = 100


class Sharing:
    def __init__(self) -> None:
        self._shapes: WeakValueDictionary[tuple[tuple[str, ...], tuple[type, ...]], Shape]
        self._shapes = WeakValueDictionary()
        self._newest_shapes: deque[Shape] = deque(maxlen=64)  # keeps those of merges, which no ad holds
        self._pool: dict[Stored, Stored] = {}  # all have passed the checks
        self._pool_bytes = 0

    def shape(self, names: tuple[str, ...], types: tuple[type, ...]) -> Shape:
        shape = self._shapes.get((names, types))
        if shape is None:
            _check_names(names)
            shape = Shape(names, types)
            self._shapes[shape.names[: len(names)], types] = shape
            self._newest_shapes.append(shape)
        return shape

    def shape_of(self, data: JsonAd) -> Shape:
        return self.shape(tuple(data), tuple(map(type, data.values())))

    def values(self, shape: Shape, sent: list[Any], before: Ad | None, budget: Budget) -> tuple[Stored, ...]:
        """The values to keep. Only those that differ from an ad already checked cost any work."""
        model = before.values if before is not None and before.shape is shape else shape.latest
        changed: Iterable[int]
        if model is None:
            kept, changed = sent, range(len(sent))
            budget.left -= 4 * len(sent)
        else:
            kept, changed = list(model), compress(count(), map(ne, sent, model))
        pool, types = self._pool, shape.types
        for at in changed:
            value, kind = sent[at], types[at]
            # A number that changed is not looked up: that would cost more than its few bytes are worth.
            if kind is int:
                if not INT_MIN <= value <= INT_MAX:
                    _check_value(shape.names[at], value)
            elif kind is str:
                value = pool.get(value) or self._admit(shape.names[at], value, value, budget)
            elif kind is list or kind is dict:
                text = _encoded(shape.names[at], value)
                value = pool.get(text) or self._admit(shape.names[at], text, value, budget)
            kept[at] = value
        shape.latest = tuple(kept)
        return shape.latest

    def restored(self, values: Sequence[Stored]) -> Sequence[Stored]:
        """Values of one type that were checked before they were saved."""
        if not isinstance(values[0], str | bytes):
            return values
        self._make_room(_BYTES_PER_ENTRY * len(values))
        return list(map(self._pool.setdefault, values, values))

    def _admit(self, name: str, stored: str | bytes, sent: Any, budget: Budget) -> Stored:
        if isinstance(stored, bytes) or is_wrapped(stored) or not is_text(stored):
            is_data = isinstance(stored, bytes) and b"/Expr(" not in stored
            budget.left -= len(stored) // 8 if is_data else len(stored)
            _check_value(name, sent)
        self._make_room(_BYTES_PER_ENTRY + len(stored))
        self._pool[stored] = stored
        return stored

    def _make_room(self, size: int) -> None:
        self._pool_bytes += size
        if self._pool_bytes > _POOL_BYTES:
            self._pool.clear()
            self._pool_bytes = size


def _check_value(name: str, sent: Any) -> None:
    try:
        value_from_json(sent)
    except ClassAdError as error:
        raise BrokerError(f"In attribute {quoted(name)}: {error}") from None


def _encoded(name: str, value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except RecursionError:
        raise BrokerError(f"Attribute {quoted(name)} is nested too deeply. Flatten it.") from None


def _check_names(names: tuple[str, ...]) -> None:
    if len(names) > MAX_AD_ATTRIBUTES:
        raise BrokerError(
            f"The ad has {len(names):,} attributes, and the limit is {MAX_AD_ATTRIBUTES:,}.", Code.TOO_LARGE
        )
    for name in names:
        if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
            raise BrokerError(
                f"{quoted(name)} cannot name an attribute. Use 1 to {MAX_NAME_LENGTH} printable characters."
            )
