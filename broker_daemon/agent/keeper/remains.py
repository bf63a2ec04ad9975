"""Ending what a dead keeper, or a dead shepherd, left behind."""

import fcntl
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from broker_daemon.agent import processes
from broker_daemon.agent.cgroups import Cgroups
from broker_daemon.agent.shepherd.account import NOBODY
from broker_daemon.agent.shepherd.scratch import remove_tree

_PATIENCE_S = 5


def wait_until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def try_lock(fd: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def outwait_shepherds(lock: int) -> None:
    """A dead keeper's shepherds end their jobs themselves, and hold its lock until they have."""
    wait_until(lambda: try_lock(lock))
    try_lock(lock, fcntl.LOCK_SH)


def end_remains(marks: Collection[bytes], cgroups: Cgroups | None) -> None:
    """For jobs whose shepherds died too: kill all in their cgroups, or with a mark in its environment."""
    groups = cgroups.groups() if cgroups else []

    def kill_some() -> bool:
        found = _marked(marks) if marks else []
        if cgroups:
            found += [pid for group in groups for pid in cgroups.members(group)]
        processes.signal_all(found)
        return not found

    wait_until(kill_some)  # one that outlasts this has KILL pending, and runs no more of its own code
    if cgroups:
        for group in groups:
            cgroups.remove(group)


def _marked(marks: Collection[bytes]) -> list[int]:
    wanted = set(marks)
    roots = [
        pid
        for pid in processes.all_pids()
        if pid != os.getpid() and not wanted.isdisjoint(processes.read_proc(f"{pid}/environ").split(b"\0"))
    ]
    return [*roots, *(pid for root in roots for pid in processes.descendants(root))]


def start_removing(scratch: str, prefix: str) -> int:
    """Remove the folders whose names start so, each as its owner, in a process that is free to hang."""
    if pid := os.fork():
        return pid
    try:
        processes.close_files_except()
        keeper_uid = os.geteuid()
        if keeper_uid == 0:  # or root's groups would reach where the owner cannot
            os.setgroups([])
            os.setegid(NOBODY)
        for entry in os.scandir(scratch):
            if entry.name.startswith(prefix):
                with suppress(OSError):
                    os.seteuid(entry.stat(follow_symlinks=False).st_uid)
                    remove_tree(entry.path)
                os.seteuid(keeper_uid)
    finally:
        os._exit(0)
