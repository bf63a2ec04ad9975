"""The saved form of ads: a page of rows, column by column, with a value that all share written once."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from broker_daemon.collector.ad import STAMPS, Ad, Shape, Stored
from broker_daemon.collector.kinds import Key
from broker_daemon.collector.sharing import Sharing
from broker_daemon.collector.table import ROWS_PER_PAGE, Table


class Saved(NamedTuple):
    """One record of the store."""

    shelf: str  # "ads", "hosts" or "overlays"
    type: str
    part: str  # a page's number, or the key of an overlay
    body: bytes | None  # none deletes the record


class _Group(msgspec.Struct, array_like=True):
    """The ads of a page that have one shape."""

    names: tuple[str, ...]
    rows: list[int]
    keys: list[str | tuple[str, ...]]
    deadlines_s: list[int]
    sizes: list[int]
    private: list[bytes | None]
    columns: list[tuple[Any, ...]]  # a value for each row, or one for all


_decoder = msgspec.msgpack.Decoder(list[_Group])


def encode_page(table: Table, page: int) -> bytes | None:
    rows_by_shape: dict[Shape, list[int]] = defaultdict(list)
    first = page * ROWS_PER_PAGE
    for row, ad in enumerate(table.index.ads[first : first + ROWS_PER_PAGE], first):
        if ad is not None:
            rows_by_shape[ad.shape].append(row)
    groups = [_group(table, shape, rows) for shape, rows in rows_by_shape.items()]
    return msgspec.msgpack.encode(groups) if groups else None


def _group(table: Table, shape: Shape, rows: list[int]) -> _Group:
    ads = [table.index.at(row) for row in rows]
    columns = zip(*[ad.values for ad in ads], strict=True)
    return _Group(
        shape.names[: -len(STAMPS)],
        rows,
        [table.keys[row] for row in rows],
        [table.deadlines_s[row] for row in rows],
        [ad.size for ad in ads],
        [ad.private for ad in ads],
        [cells[:1] if cells.count(cells[0]) == len(cells) else cells for cells in columns],
    )


def decode_page(body: bytes, sharing: Sharing) -> Iterator[tuple[int, Key, Ad, int]]:
    """The row, key, ad and deadline of each."""
    for group in _decoder.decode(body):
        types = tuple([_json_type(cells[0]) for cells in group.columns[: len(group.names)]])
        shape = sharing.shape(group.names, types)
        shared = map(sharing.restored, group.columns)
        columns = [repeat(cells[0], len(group.rows)) if len(cells) == 1 else cells for cells in shared]
        ads = map(Ad, repeat(shape), zip(*columns, strict=True), group.sizes, group.private)
        yield from zip(group.rows, group.keys, ads, group.deadlines_s, strict=True)


def _json_type(stored: Stored) -> type:
    if type(stored) is bytes:
        return list if stored.startswith(b"[") else dict
    return type(stored)
