"""The hosts in the order in which their cores come free, so that a search need not visit them all."""

import heapq
from collections.abc import Iterator, Mapping

from broker_daemon.model.needs import CPUS
from broker_daemon.planner.capacity.timeline import NEVER, Diagram, Timeline

_NUMBER_BITS = 24  # an entry is a time followed by a host's number, since integers sort fastest
_NUMBER_MASK = 2**_NUMBER_BITS - 1
_MOST_OUTDATED = 50  # entries in a heap; each can cost a search one needless visit


class FreeTimes:
    """For some numbers of cores: a job that needs so many cannot start on a host before the host's time."""

    def __init__(self, hosts: Mapping[int, Timeline]) -> None:
        self._hosts = hosts
        self._entries: dict[int, dict[int, int]] = {}  # by cores, and then by host
        self._heaps: dict[int, list[int]] = {}  # of the same entries, and a few that are outdated
        self.stale: set[int] = set()  # the numbers of the hosts that have changed

    def track(self, cores: int) -> int:
        """Returns the cores rounded down to a power of two, so that there are few numbers to keep up."""
        cores = 1 << cores.bit_length() >> 1
        if cores not in self._entries:
            self._entries[cores] = {}
            self.stale.update(self._hosts)
        return cores

    def catch_up(self, most_work: int) -> int:
        """Returns the work done."""
        work_per_host = 1 + len(self._entries) // 2
        count = min(most_work // work_per_host + 1, len(self.stale))
        if count > _MOST_OUTDATED:
            self._heaps.clear()
        for _ in range(count):
            number = self.stale.pop()
            host = self._hosts.get(number)
            diagram = host.diagrams.get(CPUS) if host else None
            for cores, entries in self._entries.items():
                entry = _free_at_ms(diagram, cores) << _NUMBER_BITS | number
                if cores in self._heaps and entry != entries.get(number):
                    heapq.heappush(self._heaps[cores], entry)
                entries[number] = entry
        return count * work_per_host

    def in_order(self, cores: int) -> Iterator[tuple[int, int]]:
        """Times and host numbers. A host may come twice. Later changes do not disturb the iterator."""
        heap = self._heaps.get(cores)
        if heap is None or len(heap) > len(self._entries[cores]) + _MOST_OUTDATED:
            heap = self._heaps[cores] = list(self._entries[cores].values())
            heapq.heapify(heap)
        heap = heap.copy()
        entries = (heapq.heappop(heap) for _ in range(len(heap)))
        return ((entry >> _NUMBER_BITS, entry & _NUMBER_MASK) for entry in entries)


def _free_at_ms(cpus: Diagram | None, cores: int) -> int:
    if cpus is None:
        return NEVER
    # A promise may be taken back, so the time that it implies is no bound.
    return 0 if cpus.ahead else cpus.earliest(cores, 0, 1, NEVER)
