"""Sets of hosts or ads as the bits of an integer, and one number for each host in the same form."""

from collections.abc import Iterable, Iterator

_MOST_ANSWERS_KEPT = 1024
_DIGITS = b"01".ljust(256, b"1")


def members(hosts: int) -> Iterator[int]:
    """The numbers in a set, rising."""
    digits = bin(hosts)
    last = len(digits) - 1
    position = digits.rfind("1")
    while position > 0:
        yield last - position
        position = digits.rfind("1", 0, position)


def set_of(numbers: Iterable[int]) -> int:
    listed = list(numbers)
    octets = bytearray(max(listed, default=0) // 8 + 1)
    for number in listed:
        octets[number >> 3] |= 1 << (number & 7)
    return int.from_bytes(octets, "little")


def from_flags(flags: bytes | bytearray) -> int:
    """The numbers whose byte is not zero."""
    return int(flags.translate(_DIGITS)[::-1] or b"0", 2)


def union(sets: Iterable[int]) -> int:
    everyone = 0
    for hosts in sets:
        everyone |= hosts
    return everyone


def lowest(hosts: int) -> int:
    return (hosts & -hosts).bit_length() - 1


def without(hosts: int, others: int) -> int:
    # `hosts & ~others` would copy a negative integer twice.
    return hosts ^ (hosts & others)


class Column:
    """A bit-sliced index: slice i is the set of hosts whose value has bit i.

    A comparison over all hosts then takes one operation for each bit of the values.
    """

    __slots__ = ("_at_least", "_slices", "_values")

    def __init__(self) -> None:
        self._values: dict[int, int] = {}
        self._slices: list[int] = []
        self._at_least: dict[int, int] = {}

    def set(self, number: int, value: int) -> None:
        flipped = self._values.get(number, 0) ^ value
        if not flipped:
            return
        self._values[number] = value
        self._at_least.clear()
        slices, host = self._slices, 1 << number
        if flipped >> len(slices):
            slices.extend([0] * (flipped.bit_length() - len(slices)))
        while flipped:
            position = flipped.bit_length() - 1
            slices[position] ^= host
            flipped ^= 1 << position

    def at_least(self, amount: int) -> int:
        """The hosts whose value reaches a positive amount."""
        hosts = self._at_least.get(amount)
        if hosts is None:
            hosts = 0
            if amount.bit_length() <= len(self._slices):
                first = lowest(amount)
                hosts = self._slices[first]
                for position in range(first + 1, len(self._slices)):
                    if amount >> position & 1:
                        hosts &= self._slices[position]
                    else:
                        hosts |= self._slices[position]
            if len(self._at_least) >= _MOST_ANSWERS_KEPT:
                self._at_least.clear()
            self._at_least[amount] = hosts
        return hosts

    def least(self, hosts: int) -> int:
        """Those of the hosts that have the smallest value."""
        for having_bit in reversed(self._slices):
            hosts = hosts ^ (hosts & having_bit) or hosts  # `without`, less the call
        return hosts

    def total(self, hosts: int) -> int:
        """The sum of the hosts' values."""
        return sum((hosts & having_bit).bit_count() << bit for bit, having_bit in enumerate(self._slices))

    def most(self, hosts: int) -> int:
        """The largest value among the hosts."""
        for having_bit in reversed(self._slices):
            hosts = hosts & having_bit or hosts
        return self._values.get(hosts.bit_length() - 1, 0)
