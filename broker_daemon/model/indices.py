"""Sets of array indices, kept as ranges so that a million tasks cost as little as one."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from operator import itemgetter

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import quoted

Span = tuple[int, int, int]  # first, last (both members) and step
Indices = tuple[Span, ...]  # ascending, and no span reaches into the next

ONLY_TASK: Indices = ((0, 0, 1),)  # a job that is not an array
EVERY_INDEX: Indices = ((0, 2**62, 1),)
MAX_TASKS = 10_000_000
MAX_SPANS = 10_000
_MAX_INTERLEAVED_TASKS = 100_000  # overlapping ranges are merged index by index
_LAST = itemgetter(1)
_SPAN = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9})(?:\s*:\s*([0-9]{1,9}))?)?")


def parse_indices(text: str) -> Indices:
    """Read a list of indices and ranges, such as `0,3,7-9` or `1-99:2`."""
    if text.count(",") >= MAX_SPANS:
        raise BrokerError(f"An array may list {MAX_SPANS:,} ranges at most. Split it.", Code.TOO_LARGE)
    spans = tuple(sorted(_parse_span(piece.strip()) for piece in text.split(",")))
    interleaved = _overlap(spans)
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
    total = 0
    for first, last, step in indices:  # twice as fast as sum(), and it runs several times for every job
        total += (last - first) // step + 1
    return total


def contains(indices: Indices, index: int) -> bool:
    position = bisect_left(indices, index, key=_LAST)
    if position == len(indices):
        return False
    first, _, step = indices[position]
    return first <= index and (index - first) % step == 0


def without_first(indices: Indices) -> Indices:
    first, last, step = indices[0]
    return indices[1:] if first == last else ((first + step, last, step), *indices[1:])


def common(indices: Indices, chosen: Indices) -> Indices:
    """The members of both."""
    if len(chosen) < len(indices):
        indices, chosen = chosen, indices
    return _joined(shared for span in indices for shared in _shared(span, chosen))


def without(indices: Indices, chosen: Indices) -> Indices:
    """The members of `indices` that are not in `chosen`."""
    left: list[Span] = []
    for span in indices:
        first, last, step = span
        for low, high, stride in _shared(span, chosen):
            left += _clipped(first, low - 1, step)
            if stride == 2 * step:
                left += _clipped(low + step, high, stride)
            elif stride != step:
                left += [(gone + step, gone + stride - step, step) for gone in range(low, high, stride)]
            first = high + step
        left += _clipped(first, last, step)
    return _joined(left)


def split(indices: Indices, chosen: Indices) -> tuple[Indices, Indices]:
    """The members of `indices` that are in `chosen`, and those that are not."""
    return common(indices, chosen), without(indices, chosen)


def union(left: Indices, right: Indices) -> Indices:
    spans = sorted(left + right)
    if not _overlap(spans):
        return _joined(spans)
    bounds = sorted({bound for first, last, _ in spans for bound in (first, last + 1)})
    windows = [(low, high - 1, 1) for low, high in pairwise(bounds)]
    return _joined(span for each in windows for span in _blended(_shared(each, left) + _shared(each, right)))


def _overlap(spans: Sequence[Span]) -> bool:
    return any(before[1] >= after[0] for before, after in pairwise(spans))


def _shared(span: Span, indices: Indices) -> list[Span]:
    """The members of the span that are among the indices."""
    first, last, step = span
    found: list[Span] = []
    position = bisect_left(indices, first, key=_LAST)
    while position < len(indices) and indices[position][0] <= last:
        low, high, stride = indices[position]
        position += 1
        divisor, period = math.gcd(step, stride), math.lcm(step, stride)
        if (low - first) % divisor == 0:  # then they meet, where the Chinese remainder theorem says
            meeting = first + step * ((low - first) // divisor) * pow(step // divisor, -1, stride // divisor)
            start = max(first, low)
            found += _clipped(start + (meeting - start) % period, min(last, high), period)
    return found


def _blended(spans: list[Span]) -> Sequence[Span]:
    """The members of at most two spans. They are listed one by one only if they are not evenly spaced."""
    if len(spans) < 2:
        return spans
    one, other = spans
    first, last = min(one[0], other[0]), max(one[1], other[1])
    step = math.gcd(one[0] - other[0], *(stride for low, high, stride in spans if low < high)) or 1
    if count(((first, last, step),)) == count((one, other)) - count(common((one,), (other,))):
        return [(first, last, step)]
    return from_sorted(sorted(set(members((one, other)))))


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
