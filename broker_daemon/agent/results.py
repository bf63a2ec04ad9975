"""Answers to relayed calls, ready for the bus."""

import msgspec

from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.envelope import Problem


def call_result(token: str, answer: msgspec.Struct | BrokerError) -> bytes:
    """A `CallResult`."""
    if isinstance(answer, BrokerError):
        return msgspec.json.encode({"token": token, "error": Problem(answer.code, str(answer))})
    return msgspec.json.encode({"token": token, "result": answer})
