"""Keeping the steps of a job off each other's cores and GPUs."""

import asyncio
import fcntl
import os
from collections.abc import Callable, Mapping

from broker_daemon.cli.slurm.placement import Share, StepRequest, Task

_POLL_S = 0.1


class StepLocks:
    """A file with a byte to lock for each of the job's cores and GPUs. A process's end frees them."""

    def __init__(self, folder: str, shares: Mapping[str, Share]) -> None:
        self._fd = os.open(os.path.join(folder, ".broker-steps"), os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._shares = shares
        units = [(host, kind, n) for host, share in shares.items() for kind in (0, 1) for n in share[kind]]
        self._bytes = {unit: position for position, unit in enumerate(units, 1)}

    def next_step_id(self) -> int:
        os.write(self._fd, b".")
        return os.lseek(self._fd, 0, os.SEEK_CUR) - 1

    async def take(self, request: StepRequest, on_wait: Callable[[], None]) -> list[Task]:
        tasks = self._try(request)
        if tasks is None:
            on_wait()
        while tasks is None:
            await asyncio.sleep(_POLL_S)
            tasks = self._try(request)
        return tasks

    def _try(self, request: StepRequest) -> list[Task] | None:
        fcntl.lockf(self._fd, fcntl.LOCK_EX, 1, 0)  # one step looks at a time
        held = {unit for unit, position in self._bytes.items() if self._lock(position)}
        free = {
            host: Share(*([n for n in share[kind] if (host, kind, n) in held] for kind in (0, 1)))
            for host, share in self._shares.items()
        }
        tasks, taken = request.place(free) or (None, {})
        for host, kind, n in held:
            if host not in taken or n not in taken[host][kind]:
                fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, self._bytes[host, kind, n])
        fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, 0)
        return tasks

    def _lock(self, position: int) -> bool:
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, position)
        except (BlockingIOError, PermissionError):
            return False
        return True
