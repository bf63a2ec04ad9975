"""Sets of array indices, kept as ranges so that a million tasks cost as little as one."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import quoted

Span = tuple[int, int, int]  # first, last (both members) and step
Indices = tuple[Span, ...]  # ascending, and no span reaches into the next

ONLY_TASK: Indices = ((0, 0, 1),)  # a job that is not an array
MAX_TASKS = 10_000_000
MAX_SPANS = 10_000
_MAX_INTERLEAVED_TASKS = 100_000  # overlapping ranges are merged index by index
_SPAN = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9})(?:\s*:\s*([0-9]{1,9}))?)?")


def parse_indices(text: str) -> Indices:
    """Read a list of indices and ranges, such as `0,3,7-9` or `1-99:2`."""
    if text.count(",") >= MAX_SPANS:
        raise BrokerError(f"An array may list {MAX_SPANS:,} ranges at most. Split it.", Code.TOO_LARGE)
    spans = tuple(sorted(_parse_span(piece.strip()) for piece in text.split(",")))
    interleaved = any(left[1] >= right[0] for left, right in pairwise(spans))
    limit = _MAX_INTERLEAVED_TASKS if interleaved else MAX_TASKS
    if count(spans) > limit:
        kind = "An array of overlapping ranges" if interleaved else "An array"
        raise BrokerError(
            f"{kind} may have {limit:,} tasks, and {quoted(text)} has {count(spans):,}. Split it.",
            Code.TOO_LARGE,
        )
    return from_sorted(sorted(set(members(spans)))) if interleaved else spans


def _parse_span(text: str) -> Span:
    found = _SPAN.fullmatch(text)
    if not found:
        raise BrokerError(
            f"{quoted(text)} is not an array index or range. Write, for example, 1-100, 1-99:2 or 0,3,7-9."
        )
    first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
    if last < first or step == 0:
        raise BrokerError(f"The range {quoted(text)} is empty: it must run upwards, in steps of 1 or more.")
    return first, last - (last - first) % step, step


def format_indices(indices: Indices) -> str:
    return ",".join(
        str(first) if first == last else f"{first}-{last}" + (f":{step}" if step > 1 else "")
        for first, last, step in indices
    )


def from_sorted(numbers: Iterable[int]) -> Indices:
    return _joined((number, number, 1) for number in numbers)


def members(indices: Indices) -> Iterator[int]:
    return chain.from_iterable(range(first, last + 1, step) for first, last, step in indices)


def count(indices: Indices) -> int:
    return sum((last - first) // step + 1 for first, last, step in indices)


def contains(indices: Indices, index: int) -> bool:
    position = bisect_right(indices, index, key=lambda span: span[0])
    if not position:
        return False
    first, last, step = indices[position - 1]
    return index <= last and (index - first) % step == 0


def without_first(indices: Indices) -> Indices:
    first, last, step = indices[0]
    return indices[1:] if first == last else ((first + step, last, step), *indices[1:])


def split(indices: Indices, chosen: Indices) -> tuple[Indices, Indices]:
    """The members of `indices` that are in `chosen`, and those that are not."""
    inside: list[Span] = []
    outside: list[Span] = []
    for first, last, step in indices:
        position = max(bisect_right(chosen, first, key=lambda span: span[0]) - 1, 0)
        while position < len(chosen) and chosen[position][0] <= last and first <= last:
            low, high, stride = chosen[position]
            position += 1
            outside += _clipped(first, min(last, low - 1), step)
            first += max(0, -((first - low) // step)) * step
            if step % stride == 0:
                (outside if (first - low) % stride else inside).extend(_clipped(first, min(last, high), step))
            else:
                for index in range(first, min(last, high) + 1, step):
                    (outside if (index - low) % stride else inside).append((index, index, 1))
            first += max(0, (high - first) // step + 1) * step
        outside += _clipped(first, last, step)
    return _joined(inside), _joined(outside)


def union(left: Indices, right: Indices) -> Indices:
    spans = sorted(left + right)
    if any(before[1] >= after[0] for before, after in pairwise(spans)):
        return from_sorted(sorted({*members(left), *members(right)}))
    return _joined(spans)


def _clipped(first: int, limit: int, step: int) -> list[Span]:
    return [(first, limit - (limit - first) % step, step)] if first <= limit else []


def _joined(spans: Iterable[Span]) -> Indices:
    """Merge each span into the one before it where it continues the same progression."""
    joined: list[Span] = []
    for first, last, step in spans:
        if joined:
            start, end, stride = joined[-1]
            gap = first - end
            if (start == end or stride == gap) and (first == last or step == gap):
                joined[-1] = (start, last, gap)
                continue
        joined.append((first, last, step))
    return tuple(joined)
