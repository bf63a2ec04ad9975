"""Dividing the entries of a message among several, so that each stays within the limit of size."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from broker_daemon.core.descriptions import MAX_ITEM_BYTES
from broker_daemon.model.attachments import size_of
from broker_daemon.protocol.agents import Start
from broker_daemon.protocol.peers import MAX_ENTRIES, JobGrant

_FULL_BYTES = 2**20  # the entry that passes this adds 6 MiB at most

T = TypeVar("T")


def parcels(entries: Iterable[T]) -> Iterator[list[T]]:
    """The entries for each message, in order. There is always one, if only an empty one."""
    parcel: list[T] = []
    digests: set[str] = set()
    size = 0
    for entry in entries:
        if len(parcel) == MAX_ENTRIES or size > _FULL_BYTES:
            yield parcel
            parcel, digests, size = [], set(), 0
        parcel.append(entry)
        size += len(msgspec.json.encode(entry)) + _attached_bytes(entry, digests)
    yield parcel


def _attached_bytes(entry: object, digests: set[str]) -> int:
    """What the driver will add. An item's size is not known here, so it counts as the largest."""
    named: list[object]
    match entry:
        case Start(launch=launch):
            named, has_item = [launch.environment, launch.script], bool(launch.items)
        case JobGrant(offer=offer):
            named, has_item = [offer.environment, offer.script], bool(offer.array)
        case _:
            return 0
    new = {digest for digest in named if isinstance(digest, str)} - digests
    digests |= new
    return sum(map(size_of, new)) + (MAX_ITEM_BYTES if has_item else 0)
