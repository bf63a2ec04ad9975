"""Keeps the messages between sites within the limits of size."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from broker_daemon.core.descriptions import MAX_ITEM_BYTES
from broker_daemon.model.attachments import size_of
from broker_daemon.protocol.jobs import Offer
from broker_daemon.protocol.peers import MAX_ENTRIES, FromOrigin, FromPeer, JobGrant

_FULL_MESSAGE_BYTES = 2**20

M = TypeVar("M", FromOrigin, FromPeer)


def in_parts(message: M, lists: tuple[str, ...]) -> Iterator[M]:
    """The same entries in the same order. The first part has the other fields."""
    entries = [(name, entry) for name in lists for entry in getattr(message, name)]
    if len(entries) <= 1:
        yield message
        return
    for name in lists:
        setattr(message, name, [])
    count = size = 0
    digests: set[str] = set()
    for name, entry in entries:
        if count == MAX_ENTRIES or size > _FULL_MESSAGE_BYTES:
            yield message
            message, count, size, digests = type(message)(), 0, 0, set()
        getattr(message, name).append(entry)
        count, size = count + 1, size + len(msgspec.json.encode(entry))
        if isinstance(entry, JobGrant):
            size += _attached_bytes(entry.offer, digests)
    yield message


def _attached_bytes(offer: Offer, digests: set[str]) -> int:
    """What the driver will add. An item's size is not known here, so it counts as the largest."""
    new = {digest for digest in (offer.environment, offer.script) if isinstance(digest, str)} - digests
    digests |= new
    return sum(map(size_of, new)) + (MAX_ITEM_BYTES if offer.array else 0)
