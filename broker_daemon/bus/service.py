"""What the daemon and the agent share as services: a log, a stop signal, and word to systemd."""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import suppress

_SYSLOG_LEVELS = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


class _Formatter(logging.Formatter):
    """journald adds the time itself, and reads each line's level from a prefix."""

    def __init__(self, for_journal: bool) -> None:
        super().__init__()
        self._for_journal = for_journal

    def format(self, record: logging.LogRecord) -> str:
        lines = [record.getMessage()]
        if record.exc_info:
            lines += [f"  {line}" for line in self.formatException(record.exc_info).split("\n")]
        if self._for_journal:
            prefix = f"<{_SYSLOG_LEVELS.get(record.levelno, 2)}>"
        else:
            prefix = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower():7} "
        # Escaped, so that a user's text can neither forge a line nor steer a terminal.
        return "\n".join(prefix + line.translate(_ESCAPES) for line in lines)


def set_up_logging(level: int | str = logging.INFO) -> None:
    """Log to stderr: the broker at `level`, and libraries only when they warn."""
    stream = os.fstat(sys.stderr.fileno())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("broker_daemon").setLevel(level.upper() if isinstance(level, str) else level)


def stop_requested() -> asyncio.Event:
    """An event that SIGTERM and SIGINT set."""
    event = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    return event


def notify(*assignments: str) -> None:
    """Tell systemd, as in `notify("READY=1", "STATUS=...")`. Without systemd, do nothing."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    message = "\n".join(assignment.translate(_ESCAPES) for assignment in assignments)
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        sender.sendto(message.encode(errors="replace"), "\0" + address[1:] if address[0] == "@" else address)


async def feed_watchdog() -> None:
    """Run as a task until cancelled. If the loop gets stuck, systemd then restarts the service."""
    period_us = os.environ.get("WATCHDOG_USEC", "")
    if not period_us.isdecimal() or os.environ.get("WATCHDOG_PID") not in (None, str(os.getpid())):
        await asyncio.Event().wait()
    while True:
        notify("WATCHDOG=1")
        await asyncio.sleep(int(period_us) / 1e6 / 3)
