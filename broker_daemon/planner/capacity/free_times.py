"""The hosts in the order in which their cores come free, so that a search need not visit them all."""

import heapq
from collections.abc import Iterator, Mapping

from broker_daemon.model.needs import CPUS
from broker_daemon.planner.capacity.timeline import NEVER, Timeline

_NUMBER_BITS = 24  # an entry is a time followed by a host's number, since integers sort fastest
_NUMBER_MASK = 2**_NUMBER_BITS - 1


class FreeTimes:
    """For some numbers of cores: a job that needs so many cannot start on a host before the host's time."""

    def __init__(self, hosts: Mapping[int, Timeline]) -> None:
        self._hosts = hosts
        self._entries: dict[int, dict[int, int]] = {}  # by cores, and then by host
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
        for _ in range(count):
            number = self.stale.pop()
            host = self._hosts.get(number)
            diagram = host.diagrams.get(CPUS) if host else None
            for cores, entries in self._entries.items():
                if diagram is None:
                    entries.pop(number, None)
                elif diagram.ahead:  # a promise may be taken back, so the time that it implies is no bound
                    entries[number] = number
                else:
                    entries[number] = diagram.earliest(cores, 0, 1, NEVER) << _NUMBER_BITS | number
        return count * work_per_host

    def in_order(self, cores: int) -> Iterator[tuple[int, int]]:
        """Times and host numbers. Most searches want only the first few."""
        heap = list(self._entries[cores].values())
        heapq.heapify(heap)
        entries = (heapq.heappop(heap) for _ in range(len(heap)))
        return ((entry >> _NUMBER_BITS, entry & _NUMBER_MASK) for entry in entries)
