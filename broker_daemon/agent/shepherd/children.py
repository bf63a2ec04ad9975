"""The shepherd's children: the commands that it started, and the orphans that they left."""

import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from broker_daemon.agent import processes
from broker_daemon.agent.channel import Poller

OnExit = Callable[[int], None]  # takes an exit code, or a signal's number negated


class Children:
    def __init__(self, poller: Poller, on_reaped: Callable[[resource.struct_rusage], None]) -> None:
        self.any_left = False
        self.cpu_s = 0.0
        self._poller, self._on_reaped = poller, on_reaped
        self._awaited: dict[int, tuple[int, OnExit]] = {}

    def await_exit(self, pid: int, on_exit: OnExit) -> None:
        self.any_left = True
        pidfd = processes.open_pidfd(pid)
        self._awaited[pid] = pidfd, on_exit
        self._poller.watch(pidfd, self.reap)

    def reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self.any_left = False
                return
            if not pid:
                return
            self.cpu_s += usage.ru_utime + usage.ru_stime
            self._on_reaped(usage)
            if pid in self._awaited:
                pidfd, on_exit = self._awaited.pop(pid)
                self._poller.unwatch(pidfd)
                os.close(pidfd)
                on_exit(os.waitstatus_to_exitcode(status))

    def signal_all(self, number: int) -> None:
        pids = processes.descendants(os.getpid())
        processes.signal_all(pids, number)
        if number == signal.SIGTERM:  # which a stopped process would not act on
            processes.signal_all(pids, signal.SIGCONT)


def kill_all_children() -> None:
    with suppress(ChildProcessError):
        while True:
            processes.signal_all(processes.descendants(os.getpid()))
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(0.001)
