"""HTCondor's file transfer on a shared file system: copies into a job's scratch folder, and back out.

The job's host runs this, as the job's user.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Self

import msgspec

TRANSFER_VARIABLE = "BROKER_TRANSFER"  # holds a `Transfer` as JSON. The job itself does not see it.

Stamps = dict[str, tuple[int, int, int]]  # inode, size and time of change, by path


class Transfer(msgspec.Struct, frozen=True, omit_defaults=True):
    """Waiting jobs are stored with it, so fields can only be added. Its paths are templates."""

    directory: str  # where inputs come from and outputs go
    executable: str | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] | None = None  # none is each file that the job made or changed
    remaps: dict[str, str] = {}
    keeps_paths: bool = False
    needs_success: bool = False
    is_optional: bool = False  # IF_NEEDED: its author may never have seen it run anywhere but in place

    def with_paths(self, convert: Callable[[str], str]) -> Self:
        return msgspec.structs.replace(
            self,
            directory=convert(self.directory),
            executable=self.executable and convert(self.executable),
            inputs=tuple(map(convert, self.inputs)),
            outputs=self.outputs and tuple(map(convert, self.outputs)),
            remaps={convert(name): convert(path) for name, path in self.remaps.items()},
        )


def copy_in(transfer: Transfer, sandbox: str) -> str | None:
    """Returns what went wrong."""
    copier = _Copier(transfer.directory, sandbox, {}, keeps_paths=transfer.keeps_paths)
    problem = copier.copy_all("input", [*transfer.inputs, *filter(None, [transfer.executable])])
    if transfer.executable and not problem:
        _make_executable(os.path.join(sandbox, os.path.basename(transfer.executable)), transfer.executable)
    return problem


def stamps_of(transfer: Transfer, sandbox: str) -> Stamps:
    """Of the files that come back if they change."""
    stamps = {}
    for folder, inner_folders, names in os.walk(sandbox):
        for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
            status = os.stat(path)
            stamps[os.path.relpath(path, sandbox)] = status.st_ino, status.st_size, status.st_mtime_ns
        if not transfer.is_optional or transfer.outputs is not None:
            inner_folders.clear()
    return stamps


def copy_out(transfer: Transfer, sandbox: str, at_start: Stamps) -> str | None:
    """Returns what went wrong."""
    keeps_paths = transfer.keeps_paths or transfer.outputs is None
    copier = _Copier(sandbox, transfer.directory, transfer.remaps, keeps_paths=keeps_paths)
    if transfer.outputs is not None:
        return copier.copy_all("output", transfer.outputs)
    changed = {name for name, stamp in stamps_of(transfer, sandbox).items() if at_start.get(name) != stamp}
    return copier.copy_all("output", sorted(changed - {os.path.basename(transfer.executable or "")}))


class _Copier:
    def __init__(self, origin: str, destination: str, remaps: Mapping[str, str], keeps_paths: bool) -> None:
        self._origin, self._destination = origin, destination
        self._remaps, self._keeps_paths = remaps, keeps_paths
        self._problems: list[str] = []

    def copy_all(self, kind: str, paths: Iterable[str]) -> str | None:
        """One file that cannot be copied does not hold back the others."""
        for path in paths:
            name = self._name_on_arrival(path)
            self._copy(path, name, name, is_listed=True)
        more = f" (and {len(self._problems) - 1} more)" if len(self._problems) > 1 else ""
        return f"cannot transfer the {kind} {self._problems[0]}{more}" if self._problems else None

    def _name_on_arrival(self, path: str) -> str:
        """Empty where a folder's contents arrive without it."""
        name = os.path.normpath(path)
        if not self._keeps_paths or name.split("/")[0] in ("", ".."):
            name = os.path.basename(path)
        return "" if name in (".", "..") else name

    def _copy(self, path: str, name: str, arrival: str, *, is_listed: bool = False) -> None:
        """`arrival` differs from `name` inside a folder that is remapped."""
        arrival = self._remaps.get(name, arrival)
        source, target = os.path.join(self._origin, path), os.path.join(self._destination, arrival)
        try:
            if not is_listed and os.path.islink(source) and not os.path.isfile(source):
                _copy_link(source, target)  # following it could go in circles
            elif os.path.isdir(source):
                os.makedirs(target, os.stat(source).st_mode & 0o777 | 0o700, exist_ok=True)
                for inner in sorted(os.listdir(source)):
                    self._copy(*(os.path.join(each, inner) for each in (path, name, arrival)))
            else:
                _copy_file(source, target + os.path.basename(name) if target.endswith("/") else target)
        except OSError as error:
            where = f" to {target!r}" if os.access(source, os.R_OK) else ""
            self._problems.append(f"{path!r}{where}: {error.strerror or 'it is not a regular file'}")


def _copy_file(source: str, target: str) -> None:
    """The target changes at one stroke: other tasks may be reading it, or writing it too."""
    status, target = os.stat(source), os.path.realpath(target)
    if target == os.devnull:
        return
    if os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target)):
        raise shutil.SpecialFileError
    os.makedirs(os.path.dirname(target), exist_ok=True)
    partial = os.path.join(os.path.dirname(target), f".broker-{os.urandom(8).hex()}")
    try:
        shutil.copy(source, partial)
        # With an input's old time, even a change within the same tick of the clock will show.
        os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.replace(partial, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _copy_link(source: str, target: str) -> None:
    if os.path.islink(target):
        os.unlink(target)
    os.symlink(os.readlink(source), target)


def _make_executable(copy: str, original: str) -> None:
    os.chmod(copy, 0o755)
    if not os.access(copy, os.X_OK):  # the scratch folder is mounted noexec
        os.unlink(copy)
        os.symlink(original, copy)
