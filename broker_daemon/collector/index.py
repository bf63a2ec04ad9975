"""Numbered ads, with a column for each attribute that has lately been asked about."""

from collections import Counter
from collections.abc import Iterable
from weakref import WeakSet

from broker_daemon.classad import Value
from broker_daemon.collector.ad import ABSENT, Ad, Shape, Stored
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.columns import Column, Verdicts, build_column, empty_column
from broker_daemon.model.bitsets import from_flags, members, set_of

_SHARE_READ_SINGLY = 1 / 16  # of the ads. Reading that many one by one costs about as much as a column.


class Index:
    def __init__(self, max_columns: int, usual_keys: Iterable[str] = ()) -> None:
        """The usual keys are indexed from the start."""
        self.ads: list[Ad | None] = []  # by row
        self._max_columns = max_columns
        self._columns = {key: build_column([]) for key in usual_keys}  # the least recently used first
        self._usual_keys = frozenset(self._columns)
        self._read_singly: Counter[str] = Counter()  # rows, for attributes that have no column
        self._shapes: WeakSet[Shape] = WeakSet()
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
        like = old if old is not None and old.shape is ad.shape else None
        if like is None:
            self._shapes.add(ad.shape)
        if self._columns:
            self._update_columns(row, ad, like)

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
            if key in self._usual_keys:
                self._columns[key] = build_column(self._cells(key))

    def clear(self, row: int) -> None:
        """The columns keep the row's old cells, which nobody asks about until it is put again."""
        self.ads[row], self._is_taken[row], self._rows = None, 0, None

    def compare(self, key: str, symbol: str, constant: Value, rows: int, budget: Budget) -> Verdicts:
        """A question about a few of the ads builds no column, until such questions have added up."""
        if key not in self._columns:
            if len(self._read_singly) > self._max_columns:
                self._read_singly.clear()  # users can make up names without end
            self._read_singly[key] += rows.bit_count()
            if self._read_singly[key] < len(self.ads) * _SHARE_READ_SINGLY:
                return self._compare_singly(key, symbol, constant, list(members(rows)), budget)
        return self.column(key, budget).compare(symbol, constant, rows, budget)

    def _compare_singly(
        self, key: str, symbol: str, constant: Value, few: list[int], budget: Budget
    ) -> Verdicts:
        budget.left -= 4 * len(few)
        column = build_column([self.at(row).stored(key) for row in few])
        verdicts = column.compare(symbol, constant, (1 << len(few)) - 1, budget)
        return Verdicts(*(set_of(few[at] for at in members(places)) for places in verdicts))

    def column(self, key: str, budget: Budget) -> Column:
        column = self._columns.pop(key, None)
        if column is None:
            column = self._new_column(key, budget)
            if len(self._columns) >= self._max_columns:
                del self._columns[next(iter(self._columns))]
        self._columns[key] = column
        return column

    def _new_column(self, key: str, budget: Budget) -> Column:
        if any(key in shape.positions for shape in self._shapes):
            budget.left -= len(self.ads)
            return build_column(self._cells(key))
        budget.left -= len(self._shapes)
        return empty_column(len(self.ads))

    def _cells(self, key: str) -> list[Stored]:
        positions = {shape: shape.positions.get(key) for shape in self._shapes}
        return [
            ABSENT if ad is None or (at := positions[ad.shape]) is None else ad.values[at] for ad in self.ads
        ]
