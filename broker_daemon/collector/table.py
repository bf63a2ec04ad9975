"""The ads of one type: their keys, their deadlines, and which of them are not saved yet."""

from array import array
from collections.abc import Iterator
from itertools import compress, count, repeat
from operator import lt

from broker_daemon.collector.ad import Ad
from broker_daemon.collector.index import Index
from broker_daemon.collector.kinds import AdType, Key
from broker_daemon.model.bitsets import from_flags

ROWS_PER_PAGE = 128  # ads are saved a page at a time, so that what they share is written once
NEVER = 2**62
_MAX_COLUMNS = 48  # each one slows every update a little


class Table:
    def __init__(self, ad_type: AdType) -> None:
        self.type = ad_type
        self.index = Index(_MAX_COLUMNS)
        self.rows_by_key: dict[Key, int] = {}
        self.keys: list[Key] = []  # by row
        self.deadlines_s = array("q")  # by row: the last second in which the ad is alive
        self.unsaved_pages: dict[int, None] = {}  # the longest unsaved first
        self._free_rows: dict[int, None] = {}
        self._earliest_s = NEVER  # no deadline is before this; renewing an ad does not move it

    def get(self, key: Key) -> Ad | None:
        row = self.rows_by_key.get(key)
        return None if row is None else self.index.ads[row]

    def put(self, key: Key, ad: Ad, deadline_s: int) -> int:
        row = self.rows_by_key.get(key)
        if row is None:
            row = self._free_rows.popitem()[0] if self._free_rows else len(self.keys)
            self.place(row, key, ad, deadline_s)
        else:
            self.index.put(row, ad)
            self.deadlines_s[row] = deadline_s
            if deadline_s < self._earliest_s:
                self._earliest_s = deadline_s
        self.unsaved_pages[row // ROWS_PER_PAGE] = None
        return row

    def place(self, row: int, key: Key, ad: Ad, deadline_s: int) -> None:
        """Put a new ad in a row that holds none."""
        while len(self.keys) <= row:
            self._free_rows[len(self.keys)] = None
            self.keys.append("")
            self.deadlines_s.append(NEVER)
        self._free_rows.pop(row, None)
        self.rows_by_key[key] = row
        self.keys[row], self.deadlines_s[row] = key, deadline_s
        self.index.put(row, ad)
        if deadline_s < self._earliest_s:
            self._earliest_s = deadline_s

    def remove(self, row: int) -> None:
        del self.rows_by_key[self.keys[row]]
        self.keys[row], self.deadlines_s[row] = "", NEVER
        self.index.clear(row)
        self._free_rows[row] = None
        self.unsaved_pages[row // ROWS_PER_PAGE] = None

    def live_rows(self, now_s: int) -> int:
        if not self._has_expired(now_s):
            return self.index.rows
        return self.index.rows & ~from_flags(bytes(map(lt, self.deadlines_s, repeat(now_s))))

    def expired_rows(self, now_s: int) -> Iterator[int]:
        if not self._has_expired(now_s):
            return iter(())
        return compress(count(), map(lt, self.deadlines_s, repeat(now_s)))

    def _has_expired(self, now_s: int) -> bool:
        if self._earliest_s < now_s:
            self._earliest_s = min(self.deadlines_s, default=NEVER)
        return self._earliest_s < now_s
