"""A client that publishes as fast as the test's own server takes it, which no MQTT library manages."""

import os
import socket
import time

from broker_daemon.bus.tls import tls_context
from broker_daemon.protocol.topics import from_topic

_CONNECT, _PUBLISH = 0x10, 0x30


def _text(text):
    return len(text.encode()).to_bytes(2) + text.encode()


def _packet(kind, body):
    header, length = [kind], len(body)
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + body


def flood(login, operation, payload, seconds, per_s=10**6, most=500_000):
    """Ends after so many seconds or messages. Returns how many it sent."""
    hello = _text("MQTT") + bytes([4, 0xC2, 0, 0]) + _text(os.urandom(8).hex())
    message = _packet(_PUBLISH, _text(from_topic(login.site, login.principal, operation)) + payload)
    at_once = max(2**14 // len(message), 1)
    with socket.create_connection((login.address, login.port)) as plain:
        link = tls_context(login).wrap_socket(plain, server_hostname=login.address) if login.tls else plain
        link.sendall(_packet(_CONNECT, hello + _text(login.principal) + _text(login.password)))
        assert link.recv(4)[-1] == 0
        sent, began = 0, time.monotonic()
        while sent < most and time.monotonic() < began + seconds:
            link.sendall(message * at_once)
            sent += at_once
            time.sleep(max(began + sent / per_s - time.monotonic(), 0))
        link.close()
    return sent
