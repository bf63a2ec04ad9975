"""All that the collector holds: the tables, admins' overlays, each host's last ad, and what to save."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

import msgspec

from broker_daemon.collector.ad import Ad
from broker_daemon.collector.kinds import MACHINE, AdType, Key, type_named
from broker_daemon.collector.pages import Saved, decode_page, encode_page
from broker_daemon.collector.sharing import Sharing
from broker_daemon.collector.table import NEVER, ROWS_PER_PAGE, Table
from broker_daemon.protocol.ads import JsonAd

_ADS, _HOSTS, _OVERLAYS = "ads", "hosts", "overlays"
_EXPIRED_AT_ONCE = 5000


def is_schedulable(ad_type: AdType, key: Key, publisher: str) -> bool:
    """Whether this is the ad of a host about itself."""
    return ad_type is MACHINE and publisher.startswith("host.") and publisher[5:] == key


class Catalog:
    def __init__(self, on_host_ad: Callable[[str, Ad | None], None]) -> None:
        """`on_host_ad` hears of every change to a schedulable ad, and None when one goes."""
        self.sharing = Sharing()
        self.tables: dict[str, Table] = {}  # by lower-case type
        self.overlays: dict[tuple[str, Key], JsonAd] = {}  # by lower-case type and key
        self.last_host_ads = Table(MACHINE)  # they outlive expiry, to tell what could ever run
        self.count = 0
        self.counts: Counter[str] = Counter()  # by publisher
        self._on_host_ad = on_host_ad
        self._urgent_pages: dict[tuple[Table, int], None] = {}
        self._urgent_overlays: dict[tuple[str, Key], None] = {}

    def table_for(self, ad_type: AdType) -> Table:
        name = ad_type.name.lower()
        if name not in self.tables:
            self.tables[name] = Table(ad_type)
        return self.tables[name]

    def put(self, table: Table, key: Key, ad: Ad, deadline_s: int, old: Ad | None) -> None:
        """`old` is what the table holds under the key, and is the same publisher's."""
        table.put(key, ad, deadline_s)
        publisher = ad.publisher
        if old is None:
            self.count += 1
            self.counts[publisher] += 1
        if is_schedulable(table.type, key, publisher):
            is_new = key not in self.last_host_ads.rows_by_key
            row = self.last_host_ads.put(key, ad, NEVER)
            if is_new:
                self._urgent_pages[self.last_host_ads, row // ROWS_PER_PAGE] = None
            self._on_host_ad(str(key), ad)

    def remove(self, table: Table, row: int, *, for_good: bool = False) -> None:
        """A removal `for_good` is committed, so that a crash cannot undo it."""
        key, publisher = table.keys[row], table.index.at(row).publisher
        table.remove(row)
        self.count -= 1
        self.counts[publisher] -= 1
        if for_good:
            self._urgent_pages[table, row // ROWS_PER_PAGE] = None
        if is_schedulable(table.type, key, publisher):
            self._on_host_ad(str(key), None)

    def forget_host(self, name: str) -> None:
        machines = self.table_for(MACHINE)
        if (row := machines.rows_by_key.get(name)) is not None:
            self.remove(machines, row, for_good=True)
        if (row := self.last_host_ads.rows_by_key.get(name)) is not None:
            self.last_host_ads.remove(row)
            self._urgent_pages[self.last_host_ads, row // ROWS_PER_PAGE] = None
        self.set_overlay(MACHINE, name, {})

    def set_overlay(self, ad_type: AdType, key: Key, overlay: JsonAd) -> None:
        place = (ad_type.name.lower(), key)
        if overlay:
            self.overlays[place] = overlay
        elif self.overlays.pop(place, None) is None:
            return
        self._urgent_overlays[place] = None

    def expire(self, now_s: int) -> None:
        """Free the room of expired ads. Nothing serves them meanwhile, so a crowd can go in several calls."""
        left = _EXPIRED_AT_ONCE
        for name, table in list(self.tables.items()):
            for row in list(islice(table.expired_rows(now_s), left)):
                self.remove(table, row)
                left -= 1
            if not table.rows_by_key and not table.unsaved_pages:
                del self.tables[name]

    def take_urgent(self) -> list[Saved]:
        records = [self._take_page(table, page) for table, page in self._urgent_pages]
        for name, key in self._urgent_overlays:
            overlay = self.overlays.get((name, key))
            body = None if overlay is None else msgspec.json.encode(overlay)
            records.append(Saved(_OVERLAYS, name, msgspec.json.encode(key).decode(), body))
        self._urgent_pages.clear()
        self._urgent_overlays.clear()
        return records

    def take_unsaved(self, most_pages: int) -> list[Saved]:
        # Tables take turns, so that a busy one cannot keep the others from being saved.
        tables = [table for table in (self.last_host_ads, *self.tables.values()) if table.unsaved_pages]
        records: list[Saved] = []
        while tables and len(records) < most_pages:
            records += [self._take_page(table, next(iter(table.unsaved_pages))) for table in tables]
            tables = [table for table in tables if table.unsaved_pages]
        return records

    def _take_page(self, table: Table, page: int) -> Saved:
        table.unsaved_pages.pop(page, None)
        shelf = _HOSTS if table is self.last_host_ads else _ADS
        return Saved(shelf, table.type.name, str(page), encode_page(table, page))

    def restore(self, records: Iterable[Saved]) -> None:
        for shelf, type_name, part, body in records:
            assert body is not None
            if shelf == _OVERLAYS:
                key = msgspec.json.decode(part, type=Key)
                self.overlays[type_name, key] = msgspec.json.decode(body)
            else:
                table = self.last_host_ads if shelf == _HOSTS else self.table_for(type_named(type_name))
                self._restore_page(table, body)
        for table in self.tables.values():
            self.counts.update([ad.publisher for ad in table.index.ads if ad is not None])
        self.count = self.counts.total()

    def _restore_page(self, table: Table, body: bytes) -> None:
        for row, key, ad, deadline_s in decode_page(body, self.sharing):
            # Pages are saved at different times, so an ad that changed rows can be in two.
            if (twin := table.rows_by_key.get(key)) is not None:
                if table.deadlines_s[twin] >= deadline_s:
                    table.unsaved_pages[row // ROWS_PER_PAGE] = None
                    continue
                table.remove(twin)
            table.place(row, key, ad, deadline_s)
