"""The memory of a job that names no size: its cores' share of the host's."""

import math
from collections.abc import Iterator

from broker_daemon.model.bitsets import without

SHARE = "<share>"  # stands among the attributes that an answer read

# Every share is a group that the planner must try. Hosts of one model differ by a few MiB, so
# past this many sizes, hosts within a step of each other all give the least among them.
_MOST_EXACT_SIZES = 32
_STEPS_PER_DOUBLING = 8

Size = tuple[int, int]  # MiB and cores


class MemoryShares:
    def __init__(self) -> None:
        self._sizes: dict[int, Size] = {}  # by host
        self._hosts: dict[Size, int] = {}
        self._groups: dict[Size, int] | None = None

    def set(self, number: int, size: Size | None) -> bool:
        """Returns whether the shares of other hosts may have changed too."""
        old, sizes_before = self._sizes.pop(number, None), len(self._hosts)
        is_new = size is not None and size not in self._hosts
        if old is not None:
            self._hosts[old] = without(self._hosts[old], 1 << number)
        if size is not None:
            self._sizes[number] = size
            self._hosts[size] = self._hosts.get(size, 0) | 1 << number
        if old is not None and not self._hosts[old]:
            del self._hosts[old]
        self._groups = None
        sizes_changed = is_new or len(self._hosts) < sizes_before
        return sizes_changed and max(sizes_before, len(self._hosts)) > _MOST_EXACT_SIZES

    def size_of(self, number: int) -> Size | None:
        return self._sizes.get(number)

    def of(self, cores: int, hosts: int) -> Iterator[tuple[int, int]]:
        """Each share in MiB, with those of the hosts that give it."""
        if self._groups is None:
            self._groups = self._hosts if len(self._hosts) <= _MOST_EXACT_SIZES else self._coarse_groups()
        for (memory, total), alike in self._groups.items():
            if alike & hosts:
                yield memory * cores // total, alike & hosts

    def _coarse_groups(self) -> dict[Size, int]:
        least: dict[int, Size] = {}  # by step
        groups: dict[Size, int] = {}
        for per_core, size in sorted((memory / cores, (memory, cores)) for memory, cores in self._hosts):
            step = math.floor(math.log2(per_core) * _STEPS_PER_DOUBLING) if per_core else -(2**32)
            giver = least.setdefault(step, size)
            groups[giver] = groups.get(giver, 0) | self._hosts[size]
        return groups
