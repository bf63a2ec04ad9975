from contextlib import suppress

import pytest

from broker_daemon.bus.reading import Sieve

PONG, SUBSCRIBED = b"\xd0\x00", b"\x90\x03\x00\x01\x00"
SHORT, RETAINED = b"\x30\x05\x00\x01ahi", b"\x31\x05\x00\x01bno"
LONG = b"\x30\x84\x01\x00\x02\xc3\xa9" + bytes(128)


@pytest.mark.parametrize("piece_bytes", [1, 2, 3, 7, 1000])
def test_messages_are_taken_out_however_the_stream_is_cut(piece_bytes):
    stream = SUBSCRIBED + SHORT + PONG + RETAINED + LONG + PONG + SHORT
    pieces = [stream[start : start + piece_bytes] for start in range(0, len(stream), piece_bytes)]
    messages, rest, is_over = [], b"", False
    sieve = Sieve(lambda _: pieces.pop(0) if pieces else b"", lambda *each: messages.append(each), list)
    while not is_over:
        with suppress(BlockingIOError):
            byte = sieve.recv(1)
            rest, is_over = rest + byte, not byte
    assert messages == [("a", b"hi"), ("é", bytes(128)), ("a", b"hi")]
    assert rest == SUBSCRIBED + PONG + PONG


def test_it_says_when_a_second_packet_came_with_the_first():
    calls = []
    sieve = Sieve(lambda _: PONG + PONG, None, lambda: calls.append("more"))
    assert (sieve.recv(2), calls) == (PONG, ["more"])
