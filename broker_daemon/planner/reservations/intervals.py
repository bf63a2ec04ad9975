"""An index of intervals, whose answers cost no more for a long period than for a short one."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class IntervalIndex(Generic[T]):
    """Intervals of about one length share a list by start, which bounds how far back an overlap can begin."""

    def __init__(self) -> None:
        self._by_length: dict[int, list[tuple[int, int, int, T]]] = {}
        self._places: dict[T, tuple[int, int, int]] = {}
        self._added = 0

    def __len__(self) -> int:
        return len(self._places)

    def add(self, item: T, start_ms: int, end_ms: int) -> None:
        self._added += 1
        place = self._places[item] = start_ms, end_ms, self._added
        insort(self._by_length.setdefault((end_ms - start_ms).bit_length(), []), (*place, item))

    def remove(self, item: T) -> None:
        place = self._places.pop(item)
        entries = self._by_length[(place[1] - place[0]).bit_length()]
        del entries[bisect_left(entries, place)]

    def overlapping(self, start_ms: int, end_ms: int) -> Iterator[T]:
        for bits, entries in self._by_length.items():
            first, last = bisect_left(entries, (start_ms - (1 << bits),)), bisect_left(entries, (end_ms,))
            yield from (item for _, its_end_ms, _, item in entries[first:last] if its_end_ms > start_ms)

    def next_start_ms(self, after_ms: int) -> int | None:
        starts = [
            entries[index][0]
            for entries in self._by_length.values()
            if (index := bisect_left(entries, (after_ms + 1,))) < len(entries)
        ]
        return min(starts, default=None)
