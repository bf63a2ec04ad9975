"""A rank for each host, laid out so that finding the best of any set takes no step for each host."""

import struct
from array import array
from collections.abc import Mapping

from broker_daemon.model.bitsets import from_flags, members, without

_BITS = 64
_FEW_HOSTS = 200  # so few are quicker to change one by one than to lay out afresh
_WITH_BIT = [bytes(octet >> bit & 1 for octet in range(256)) for bit in range(8)]


class Ranks:
    def __init__(self) -> None:
        self._patterns = array("Q")  # by host: the bits of its rank as a real
        self._slices = [0] * _BITS  # the hosts whose pattern has each bit

    def replace(self, hosts: int, ranks: Mapping[int, float]) -> None:
        """Those of the hosts that have no rank get 0."""
        numbers, patterns = list(members(hosts)), self._patterns
        # Adding 0.0 turns -0.0, which has another pattern, into 0.0.
        fresh = array("Q", array("d", [ranks.get(number, 0.0) + 0.0 for number in numbers]).tobytes())
        patterns.extend([0] * (hosts.bit_length() - len(patterns)))
        is_few = len(numbers) <= _FEW_HOSTS
        for number, pattern in zip(numbers, fresh, strict=True):
            if is_few:
                for bit in members(patterns[number] ^ pattern):
                    self._slices[bit] ^= 1 << number
            patterns[number] = pattern
        if not is_few:
            octets = struct.pack(f"<{len(patterns)}Q", *patterns)
            columns = [octets[start::8] for start in range(8)]
            self._slices = [from_flags(column.translate(table)) for column in columns for table in _WITH_BIT]

    def best(self, hosts: int) -> int:
        """Reals of one sign are in the order of their patterns, but the negative ones backwards."""
        *magnitude, negative = self._slices
        is_negative = hosts & negative == hosts
        hosts = hosts if is_negative else without(hosts, negative)
        for having_bit in filter(None, reversed(magnitude)):
            hosts = (without(hosts, having_bit) if is_negative else hosts & having_bit) or hosts
        return hosts
