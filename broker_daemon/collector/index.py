"""Numbered ads, with a column for each attribute that has lately been asked about."""

from broker_daemon.collector.ad import ABSENT, Ad, Stored
from broker_daemon.collector.bitsets import from_flags
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.columns import Column, build_column


class Index:
    def __init__(self, max_columns: int) -> None:
        self.ads: list[Ad | None] = []  # by row
        self._max_columns = max_columns
        self._columns: dict[str, Column] = {}  # the least recently used first
        self._is_taken = bytearray()
        self._rows: int | None = 0

    @property
    def rows(self) -> int:
        """Those that hold an ad."""
        if self._rows is None:
            self._rows = from_flags(self._is_taken)
        return self._rows

    def at(self, row: int) -> Ad:
        ad = self.ads[row]
        assert ad is not None
        return ad

    def put(self, row: int, ad: Ad) -> None:
        if row >= len(self.ads):
            self._is_taken.extend(bytes(row + 1 - len(self.ads)))
            self.ads.extend([None] * (row + 1 - len(self.ads)))
        old, self.ads[row] = self.ads[row], ad
        if old is None:
            self._is_taken[row], self._rows = 1, None
        if self._columns:
            self._update_columns(row, ad, old if old is not None and old.shape is ad.shape else None)

    def _update_columns(self, row: int, ad: Ad, like: Ad | None) -> None:
        positions, values = ad.shape.positions, ad.values
        full = []
        for key, column in self._columns.items():
            at = positions.get(key)
            if like is not None and (at is None or values[at] is like.values[at]):
                continue
            if not column.put(row, ABSENT if at is None else values[at]):
                full.append(key)
        for key in full:
            del self._columns[key]

    def clear(self, row: int) -> None:
        """The columns keep the row's old cells, which nobody asks about until it is put again."""
        self.ads[row], self._is_taken[row], self._rows = None, 0, None

    def column(self, key: str, budget: Budget) -> Column:
        column = self._columns.pop(key, None)
        if column is None:
            budget.left -= len(self.ads)
            column = build_column(self._cells(key))
            if len(self._columns) >= self._max_columns:
                del self._columns[next(iter(self._columns))]
        self._columns[key] = column
        return column

    def _cells(self, key: str) -> list[Stored]:
        cells, shape, at = [], None, None
        for ad in self.ads:
            if ad is not None and ad.shape is not shape:  # neighbours mostly share one
                shape, at = ad.shape, ad.shape.positions.get(key)
            cells.append(ABSENT if ad is None or at is None else ad.values[at])
        return cells
