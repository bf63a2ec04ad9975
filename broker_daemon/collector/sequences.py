"""Sequence numbers, which tell a late update from a newer one, and how many were lost on the way."""

from typing import Any, TypeAlias

from broker_daemon.collector.ad import Ad, Shape
from broker_daemon.collector.kinds import AdType, Key

START, NUMBER = "daemonstarttime", "updatesequencenumber"
LATE = -1  # in place of a count of lost updates
_MAX_SUPERSEDED = 8  # earlier start times remembered for one ad

Position: TypeAlias = tuple[Any, Any]  # the publisher's start time and the update's number, as sent


def position_of(shape: Shape, sent: list[Any], merged_into: Ad | None = None) -> Position:
    """A merge need not repeat the start time."""
    start, number = shape.positions.get(START), shape.positions.get(NUMBER)
    unchanged = None if merged_into is None else merged_into.stored(START)
    return unchanged if start is None else sent[start], None if number is None else sent[number]


class Sequences:
    """A publisher counts afresh at each start, so its earlier start times are remembered."""

    def __init__(self, max_ads: int) -> None:
        self._max_ads = max_ads
        self._superseded: dict[tuple[str, Key], tuple[int, ...]] = {}  # by lower-case type and key

    def lost_before(self, ad_type: AdType, key: Key, old: Ad, position: Position) -> int | None:
        """How many updates were missed before this one, or LATE. None if it is not sequenced."""
        start, number = position
        if type(start) is not int or type(number) is not int:
            return None
        old_start, old_number = old.stored(START), old.stored(NUMBER)
        if type(old_start) is not int or type(old_number) is not int:
            return None
        if start != old_start:
            return LATE if start in self._superseded.get((ad_type.name.lower(), key), ()) else 0
        return number - old_number - 1 if number > old_number else LATE

    def note_replacement(self, ad_type: AdType, key: Key, old: Ad, new: Ad) -> None:
        if type(start := old.stored(START)) is int and start != new.stored(START):
            place = (ad_type.name.lower(), key)
            self._superseded[place] = (*self._superseded.get(place, ()), start)[-_MAX_SUPERSEDED:]
            if len(self._superseded) > self._max_ads:
                self._superseded.clear()  # most are of ads long gone
