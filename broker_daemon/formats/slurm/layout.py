"""From nodes, tasks, cores, GPUs and memory to a request, and the variables that describe it."""

from math import ceil
from typing import NamedTuple

from broker_daemon.formats.description import Fields, spread
from broker_daemon.formats.slurm import values
from broker_daemon.formats.slurm.options import MEMORY, Options
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.units import parse_size_mb

GEOMETRY = (
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "ntasks-per-gpu",
    "cpus-per-task",
    "cpus-per-gpu",
    "mincpus",
)
GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-task")
MPI_MAPPING = ("OMPI_MCA_rmaps_base_mapping_policy", "PRTE_MCA_rmaps_default_mapping_policy")
_MOST_HOSTS_TRIED = 10_000


class Shape(NamedTuple):
    """So many hosts, and what each of them gives."""

    hosts: int
    tasks: int
    cores: int
    gpus: int


class Layout:
    def __init__(self, options: Options, named_hosts: int) -> None:
        self._options = options
        self._tasks = options.number("ntasks")
        self._per_node = options.number("ntasks-per-node")
        self._per_task = options.number("cpus-per-task")
        self._per_gpu = options.number("cpus-per-gpu")
        self._tasks_per_gpu = options.number("ntasks-per-gpu")
        self._least_cores = options.number("mincpus") or 1
        self._nodes = options.parsed("nodes", values.node_range)
        if named_hosts:
            self._keep_within(named_hosts)
        self.gpu_type: str | None = None
        self._gpus = self._read_gpus()
        if self._per_task and self._per_gpu:
            raise options["cpus-per-gpu"].refusal("it cannot go with --cpus-per-task. Keep one")
        if self._tasks is None and "gpus" in self._gpus and self._gpus.get("gpus-per-task"):
            self._tasks = ceil(self._gpus["gpus"] / self._gpus["gpus-per-task"])
        self._shapes = [self._shape(hosts) for hosts in self._host_counts()]

    def _keep_within(self, named_hosts: int) -> None:
        least, most = self._nodes or (named_hosts, named_hosts)
        if least > named_hosts:
            raise self._options["nodes"].refusal("the list of nodes must name all of the job's hosts")
        self._nodes = least, min(most, named_hosts)

    def _read_gpus(self) -> dict[str, int]:
        options = self._options
        asked = {name: options[name].parsed(values.typed_count) for name in GPU_OPTIONS if name in options}
        generic = [entry for entry in options.parsed("gres", values.counted_names) or () if entry[0] == "gpu"]
        if len(generic) > 1:
            raise options["gres"].refusal("a job can ask for one type of GPU")
        if generic:
            asked.setdefault("gpus-per-node", generic[0][1:])
        self.gpu_type = next((kind for kind, count in asked.values() if kind and count), None)
        return {name: count for name, (_, count) in asked.items()}

    def _host_counts(self) -> list[int]:
        """Best first: of a range of nodes the most, and for tasks alone the fewest."""
        tasks, per_node = self._tasks, self._per_node
        fewest = ceil(tasks / per_node) if tasks and per_node else 1
        if self._nodes:
            least, most = (min(count, tasks or count) for count in self._nodes)
            if most < fewest:
                raise self._options["ntasks"].refusal("so many do not fit --nodes and --ntasks-per-node")
            counts = spread(range(max(least, fewest), most + 1))
            return counts if "use-min-nodes" in self._options else counts[::-1]
        if per_node or not tasks or "overcommit" in self._options:
            return [fewest]
        candidates = range(1, min(tasks, self._gpus.get("gpus") or tasks, _MOST_HOSTS_TRIED) + 1)
        # Uneven shares waste a few cores, so they are offered only where even ones are scarce.
        even = [hosts for hosts in candidates if tasks % hosts == 0]
        tight = [hosts for hosts in candidates if ceil(tasks / ceil(tasks / hosts)) == hosts]
        return spread(even if len(even) > 4 else tight)

    def _shape(self, hosts: int) -> Shape:
        tasks = ceil(self._tasks / hosts) if self._tasks else self._per_node or 1
        gpus = max(
            self._gpus.get("gpus-per-node", 0),
            ceil(self._gpus.get("gpus", 0) / hosts),
            self._gpus.get("gpus-per-task", 0) * tasks,
        )
        if self._tasks_per_gpu and self._tasks:
            gpus = max(gpus, ceil(tasks / self._tasks_per_gpu))
        elif self._tasks_per_gpu:
            tasks = max(gpus, 1) * self._tasks_per_gpu
        for name in ("cpus-per-gpu", "mem-per-gpu"):
            if name in self._options and not gpus:
                raise BrokerError(f"{self._options[name]} needs GPUs. Add --gpus or --gres=gpu:N.")
        cores = (1 if "overcommit" in self._options else tasks) * (self._per_task or 1)
        return Shape(hosts, tasks, max(cores, gpus * (self._per_gpu or 0), self._least_cores), gpus)

    @property
    def _lies_anywhere(self) -> bool:
        """Tasks of one core each, which need not be shared evenly among hosts."""
        first = self._shapes[0]
        is_plain = first.cores == first.tasks and not first.gpus and self._least_cores == 1
        return len(self._shapes) > 1 and not self._nodes and is_plain

    def fields(self) -> Fields:
        shapes = self._shapes
        smallest = min(shapes, key=lambda shape: shape.hosts * shape.cores)
        fields: Fields = {"cpus": smallest.hosts * smallest.cores, **self._memory()}
        if len({shape.gpus for shape in shapes}) > 1:
            requests = [f"/host={s.hosts}/gpu={s.gpus}/core={ceil(s.cores / s.gpus)}" for s in shapes]
            return fields | {"resources": tuple(requests)}
        if self._lies_anywhere:
            fields["resources"] = (f"/core={self._tasks}",)
        elif len(shapes) > 1 or smallest.hosts > 1:
            fields["resources"] = tuple(f"/host={shape.hosts}/core={shape.cores}" for shape in shapes)
        return fields | {"gpus": smallest.gpus or None}

    def _memory(self) -> Fields:
        options, first = self._options, self._shapes[0]
        sizes = {name: options.parsed(name, parse_size_mb) for name in MEMORY}
        if 0 in sizes.values():  # all that the host has
            return {"exclusive": True}
        if (per_gpu := sizes["mem-per-gpu"]) is None:
            return {"memory": sizes["mem"], "memory_per_cpu": sizes["mem-per-cpu"]}
        if all(shape.gpus == first.gpus for shape in self._shapes):
            return {"memory": per_gpu * first.gpus}
        return {"memory_per_cpu": ceil(per_gpu * first.gpus / first.cores)}

    def variables(self) -> dict[str, str]:
        """Like Slurm, it leaves unset those that stand for options that were not given."""
        only = self._shapes[0] if len(self._shapes) == 1 else None
        tasks = self._tasks
        if only and not tasks and (self._per_node or self._tasks_per_gpu):
            tasks = only.hosts * only.tasks
        has_threads = any(shape.cores > shape.tasks for shape in self._shapes)
        tasks_by_host = None if has_threads else "%{cpus_by_host}"
        if only and (tasks or self._per_task):
            tasks_by_host = _shares(tasks or only.hosts, only.hosts)
        known = {
            "SLURM_NTASKS": tasks,
            "SLURM_NPROCS": tasks,
            "SLURM_NTASKS_PER_NODE": self._per_node,
            "SLURM_TASKS_PER_NODE": tasks_by_host,
            "SLURM_CPUS_PER_TASK": self._per_task,
            "SLURM_CPUS_PER_GPU": self._per_gpu,
            "SLURM_OVERCOMMIT": int("overcommit" in self._options),
            "SLURM_MEM_PER_GPU": self._options.parsed("mem-per-gpu", parse_size_mb),
        }
        if has_threads and (tasks or self._per_task):
            # Open MPI takes each core for a task's place, and would crowd all the ranks onto one host.
            is_even = only and (tasks or only.hosts) == only.hosts * only.tasks
            known |= dict.fromkeys(MPI_MAPPING, f"ppr:{only.tasks}:node" if only and is_even else "node")
        return {name: str(value) for name, value in known.items() if value}


def _shares(tasks: int, hosts: int) -> str:
    """Such as `3,2(x4)`."""
    each, with_more = divmod(tasks, hosts)
    runs = ((each + 1, with_more), (each, hosts - with_more))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs if times)
