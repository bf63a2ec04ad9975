"""Which hosts of a job the tasks of one `srun` go to."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from broker_daemon.formats.settings import whole_number
from broker_daemon.formats.slurm import values
from broker_daemon.formats.slurm.options import Options
from broker_daemon.model.errors import BrokerError


class Share(NamedTuple):
    """Of one host, by their numbers within the job."""

    cores: list[int]
    gpus: list[int]


class Task(NamedTuple):
    host: str
    node: int  # the host's number within the step
    local_rank: int
    gpus: list[int] | None  # none leaves it all of the job's


class StepRequest:
    """What a step asks for. Where its options are silent, the job's variables speak."""

    def __init__(self, options: Options, environment: Mapping[str, str], hosts: list[str]) -> None:
        self._hosts = _allowed_hosts(options, hosts)
        least = len(self._hosts) if options.text("nodelist") else 1
        least, most = options.parsed("nodes", values.node_range) or (least, len(self._hosts))
        most = min(most, len(self._hosts))
        self._per_node = options.number("ntasks-per-node")
        tasks = options.number("ntasks") or (0 if self._per_node else _inherited(environment, "SLURM_NTASKS"))
        self._tasks = tasks or most * (
            self._per_node or _inherited(environment, "SLURM_NTASKS_PER_NODE") or 1
        )
        self._least, self._most = min(least, self._tasks), min(most, self._tasks)
        self._cores = _cores_per_task(options, environment, self._tasks)
        self._gpus_per_host = _gpus_per_host(options, self._most)
        self._gpus_per_task = _gpus(options, "gpus-per-task") or (
            0 if self._gpus_per_host else _inherited(environment, "SLURM_GPUS_PER_TASK")
        )

    def place(self, free: Mapping[str, Share]) -> tuple[list[Task], dict[str, Share]] | None:
        """The tasks by rank, and what they take. They are shared evenly, and numbered host by host."""
        rooms = {host: room for host in self._hosts if (room := self._room(free[host]))}
        chosen = set(sorted(rooms, key=lambda host: -min(rooms[host], self._tasks))[: self._most])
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


def place_in_empty_job(request: StepRequest, shares: Mapping[str, Share]) -> list[Task]:
    """As if no other step ran."""
    placed = request.place(shares)
    if placed is None:
        raise BrokerError("Unable to create step: it asks for more hosts, cores or GPUs than the job has.")
    return placed[0]


def _allowed_hosts(options: Options, hosts: list[str]) -> list[str]:
    named = options.parsed("nodelist", values.host_names) or []
    if strangers := set(named).difference(hosts):
        raise BrokerError(f"{min(strangers)} is not one of this job's hosts.")
    excluded = set(options.parsed("exclude", values.host_names) or ())
    return [host for host in named or hosts[options.number("relative", 0) :] if host not in excluded]


def _cores_per_task(options: Options, environment: Mapping[str, str], tasks: int) -> int:
    cores = options.number("cpus-per-task") or _inherited(environment, "SRUN_CPUS_PER_TASK")
    if "overcommit" in options or environment.get("SLURM_OVERCOMMIT"):
        return 0
    if tasks == 1:  # or more steps would run side by side than the job has tasks, each with a task's threads
        cores = cores or _inherited(environment, "SLURM_CPUS_PER_TASK")
    return cores or 1


def _gpus_per_host(options: Options, hosts: int) -> int:
    generic = options.parsed("gres", values.counted_names) or ()
    return (
        _gpus(options, "gpus-per-node")
        or sum(count for name, _, count in generic if name == "gpu")
        or ceil(_gpus(options, "gpus") / max(hosts, 1))
    )


def _gpus(options: Options, name: str) -> int:
    return options[name].parsed(values.typed_count)[1] if name in options else 0


def _inherited(environment: Mapping[str, str], name: str) -> int:
    return whole_number(environment[name].rpartition(":")[2], 0) if environment.get(name) else 0
