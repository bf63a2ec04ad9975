"""Each job's TMPDIR.

Making and removing a folder costs a disk nearly as much as starting a process. So a folder that a
job left empty is given a new name, and is the next job's if that comes at once.
"""

import errno
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress

from broker_daemon.agent.shepherd.failure import LaunchError

SPARE_KEPT_S = 1.0
_PRIVATE = 0o700


class Scratch:
    def __init__(self, prefix: str, host: str) -> None:
        self.path: str | None = None
        self._prefix, self._host = prefix, host
        self._files: list[str] = []

    def provide(self, files: Mapping[str, bytes]) -> str:
        """A private folder with nothing in it but these files."""
        try:
            if self.path is None:
                os.mkdir(path := self._fresh_name(), _PRIVATE)
                self.path = path
                os.chmod(path, _PRIVATE)  # whatever the job's umask
            for name, content in files.items():
                with open(f"{self.path}/{name}", "xb") as file:
                    self._files.append(file.name)
                    os.fchmod(file.fileno(), _PRIVATE)
                    file.write(content)
        except OSError as error:
            message = f"{self._host} cannot write in {os.path.dirname(self._prefix)}: {error.strerror}"
            raise LaunchError(message, host_fault=error.errno != errno.EDQUOT) from None
        return self.path

    def take_back(self) -> None:
        """After this, nothing is left under the name that the job knew."""
        if self.path is None:
            return
        with suppress(OSError):
            while self._files:
                os.unlink(self._files.pop())
            if os.lstat(self.path).st_mode & ~stat.S_ISGID == stat.S_IFDIR | _PRIVATE and not os.listdir(
                self.path
            ):
                os.rename(self.path, renamed := self._fresh_name())
                self.path = renamed
                return
        self.remove()

    def remove(self) -> None:
        if self.path is None:
            return
        with suppress(RecursionError):
            shutil.rmtree(self.path, ignore_errors=True)
            if os.path.isdir(self.path) and not os.path.islink(self.path):
                _make_writable(self.path)
                shutil.rmtree(self.path, ignore_errors=True)
        self.path, self._files = None, []

    def _fresh_name(self) -> str:
        return self._prefix + os.urandom(4).hex()  # random, so that no other user can make it first


def _make_writable(folder: str) -> None:
    with suppress(OSError):
        os.chmod(folder, _PRIVATE)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                _make_writable(entry.path)
