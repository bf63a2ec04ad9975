"""The journal on disk: a line that names it, then a line for each entry.

A write outlasts the keeper without fsync, and only a reboot can lose one. A reboot renames the journal.
"""

import logging
import os
import threading
from collections.abc import Callable

import msgspec

from broker_daemon.core.host.journal import Entry, after_reboot, fold

EXIT_RESERVE_BYTES = 2**19  # allocated before anything starts, so that exits still fit on a full disk
COMPACT_AFTER_BYTES = 2**21

log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Entry).decode


class JournalFile:
    def __init__(self, path: str, boot_id: str) -> None:
        self._path = path
        self._syncing: threading.Thread | None = None
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        with open(path, "rb") as file:
            content = file.read()
        self._allocated = len(content)
        self._end = content.rfind(b"\n") + 1
        header, *lines = content[: self._end].splitlines() or [b""]
        entries = [entry for line in lines if (entry := _parse(line))]
        self.name = header.decode(errors="replace")
        self.past = fold(entries)
        self._compact_at = COMPACT_AFTER_BYTES
        same_boot = self.name.endswith(f"-{boot_id}")
        if not same_boot:
            self.past = after_reboot(self.past)
        self.earlier_name = self.name
        if not same_boot or len(entries) < len(lines):
            self.name = f"{os.urandom(6).hex()}-{boot_id}"
            self._replace(self.past)

    def append(self, entry: Entry) -> None:
        """Raises OSError unless the whole entry is written."""
        line = _encode(entry) + b"\n"
        if entry.started and self._end + len(line) + EXIT_RESERVE_BYTES > self._allocated:
            wanted = self._end + len(line) + 2 * EXIT_RESERVE_BYTES
            os.posix_fallocate(self._fd, 0, wanted)
            self._allocated = wanted
        _write_at(self._fd, line, self._end)
        self._end += len(line)

    def sync(self) -> None:
        """In the background, since a busy disk must not hold up leases."""
        self._syncing = threading.Thread(target=_sync, args=(self._path,), daemon=True)
        self._syncing.start()

    def compact_if_due(self, snapshot: Callable[[], Entry]) -> None:
        if self._end < self._compact_at:
            return
        try:
            self._replace(snapshot())
        except OSError as error:
            log.warning("Cannot compact the journal: %s", error)
        self._compact_at = 2 * self._end + COMPACT_AFTER_BYTES

    def close(self) -> None:
        if self._syncing:
            self._syncing.join()
        os.close(self._fd)

    def _replace(self, entry: Entry) -> None:
        content = self.name.encode() + b"\n" + _encode(entry) + b"\n"
        draft = f"{self._path}.new"
        fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            os.posix_fallocate(fd, 0, len(content) + EXIT_RESERVE_BYTES)
            _write_at(fd, content, 0)
            os.fdatasync(fd)
            os.replace(draft, self._path)
        except OSError:
            os.close(fd)
            os.unlink(draft)
            raise
        os.close(self._fd)
        self._fd, self._end, self._allocated = fd, len(content), len(content) + EXIT_RESERVE_BYTES


def _parse(line: bytes) -> Entry | None:
    try:
        return _decode(line)
    except ValueError:
        return None


def _write_at(fd: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written


def _sync(path: str) -> None:
    try:
        for target in (path, os.path.dirname(path)):
            fd = os.open(target, os.O_RDONLY)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)
    except OSError as error:
        log.warning("Cannot sync the journal: %s", error)
