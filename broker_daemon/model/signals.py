"""Signals as people type them."""

from signal import Signals

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted


def parse_signal(signal: str | int) -> int:
    """From a number, or a name such as USR1 or sigterm."""
    text = str(signal).strip().upper()
    if text.isdecimal() and len(text) <= 2 and 1 <= int(text) <= 64:
        return int(text)
    try:
        return Signals["SIG" + text.removeprefix("SIG")].value
    except KeyError:
        raise BrokerError(f"{quoted(str(signal))} is not a signal. Write, for example, USR1 or 15.") from None
