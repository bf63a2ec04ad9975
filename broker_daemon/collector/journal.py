"""Which hosts' ads have changed, and so which parts of an earlier answer no longer hold."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice

from broker_daemon.collector.survey import Survey
from broker_daemon.model.bitsets import set_of

EVERY_HOST = -1  # which has every bit
_LENGTH = 4096


@dataclass
class Basis:
    """What an answer depends on."""

    read: set[str] = field(default_factory=set)  # lower-case names of the hosts' attributes
    clock_s: int | None = None  # the time that it holds for, if it read the clock
    changes_seen: int = -_LENGTH - 1


class Journal:
    def __init__(self) -> None:
        # The host, or None for all; and the attributes that differ, or None if the host came or went.
        self._entries: deque[tuple[int | None, frozenset[str] | None]] = deque(maxlen=_LENGTH)
        self._changes = 0
        self._ever_read: set[str] = set()

    def record(self, number: int | None, keys: frozenset[str] | None) -> None:
        """Routine renewals are left out, or on a large site they would soon push out all the rest."""
        if keys is None or not keys.isdisjoint(self._ever_read):
            self._entries.append((number, keys))
            self._changes += 1

    def note(self, basis: Basis, survey: Survey) -> None:
        """Add what a survey read to the basis of its answer."""
        basis.read |= survey.read
        if survey.reads_clock:
            basis.clock_s = survey.now_s
        if len(self._ever_read) > _LENGTH:  # users can make up names without end
            self._ever_read.clear()
            self.record(None, None)
        self._ever_read |= survey.read

    def take_stale(self, basis: Basis, now_s: int) -> int:
        """The hosts that must be looked at again since the last call. With all, the basis starts afresh."""
        unseen, basis.changes_seen = self._changes - basis.changes_seen, self._changes
        if unseen <= len(self._entries) and basis.clock_s in (None, now_s):
            changes = islice(reversed(self._entries), unseen)
            stale = [number for number, keys in changes if keys is None or not keys.isdisjoint(basis.read)]
            if None not in stale:
                return set_of(number for number in stale if number is not None) if stale else 0
        basis.read, basis.clock_s = set(), None
        return EVERY_HOST
