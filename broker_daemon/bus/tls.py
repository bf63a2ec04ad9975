"""The client's side of TLS."""

import socket
import ssl
from contextlib import suppress

from broker_daemon.config.login import Login
from broker_daemon.model.errors import BrokerError


def tls_context(login: Login) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cadata=login.ca)
    except (ssl.SSLError, TypeError, ValueError):
        raise BrokerError(
            f"The key 'ca' in {login.file or 'the login'} does not hold a PEM certificate. "
            "Ask your admin for a new credential file."
        ) from None


class Handshake:
    """paho shakes hands in a thread, which would hold up an exit for as long as a server is mute."""

    def __init__(self, login: Login, timeout_s: float) -> None:
        self.context = tls_context(login)
        self._under_way: socket.socket | None = None
        self._is_broken_off = False
        handshake = self

        class Socket(ssl.SSLSocket):
            def do_handshake(self, block: bool = False) -> None:
                handshake._under_way = self
                try:
                    if handshake._is_broken_off:
                        raise ConnectionAbortedError
                    self.settimeout(timeout_s)
                    super().do_handshake(block)
                finally:
                    handshake._under_way = None

        self.context.sslsocket_class = Socket

    def break_off(self) -> None:
        self._is_broken_off = True
        if under_way := self._under_way:
            with suppress(OSError):
                socket.socket.shutdown(under_way, socket.SHUT_RDWR)  # TLS's own is not safe from this thread
