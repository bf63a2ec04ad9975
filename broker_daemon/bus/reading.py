"""Reading from an MQTT server as fast as it can write.

All requests reach the daemon on one connection. Whenever it reads more slowly than someone floods, a line
forms at the server in which everyone waits alike. paho reads one message for each turn of the loop, so
messages are taken out of the stream here, and it is left the few other packets.
"""

import time
from collections import deque
from collections.abc import Callable

_PUBLISH = 0x30  # at QoS 0, the only one that we subscribe with
_RETAINED = 0x01
_PIECE_BYTES = 2**16
_LONGEST_READ_S = 0.02  # then the rest of the loop has its turn


class Sieve:
    """`recv` stands in for that of a socket, from which the messages are missing."""

    def __init__(
        self,
        recv: Callable[[int], bytes],
        on_message: Callable[[str, bytes], None],
        on_more: Callable[[], object],
    ) -> None:
        self._recv = recv
        self._on_message = on_message
        self._on_more = on_more  # a packet waits here, of which the socket gives no sign
        self._unsplit = bytearray()
        self._packets: deque[bytes] = deque()

    def recv(self, size: int) -> bytes:
        deadline = time.monotonic() + _LONGEST_READ_S
        while not self._packets:
            if time.monotonic() > deadline:
                raise BlockingIOError
            piece = self._recv(_PIECE_BYTES)
            if not piece:
                return b""
            if self._unsplit:
                self._unsplit += piece
                del self._unsplit[: self._split(self._unsplit)]
            else:  # with TLS most pieces are one whole packet, and need no copy
                self._unsplit += piece[self._split(piece) :]
        packet = self._packets.popleft()
        if len(packet) > size:
            self._packets.appendleft(packet[size:])
        elif self._packets:
            self._on_more()
        return packet[:size]

    def _split(self, data: bytes | bytearray) -> int:
        """Returns how many bytes were whole packets."""
        start = 0
        while start < len(data) and (bounds := _body_bounds(data, start)):
            body, end = bounds
            if data[start] == _PUBLISH:
                payload = body + 2 + (data[body] << 8 | data[body + 1])
                self._on_message(data[body + 2 : payload].decode(errors="replace"), bytes(data[payload:end]))
            elif data[start] != _PUBLISH | _RETAINED:
                self._packets.append(bytes(data[start:end]))
            start = end
        return start


def _body_bounds(data: bytes | bytearray, start: int) -> tuple[int, int] | None:
    """Of the packet at `start`, if it has arrived whole. Its length comes seven bits to a byte."""
    length, position = 0, start + 1
    for shift in (0, 7, 14, 21):
        if position >= len(data):
            return None
        byte, position = data[position], position + 1
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (position, position + length) if position + length <= len(data) else None
    raise ConnectionError("the server does not speak MQTT")
