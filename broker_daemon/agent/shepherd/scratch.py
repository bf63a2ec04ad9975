"""Each job's TMPDIR.

Making and removing a folder costs a disk nearly as much as starting a process. So a folder that a
job left empty is given a new name, and is the next job's if that comes at once. One with
many files is renamed too, and removed as the shepherd leaves: the job's time limit must not run meanwhile.
"""

import errno
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate

from broker_daemon.agent.shepherd.failure import LaunchError

SPARE_KEPT_S = 1.0
_PRIVATE = 0o700
_MOST_REMOVED_AT_ONCE = 200  # files and folders


class Scratch:
    def __init__(self, prefix: str, host: str) -> None:
        self.path: str | None = None
        self.is_left_full = False  # too much to remove before the job's end is told, and not for the next job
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
            is_as_made = os.lstat(self.path).st_mode & ~stat.S_ISGID == stat.S_IFDIR | _PRIVATE
            is_spare = is_as_made and not os.listdir(self.path)
            self.is_left_full = not is_spare and _is_large(self.path)
            if is_spare or self.is_left_full:
                os.rename(self.path, renamed := self._fresh_name())
                self.path = renamed
                return
        self.remove()

    def remove(self) -> None:
        if self.path is None:
            return
        remove_tree(self.path)
        self.path, self._files = None, []

    def _fresh_name(self) -> str:
        return self._prefix + os.urandom(4).hex()  # random, so that no other user can make it first


def _is_large(top: str) -> bool:
    counts = accumulate(len(folders) + len(files) for _, folders, files in os.walk(top))
    return not os.path.islink(top) and any(count > _MOST_REMOVED_AT_ONCE for count in counts)


def remove_tree(top: str) -> None:
    """Remove a folder, however deep it is and whatever the modes in it. What cannot go is left."""
    with suppress(RecursionError):
        shutil.rmtree(top, ignore_errors=True)
    with suppress(OSError):
        if not stat.S_ISDIR(os.lstat(top).st_mode):
            os.unlink(top)
            return
        _flatten(top)
        shutil.rmtree(top, ignore_errors=True)


def _flatten(top: str) -> None:
    """Make every folder below `top` writable, and a child of `top`."""
    os.chmod(top, _PRIVATE)
    unvisited = [top]
    while unvisited:
        for entry in list(os.scandir(unvisited.pop())):
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, _PRIVATE)
                    os.rename(entry.path, moved := f"{top}/{os.urandom(8).hex()}")
                    unvisited.append(moved)
