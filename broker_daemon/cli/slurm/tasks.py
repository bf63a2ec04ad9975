"""Running the tasks of one `srun`, and passing on their input, output and signals."""

import asyncio
import getpass
import math
import os
import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from itertools import groupby
from typing import BinaryIO, NamedTuple

from broker_daemon.cli.slurm import common
from broker_daemon.cli.slurm.placement import Task
from broker_daemon.client.host_calls import JobHost
from broker_daemon.client.steps import Step, running_step
from broker_daemon.client.streams import attach, terminal_size
from broker_daemon.formats.description import whole_number
from broker_daemon.formats.slurm import values
from broker_daemon.formats.slurm.job import appends
from broker_daemon.formats.slurm.options import Options
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ids import Selector
from broker_daemon.model.indices import format_indices, from_sorted
from broker_daemon.model.templates import output_path
from broker_daemon.protocol.calls import MAX_PIECE_BYTES, StepEnd, StepOutput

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
    async with AsyncExitStack() as exits:
        files = _Files(launch, exits)
        outlets = [
            [files.outlet(name, rank, task) for name in ("output", "error")]
            for rank, task in enumerate(tasks)
        ]
        width = len(str(len(tasks) - 1))
        labels = [f"{rank:{width}}: ".encode() * ("label" in options) for rank in range(len(tasks))]
        source = options.text("input") or ("0" if has_terminal else "all")
        stdin = (
            None
            if source in ("all", "none") or source.isdecimal()
            else exits.enter_context(open(source, "rb"))
        )
        starts = [exits.enter_async_context(_start(launch, tasks, rank)) for rank in range(len(tasks))]
        steps = []
        for outcome in await asyncio.gather(*starts, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            steps.append(outcome)
        readers = [step for rank, step in enumerate(steps) if not source.isdecimal() or rank == int(source)]
        crew = _Crew(
            steps,
            readers,
            bool(options.parsed("kill-on-bad-exit", lambda text: whole_number(text or "1", 0))),
        )
        chores = [crew.pump(rank, outlets[rank], labels[rank]) for rank in range(len(steps))]
        chores += [step.write(b"", last=True) for step in steps if step not in readers]
        for chore in [*chores, *([crew.feed(stdin)] if stdin else [])]:
            exits.callback(asyncio.ensure_future(crew.guard(chore)).cancel)
        crew.takes_input = stdin is None
        code = await attach(crew, terminal=has_terminal, stdin=stdin is None and source != "none")
    if "quiet" not in options:
        common.tell("srun: error", _failures(tasks, crew.ends))
    return code


def _start(launch: Launch, tasks: list[Task], rank: int) -> AbstractAsyncContextManager[Step]:
    task, command = tasks[rank], launch.command
    hosts = Counter(each.host for each in tasks)
    own = _OF_THE_HOST + (
        () if task.host == os.environ.get("BROKER_HOST") and not task.gpus else _OF_ANOTHER_HOST
    )
    variables = {name: value for name, value in launch.environment.items() if not name.startswith(own)}
    numbers = {
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), len(tasks)),
        **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), len(hosts)),
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), launch.step_id),
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": task.local_rank,
        "SLURM_NODEID": task.node,
        "SLURMD_NODENAME": task.host,
        "SLURM_STEP_NODELIST": ",".join(hosts),
        "SLURM_STEP_TASKS_PER_NODE": ",".join(map(str, hosts.values())),
        "SLURM_CPUS_PER_TASK": launch.options.text("cpus-per-task"),
    }
    if task.gpus:
        command = ["/bin/sh", "-c", _CHOOSE_GPUS, ",".join(str(number + 1) for number in task.gpus), *command]
    return running_step(
        launch.reach(task.host),
        command,
        variables=variables | {name: str(value) for name, value in numbers.items() if value is not None},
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
        mode = launch.options.parsed("open-mode", appends)
        # A job that runs again keeps its output.
        self._keeps = mode or (mode is None and os.environ.get("SLURM_OPEN_MODE") == "a")
        self._keeps = self._keeps or (mode is None and "SLURM_RESTART_COUNT" in os.environ)

    def outlet(self, name: str, rank: int, task: Task) -> BinaryIO | None:
        """None for the stream of `srun` itself."""
        launch = self._launch
        pattern = launch.options.text(name) or launch.options.text("output") or "all"
        if pattern in ("all", str(rank)):
            return None
        job, step = Selector.parse(launch.job_id), launch.step_id
        known: dict[str, str | int] = {"t": rank, "n": task.node, "s": step, "J": f"{launch.job_id}.{step}"}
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


class _Crew(Step):
    """Several steps that `attach` can treat as one."""

    def __init__(self, steps: list[Step], readers: list[Step], stops_on_failure: bool) -> None:
        self.ends: dict[int, StepEnd] = {}  # by rank
        self.takes_input = True
        self._steps, self._readers, self._stops_on_failure = steps, readers, stops_on_failure
        self._outputs: asyncio.Queue[StepOutput | Exception] = asyncio.Queue(len(steps))

    async def guard(self, chore: Awaitable[object]) -> None:
        try:
            await chore
        except (BrokerError, OSError) as error:
            await self._outputs.put(error)

    async def pump(self, rank: int, outlets: list[BinaryIO | None], label: bytes) -> None:
        lines = [_Lines(label, whole=bool(label) or len(self._steps) > 1) for _ in outlets]
        while rank not in self.ends:
            output = await self._steps[rank].read()
            pieces = [
                each.take(data, output.end is not None)
                for each, data in zip(lines, (output.stdout, output.stderr), strict=True)
            ]
            for file, piece in zip(outlets, pieces, strict=True):
                if file and piece:
                    file.write(piece)
                    file.flush()
            await self._outputs.put(
                StepOutput(*(b"" if file else piece for file, piece in zip(outlets, pieces, strict=True)))
            )
            if output.end:
                self.ends[rank] = output.end
        if len(self.ends) == len(self._steps):
            await self._outputs.put(StepOutput(end=StepEnd(max(map(_exit_code, self.ends.values())))))
        elif self._stops_on_failure and _exit_code(self.ends[rank]):
            await self.send_signal(signal.SIGKILL)

    async def feed(self, file: BinaryIO) -> None:
        while (data := file.read(MAX_PIECE_BYTES)) and await self._broadcast(data, last=False):
            pass
        await self._broadcast(b"", last=True)

    async def read(self) -> StepOutput:
        output = await self._outputs.get()
        if isinstance(output, Exception):
            raise output
        return output

    async def write(self, data: bytes, *, last: bool = False) -> bool:
        return self.takes_input and await self._broadcast(data, last=last)

    async def _broadcast(self, data: bytes, *, last: bool) -> bool:
        return any(await asyncio.gather(*(step.write(data, last=last) for step in self._readers)))

    async def send_signal(self, number: int) -> None:
        await asyncio.gather(*(step.send_signal(number) for step in self._steps))

    async def resize(self, rows: int, columns: int) -> None:
        await self._steps[0].resize(rows, columns)


class _Lines:
    """Holds back the start of a line until its end has come, so that tasks' lines do not mingle."""

    def __init__(self, label: bytes, *, whole: bool) -> None:
        self._label, self._whole, self._held = label, whole, b""

    def take(self, data: bytes, is_last: bool) -> bytes:
        data = self._held + data
        is_due = is_last or not self._whole or len(data) > MAX_PIECE_BYTES
        cut = len(data) if is_due else data.rfind(b"\n") + 1
        data, self._held = data[:cut], data[cut:]
        return (
            b"".join(self._label + line for line in data.splitlines(keepends=True)) if self._label else data
        )


def _exit_code(end: StepEnd) -> int:
    return 128 + end.signal if end.signal else end.exit_code or 0


def _failures(tasks: list[Task], ends: dict[int, StepEnd]) -> list[str]:
    def fate(rank: int) -> tuple[str, str]:
        number = ends[rank].signal
        return tasks[rank].host, signal.strsignal(
            number
        ) or "" if number else f"Exited with exit code {ends[rank].exit_code}"

    messages = []
    for (host, how), alike in groupby(sorted(rank for rank, end in ends.items() if _exit_code(end)), fate):
        ranks = list(alike)
        messages.append(f"{host}: task{'s' * (len(ranks) > 1)} {format_indices(from_sorted(ranks))}: {how}")
    return messages
