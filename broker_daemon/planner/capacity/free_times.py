"""The hosts in the order in which their cores come free, so that a search need not visit them all."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping

from broker_daemon.model.needs import CPUS
from broker_daemon.planner.capacity.timeline import NEVER, Timeline

_NUMBER_BITS = 24  # an entry is a time followed by a host's number, since integers sort fastest
_NUMBER_MASK = 2**_NUMBER_BITS - 1


class FreeTimes:
    """For one number of cores. A job that needs so many cannot start on a host before the host's time."""

    def __init__(self, cores: int, hosts: Mapping[int, Timeline]) -> None:
        self._cores = cores
        self._hosts = hosts
        self._entries: dict[int, int] = {}
        self._sorted: list[int] | None = None
        self._stale = set(hosts)

    def invalidate(self, numbers: Iterable[int]) -> None:
        self._stale.update(numbers)

    @property
    def backlog(self) -> int:
        return len(self._stale)

    def catch_up(self, most_hosts: int) -> None:
        if len(self._stale) > len(self._entries) // 8:
            self._sorted = None
        for _ in range(min(most_hosts, len(self._stale))):
            number = self._stale.pop()
            old = self._entries.pop(number, None)
            if old is not None and self._sorted is not None:
                del self._sorted[bisect_left(self._sorted, old)]
            host = self._hosts.get(number)
            if host and (diagram := host.diagrams.get(CPUS)):
                # A promise may be taken back, so the time that it implies is no bound.
                time_ms = 0 if diagram.ahead else diagram.earliest(self._cores, 0, 1, NEVER)
                self._entries[number] = time_ms << _NUMBER_BITS | number
                if self._sorted is not None:
                    insort(self._sorted, self._entries[number])

    def in_order(self) -> Iterator[tuple[int, int]]:
        """Times and host numbers. Later changes do not disturb the iterator."""
        if self._sorted is None:
            self._sorted = sorted(self._entries.values())
        return ((entry >> _NUMBER_BITS, entry & _NUMBER_MASK) for entry in self._sorted.copy())
