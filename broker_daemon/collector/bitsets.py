"""Sets of row numbers, held as the bits of one integer."""

from collections.abc import Iterator, Sequence

_DIGITS = b"01".ljust(256, b"1")


def lowest(rows: int) -> int:
    return (rows & -rows).bit_length() - 1


def members(rows: int) -> Iterator[int]:
    """In rising order."""
    digits = bin(rows)[:1:-1]
    row = digits.find("1")
    while row >= 0:
        yield row
        row = digits.find("1", row + 1)


def from_members(rows: Sequence[int]) -> int:
    packed = bytearray(max(rows, default=0) // 8 + 1)
    for row in rows:
        packed[row >> 3] |= 1 << (row & 7)
    return int.from_bytes(packed, "little")


def from_flags(flags: bytes | bytearray) -> int:
    """The rows whose byte is not zero."""
    return int(flags.translate(_DIGITS)[::-1] or b"0", 2)
