"""Starting the tasks of one `srun`, each with its variables and files."""

import asyncio
import getpass
import math
import os
import signal
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

from broker_daemon.cli.slurm import common
from broker_daemon.cli.slurm.placement import Task
from broker_daemon.cli.slurm.step_group import Outlet, StepGroup
from broker_daemon.client.host_calls import JobHost
from broker_daemon.client.steps import Step, running_step
from broker_daemon.client.streams import attach, exit_code_of_step, terminal_size
from broker_daemon.formats.settings import whole_number
from broker_daemon.formats.slurm import values
from broker_daemon.formats.slurm.options import Options
from broker_daemon.model.ids import Selector, task_number
from broker_daemon.model.indices import format_indices, from_sorted
from broker_daemon.model.templates import output_path
from broker_daemon.protocol.calls import StepEnd

# These differ from host to host, so each task gets its own host's.
_OF_THE_HOST = ("BROKER_HOST", "BROKER_AGENT", "BROKER_CPUS", "BROKER_ATTEMPT", "SLURM_CPUS_ON_NODE")
_OF_ANOTHER_HOST = ("CUDA_VISIBLE_DEVICES", "TMPDIR", "HOSTNAME", "OMPI_MCA_orte_def", "PRTE_MCA_prte_def")
_CHOOSE_GPUS = 'CUDA_VISIBLE_DEVICES=$(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f"$0") exec "$@"'


class Launch(NamedTuple):
    options: Options
    command: list[str]
    environment: Mapping[str, str]  # on top of the job's
    job_id: str
    job_name: str
    step_id: int
    reach: Callable[[str], JobHost]
    is_inside: bool  # then the step lives through an outage of any length, as its job does


async def run_tasks(launch: Launch, tasks: list[Task]) -> int:
    """Gives the highest exit code."""
    options, has_terminal = launch.options, "pty" in launch.options
    source = options.text("input") or ("0" if has_terminal else "all")  # all, none, a rank or a file
    stops_on_failure = options.parsed("kill-on-bad-exit", lambda text: whole_number(text or "1", 0))
    async with AsyncExitStack() as exits:
        files = _Files(launch, exits)
        outlets = [files.outlets(rank, task, len(tasks)) for rank, task in enumerate(tasks)]
        file = None if source in ("all", "none") or source.isdecimal() else files.to_read(source)
        steps = await _start_all(launch, tasks, exits)
        readers = [step for rank, step in enumerate(steps) if not source.isdecimal() or rank == int(source)]
        group = StepGroup(steps, readers, outlets, file, stops_on_failure=bool(stops_on_failure))
        exits.callback(group.close)
        code = await attach(group, terminal=has_terminal, stdin=file is None and source != "none")
    if "quiet" not in options:
        common.tell("srun: error", _failures(tasks, group.ends))
    return code


async def _start_all(launch: Launch, tasks: list[Task], exits: AsyncExitStack) -> list[Step]:
    """Every start is seen through, so that `exits` can end those that worked if another did not."""
    shared = _step_variables(launch, tasks)
    starts = [
        exits.enter_async_context(_start(launch, shared, rank, task)) for rank, task in enumerate(tasks)
    ]
    steps = []
    for outcome in await asyncio.gather(*starts, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        steps.append(outcome)
    return steps


def _step_variables(launch: Launch, tasks: list[Task]) -> dict[str, str]:
    hosts = Counter(each.host for each in tasks)
    variables = {
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), len(tasks)),
        **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), len(hosts)),
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), launch.step_id),
        "SLURM_STEP_NODELIST": ",".join(hosts),
        "SLURM_STEP_TASKS_PER_NODE": ",".join(map(str, hosts.values())),
        "SLURM_CPUS_PER_TASK": launch.options.text("cpus-per-task"),
    }
    return {name: str(value) for name, value in variables.items() if value is not None}


def _start(
    launch: Launch, shared: dict[str, str], rank: int, task: Task
) -> AbstractAsyncContextManager[Step]:
    is_like_here = task.host == os.environ.get("BROKER_HOST") and not task.gpus
    left_out = _OF_THE_HOST if is_like_here else _OF_THE_HOST + _OF_ANOTHER_HOST
    inherited = {name: value for name, value in launch.environment.items() if not name.startswith(left_out)}
    own = {
        "SLURM_PROCID": str(rank),
        "SLURM_LOCALID": str(task.local_rank),
        "SLURM_NODEID": str(task.node),
        "SLURMD_NODENAME": task.host,
    }
    command = launch.command
    if task.gpus:
        command = ["/bin/sh", "-c", _CHOOSE_GPUS, ",".join(str(number + 1) for number in task.gpus), *command]
    return running_step(
        launch.reach(task.host),
        command,
        variables=inherited | shared | own,
        directory=os.path.abspath(launch.options.text("chdir") or "."),
        terminal=terminal_size() if "pty" in launch.options and rank == 0 else None,
        ends_with_client=not launch.is_inside,
        start_s=math.inf,
    )


class _Files:
    """The files that --output and --error name. Tasks whose names come to the same share one."""

    def __init__(self, launch: Launch, exits: AsyncExitStack) -> None:
        self._launch, self._exits = launch, exits
        self._open: dict[str, BinaryIO] = {}
        mode = launch.options.parsed("open-mode", values.appends)
        # A job that runs again keeps its output.
        self._keeps = {"SLURM_OPEN_MODE", "SLURM_RESTART_COUNT"} & os.environ.keys() if mode is None else mode

    def to_read(self, path: str) -> BinaryIO:
        return self._exits.enter_context(Path(path).open("rb"))

    def outlets(self, rank: int, task: Task, task_count: int) -> tuple[Outlet, Outlet]:
        has_labels = "label" in self._launch.options
        label = f"{rank:{len(str(task_count - 1))}}: ".encode() if has_labels else b""
        by_line = (has_labels or task_count > 1) and "pty" not in self._launch.options
        stdout, stderr = (
            Outlet(self._file(name, rank, task), label, by_line) for name in ("output", "error")
        )
        return stdout, stderr

    def _file(self, name: str, rank: int, task: Task) -> BinaryIO | None:
        """None for the stream of `srun` itself."""
        launch = self._launch
        pattern = launch.options.text(name) or launch.options.text("output") or "all"
        if pattern in ("all", str(rank)):
            return None
        job, step = Selector.parse(launch.job_id), launch.step_id
        number = task_number(job.job_id, job.only_index)
        known: dict[str, str | int] = {
            "t": rank,
            "n": task.node,
            "s": step,
            "j": number,
            "J": f"{number}.{step}",
        }
        if job.only_index is None:
            known["a"] = values.NO_TASK
        template = (
            os.devnull if pattern == "none" or pattern.isdecimal() else values.path_template(pattern, known)
        )
        user = os.environ.get("SLURM_JOB_USER") or getpass.getuser()
        path = output_path(
            template, job_id=job.job_id, index=job.only_index, name=launch.job_name, user=user, host=task.host
        )
        path = os.path.join(launch.options.text("chdir") or "", path)
        if path not in self._open:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if self._keeps else os.O_TRUNC)
            self._open[path] = self._exits.enter_context(os.fdopen(os.open(path, flags, 0o666), "ab"))
        return self._open[path]


def _failures(tasks: list[Task], ends: dict[int, StepEnd]) -> list[str]:
    def fate(rank: int) -> tuple[str, str | None]:
        end = ends[rank]
        how = signal.strsignal(end.signal) if end.signal else f"Exited with exit code {end.exit_code}"
        return tasks[rank].host, how

    messages = []
    for (host, how), alike in groupby(
        sorted(rank for rank, end in ends.items() if exit_code_of_step(end)), fate
    ):
        ranks = list(alike)
        messages.append(f"{host}: task{'s' * (len(ranks) > 1)} {format_indices(from_sorted(ranks))}: {how}")
    return messages
