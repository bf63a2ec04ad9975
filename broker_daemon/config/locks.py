"""The lock that keeps two processes off one state folder. The kernel frees it however its holder dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from broker_daemon.model.errors import BrokerError, Code

LOCK_NAME = "lock"
_TRIES = 10


@contextmanager
def locked_folder(folder: Path, holder: str = "broker") -> Iterator[None]:
    """Make the folder (0700) if need be, and hold its lock. `holder` names a rival in the error."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / LOCK_NAME, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise BrokerError(f"Cannot use the folder {folder}: {error.strerror}.", Code.FAILED) from None
    try:
        if not _take(descriptor):
            process = os.pread(descriptor, 20, 0).decode(errors="replace").strip()
            raise BrokerError(
                f"Another {holder} (process {process or 'unknown'}) is using {folder}. "
                "Stop it, or choose another folder.",
                Code.CONFLICT,
            )
        _sign(descriptor)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    for _ in range(_TRIES):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.02)  # it may be someone who only looks, or a holder that was just killed
        else:
            return True
    return False


def _sign(descriptor: int) -> None:
    try:
        os.pwrite(descriptor, b"%-19d\n" % os.getpid(), 0)
    except OSError:
        return  # the number only improves an error message, and a full disk must not stop a start


def is_held(descriptor: int) -> bool:
    """Whether the open file is locked through another descriptor."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def folder_is_locked(folder: Path) -> bool:
    try:
        with open(folder / LOCK_NAME, "rb") as file:
            return is_held(file.fileno())
    except FileNotFoundError:
        return False
