"""Publishing and reading ads."""

import asyncio
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from broker_daemon.client.connection import Calls
from broker_daemon.client.paging import pages
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol import ads as wire
from broker_daemon.protocol.ads import JsonAd, Merged, Query, Refusal, Remove, Updated

_BATCH_BYTES = 2**20
_BATCHES_IN_FLIGHT = 3  # the daemon works on one while the next is prepared and another travels


class PartlyPublished(BrokerError):
    """Some ads were refused. `outcome` counts the others, which are published."""

    def __init__(self, outcome: Updated) -> None:
        first, others = outcome.refused[0], len(outcome.refused) - 1
        more = f" ({others:,} more were refused too.)" if others else ""
        super().__init__(f"Ad {first.index + 1} was refused: {first.message}{more}", first.code)
        self.outcome = outcome


class AdCalls(Calls):
    """An ad is a `ClassAd`, or a dict in which an expression is the string "/Expr(...)/"."""

    async def ads(
        self,
        type: str | None = None,
        *,
        name: str | None = None,
        where: str | None = None,
        attributes: Sequence[str] = (),
        limit: int = 0,
        private: bool = False,
    ) -> list[JsonAd]:
        """The ads of one type, or of all, for which the ClassAd expression `where` is true."""
        request = Query(type, name, where, tuple(attributes), limit, private)
        found: list[JsonAd] = []
        async for page in pages(self.connection, wire.QUERY, request):
            found += page.ads
            request.limit = max(limit - len(found), 0)
        return found

    async def publish_ads(
        self, ads: Mapping[str, Any] | Iterable[Mapping[str, Any]], *, type: str | None = None
    ) -> Updated:
        """Insert or replace one ad or many. With `type`, they become that, whatever `MyType` they claim.

        Raises `PartlyPublished` once all have been tried.
        """
        total = Updated()
        ads = [ads] if isinstance(ads, Mapping) else ads
        batches = _batches(ads if type is None else (_retyped(ad, type) for ad in ads))

        async def send_batches() -> None:
            for first, batch in batches:
                await self._publish_batch(first, batch, total)

        senders = [asyncio.create_task(send_batches()) for _ in range(_BATCHES_IN_FLIGHT)]
        try:
            await asyncio.gather(*senders)
        finally:
            for sender in senders:
                sender.cancel()
        if total.refused:
            total.refused.sort(key=lambda refusal: refusal.index)
            raise PartlyPublished(total)
        return total

    async def _publish_batch(self, first: int, batch: list[Raw], total: Updated) -> None:
        while batch:
            outcome = await self.connection.call(wire.UPDATE, batch)
            total.inserted += outcome.inserted
            total.replaced += outcome.replaced
            total.late += outcome.late
            refused = [refusal for refusal in outcome.refused if refusal.code is not Code.BUSY]
            total.refused += [Refusal(first + each.index, each.code, each.message) for each in refused]
            done = len(batch) - (len(outcome.refused) - len(refused))  # those not looked at are the last
            first, batch = first + done, batch[done:]

    async def merge_ad(self, ad: Mapping[str, Any]) -> Merged:
        """Overwrite some attributes of the ad that `MyType` and `Name` point to, if there is one."""
        return await self.connection.call(wire.MERGE, msgspec.json.decode(_encoded(ad)))

    async def remove_ads(
        self, type: str = "Machine", *, name: str | None = None, where: str | None = None
    ) -> int:
        """Remove ads by name or by constraint, and return how many went."""
        request = Remove(type, name, where)
        return sum([page.removed async for page in pages(self.connection, wire.REMOVE, request)])


def _retyped(ad: Mapping[str, Any], ad_type: str) -> JsonAd:
    return {name: value for name, value in ad.items() if name.lower() != "mytype"} | {"MyType": ad_type}


def _batches(ads: Iterable[Mapping[str, Any]]) -> Iterator[tuple[int, list[Raw]]]:
    """Each with the number of the ads before it."""
    first, size = 0, 0
    batch: list[Raw] = []
    for ad in ads:
        text = _encoded(ad)
        if len(batch) == wire.MAX_BATCH_ADS or (batch and size + len(text) > _BATCH_BYTES):
            yield first, batch
            first, size, batch = first + len(batch), 0, []
        batch.append(Raw(text))
        size += len(text)
    if batch:
        yield first, batch


def _as_json(value: Any) -> Any:
    from broker_daemon.classad import value_to_json  # most callers have plain dicts

    return value_to_json(value)


_encode = msgspec.json.Encoder(enc_hook=_as_json).encode


def _with_odd_reals_spelt(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_odd_reals_spelt(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_odd_reals_spelt(item) for item in value]
    return _as_json(value) if type(value) is float and not math.isfinite(value) else value


def _encoded(ad: Mapping[str, Any]) -> bytes:
    try:
        text = _encode(ad)
        if b"null" in text and isinstance(ad, dict):  # which is how JSON would lose infinity and NaN
            text = _encode(_with_odd_reals_spelt(ad))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise BrokerError(f"The ad cannot be written as JSON: {error}") from None
    return text
