"""Process trees, read only from those files of /proc that a hung process cannot block."""

import ctypes
import os
import signal
from collections.abc import Iterable
from contextlib import suppress

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 4, 15, 36
_SYS_PIDFD_OPEN = 434  # on every architecture but Alpha and MIPS
_libc = ctypes.CDLL(None, use_errno=True)
_prctl = _libc.prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def become_subreaper() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def take_name(name: bytes) -> None:
    """So that `top` tells what this is, and a user's `pkill python` spares it."""
    buffer = ctypes.create_string_buffer(name)
    _prctl(_PR_SET_NAME, ctypes.addressof(buffer), 0, 0, 0)


def signal_at_parents_death(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)


def forbid_inspection() -> None:
    _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def system_call(number: int, *arguments: int | bytes) -> int:
    """For the calls that Python has no function for."""
    result: int = _libc.syscall(number, *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def open_pidfd(pid: int) -> int:
    """A file that is readable once the process has ended. Conda's Pythons have no `os.pidfd_open`."""
    return system_call(_SYS_PIDFD_OPEN, pid, 0)


def read_proc(path: str) -> bytes:
    """Nothing if the process has gone, or is not ours to see."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def field_of(table: bytes, name: bytes) -> int:
    """The number on the line of a file such as `status` that starts with this name, or 0."""
    _, found, rest = table.partition(b"\n" + name)
    return int(rest.split(None, 1)[0]) if found else 0


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def children(pid: int) -> list[int]:
    if not _KERNEL_LISTS_CHILDREN:
        return _children_of_all().get(pid, [])
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for thread in threads for child in read_proc(f"{pid}/task/{thread}/children").split()]


def descendants(pid: int) -> list[int]:
    """Parents come before their children."""
    table = None if _KERNEL_LISTS_CHILDREN else _children_of_all()
    found = [pid]
    for parent in found:
        found += children(parent) if table is None else table.pop(parent, [])
    return found[1:]


def _children_of_all() -> dict[int, list[int]]:
    table: dict[int, list[int]] = {}
    for pid in all_pids():
        table.setdefault(field_of(read_proc(f"{pid}/status"), b"PPid:"), []).append(pid)
    return table


def signal_all(pids: Iterable[int], number: int = signal.SIGKILL) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def close_files_except(*kept: int) -> None:
    """Not by `os.closerange`: in a Python or kernel without close_range, that tries every number."""
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
        with suppress(OSError):  # one was the listing's own
            os.close(fd)
