"""Which hosts of a job the tasks of one `srun` go to, and keeping steps off each other's cores and GPUs."""

import asyncio
import fcntl
import os
from collections.abc import Callable, Mapping
from math import ceil
from typing import NamedTuple

from broker_daemon.formats.description import whole_number
from broker_daemon.formats.slurm import values
from broker_daemon.formats.slurm.options import Options
from broker_daemon.model.errors import BrokerError

_POLL_S = 0.1


class Share(NamedTuple):
    """Of one host, by their numbers within the job."""

    cores: list[int]
    gpus: list[int]


class Task(NamedTuple):
    host: str
    node: int  # the host's number within the step
    local_rank: int
    gpus: list[int] | None  # none leaves it all of the job's


class Wish:
    """What a step asks for. Where its options are silent, the job's variables speak."""

    def __init__(self, options: Options, environment: Mapping[str, str], hosts: list[str]) -> None:
        def inherited(name: str) -> int | None:
            return whole_number(environment[name].rpartition(":")[2], 0) if environment.get(name) else None

        def gpus(name: str) -> int:
            return options[name].parsed(values.typed_count)[1] if name in options else 0

        named = options.parsed("nodelist", values.host_names) or []
        if strangers := [host for host in named if host not in hosts]:
            raise BrokerError(f"{strangers[0]} is not one of this job's hosts.")
        excluded = options.parsed("exclude", values.host_names) or []
        first = options.parsed("relative", lambda text: whole_number(text, 0)) or 0
        self._hosts = [host for host in named or hosts[first:] if host not in excluded]
        nodes = options.parsed("nodes", values.node_range)
        least, most = nodes or (len(named) or 1, len(self._hosts))
        most = min(most, len(self._hosts))
        self._per_node = options.parsed("ntasks-per-node", whole_number)
        tasks = options.parsed("ntasks", whole_number) or (
            None if self._per_node else inherited("SLURM_NTASKS")
        )
        self._tasks = tasks or most * (self._per_node or inherited("SLURM_NTASKS_PER_NODE") or 1)
        self._least, self._most = min(least, self._tasks), min(most, self._tasks)
        self._cores = options.parsed("cpus-per-task", whole_number) or inherited("SRUN_CPUS_PER_TASK") or 1
        # Else more steps would run side by side than the job has tasks, each with a task's threads.
        if self._tasks == 1 and "cpus-per-task" not in options and not inherited("SRUN_CPUS_PER_TASK"):
            self._cores = inherited("SLURM_CPUS_PER_TASK") or 1
        if "overcommit" in options or environment.get("SLURM_OVERCOMMIT"):
            self._cores = 0
        generic = [
            count for name, _, count in options.parsed("gres", values.counted_names) or () if name == "gpu"
        ]
        self._gpus_per_host = gpus("gpus-per-node") or sum(generic) or ceil(gpus("gpus") / max(self._most, 1))
        self._gpus_per_task = gpus("gpus-per-task") or (
            0 if self._gpus_per_host else inherited("SLURM_GPUS_PER_TASK") or 0
        )

    def place(self, free: Mapping[str, Share]) -> tuple[list[Task], dict[str, Share]] | None:
        """The tasks by rank, and what they take. They are shared evenly, and numbered host by host."""
        rooms = {host: room for host in self._hosts if (room := self._room(free[host]))}
        chosen = sorted(rooms, key=lambda host: -min(rooms[host], self._tasks))[: self._most]
        if len(chosen) < max(self._least, 1) or sum(rooms[host] for host in chosen) < self._tasks:
            return None
        counts = {host: 0 for host in rooms if host in chosen}
        left = self._tasks
        while left:
            for host in [host for host in counts if counts[host] < rooms[host]][:left]:
                counts[host] += 1
                left -= 1
        tasks, taken, each = [], {}, self._gpus_per_task
        for node, (host, count) in enumerate(counts.items()):
            gpus = free[host].gpus[: max(each * count, self._gpus_per_host)]
            taken[host] = Share(free[host].cores[: count * self._cores], gpus)
            for rank in range(count):
                tasks.append(Task(host, node, rank, gpus[rank * each : (rank + 1) * each] or gpus or None))
        return tasks, taken

    def _room(self, free: Share) -> int:
        if len(free.gpus) < self._gpus_per_host:
            return 0
        by_cores = len(free.cores) // self._cores if self._cores else self._tasks
        by_gpus = len(free.gpus) // self._gpus_per_task if self._gpus_per_task else self._tasks
        return min(by_cores, by_gpus, self._per_node or self._tasks)


def place_anyhow(wish: Wish, shares: Mapping[str, Share]) -> list[Task]:
    placed = wish.place(shares)
    if placed is None:
        raise BrokerError("Unable to create step: it asks for more hosts, cores or GPUs than the job has.")
    return placed[0]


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

    async def take(self, wish: Wish, on_wait: Callable[[], None]) -> list[Task]:
        tasks = self._try(wish)
        if tasks is None:
            on_wait()
        while tasks is None:
            await asyncio.sleep(_POLL_S)
            tasks = self._try(wish)
        return tasks

    def _try(self, wish: Wish) -> list[Task] | None:
        fcntl.lockf(self._fd, fcntl.LOCK_EX, 1, 0)  # one step looks at a time
        held = {unit for unit, position in self._bytes.items() if self._lock(position)}
        free = {
            host: Share(*([n for n in share[kind] if (host, kind, n) in held] for kind in (0, 1)))
            for host, share in self._shares.items()
        }
        tasks, taken = wish.place(free) or (None, {})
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
