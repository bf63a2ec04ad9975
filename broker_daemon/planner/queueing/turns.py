"""Walking the lanes in order, with each user's own priorities applied."""

import heapq
from collections.abc import Iterator

from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.queueing.lanes import Entry, Lane
from broker_daemon.planner.queueing.queue import Key, LaneCounts, Queue, entry_of


class Turns:
    """Hands out lanes in order. A lane has one turn, unless it is put back for its next job.

    A lane waits until its owner's lanes of higher priority have had theirs. So a priority
    can only move a user's own jobs back, and never gains anything against other users.
    """

    def __init__(self, entries: list[Entry], counts: LaneCounts | None) -> None:
        """`counts` is of the entries, or none if no job has a priority."""
        self._entries = entries
        self._next = 0
        self._put_back: list[Entry] = []  # a heap
        self._counts = counts
        self._current: Lane | None = None
        self._unserved: LaneCounts = {}  # for the owners that have been met
        self._deferred: dict[tuple[str, int], list[Entry]] = {}  # by owner and priority

    def take(self) -> Lane | None:
        if self._current:
            self._served(self._current)
        while entry := self._pop():
            lane = entry[3]
            if self._counts is None or lane.tier or len(self._counts[lane.owner]) == 1:
                return lane
            if lane.owner not in self._unserved:
                self._unserved[lane.owner] = dict(sorted(self._counts[lane.owner].items(), reverse=True))
            if lane.priority == next(iter(self._unserved[lane.owner])):
                self._current = lane
                return lane
            self._deferred.setdefault((lane.owner, lane.priority), []).append(entry)
        return None

    def put_back(self, entry: Entry) -> None:
        self._current = None
        heapq.heappush(self._put_back, entry)

    def _pop(self) -> Entry | None:
        entries, put_back = self._entries, self._put_back
        if self._next < len(entries) and not (put_back and put_back[0] < entries[self._next]):
            self._next += 1
            return entries[self._next - 1]
        return heapq.heappop(put_back) if put_back else None

    def _served(self, lane: Lane) -> None:
        self._current, unserved = None, self._unserved[lane.owner]
        unserved[lane.priority] -= 1
        if not unserved[lane.priority]:
            del unserved[lane.priority]
            for entry in self._deferred.pop((lane.owner, next(iter(unserved))), ()) if unserved else ():
                heapq.heappush(self._put_back, entry)


def jobs_in_order(queue: Queue, key: Key, now_ms: int) -> Iterator[tuple[Waiting, Lane]]:
    """The jobs as they would get their turns, going by the last ranking."""
    turns, remaining = Turns(queue.ranked, queue.ranked_counts()), dict[Lane, Iterator[Waiting]]()
    following: dict[Lane, Waiting | None] = {}
    while lane := turns.take():
        jobs = remaining.setdefault(lane, iter(lane))
        if job := following.get(lane) or next(jobs, None):
            yield job, lane
            following[lane] = after = next(jobs, None)
            if after:
                turns.put_back(entry_of(lane, after, key, now_ms))
