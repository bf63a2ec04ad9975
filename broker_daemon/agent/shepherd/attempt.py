"""One attempt, from its launch until its last process has gone."""

import math
import os
import signal
import time
from contextlib import suppress
from functools import partial

from msgspec import Struct

from broker_daemon.agent import processes
from broker_daemon.agent.cgroups import MemoryGauge
from broker_daemon.agent.channel import Poller
from broker_daemon.agent.messages import Setup
from broker_daemon.agent.shepherd import launch
from broker_daemon.agent.shepherd.account import Account
from broker_daemon.agent.shepherd.children import Children
from broker_daemon.agent.shepherd.environment import Environment, Environments
from broker_daemon.agent.shepherd.failure import LaunchError
from broker_daemon.agent.shepherd.memory import MemoryWatch
from broker_daemon.agent.shepherd.messages import Ended, Run
from broker_daemon.agent.shepherd.scratch import Scratch
from broker_daemon.agent.shepherd.steps import Reply, Steps
from broker_daemon.agent.shepherd.transfer import TRANSFER_VARIABLE, Sandbox
from broker_daemon.model.ids import task_id
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.model.ostext import from_wire
from broker_daemon.model.units import format_size

FIRST_LOOK_S = 0.02
LOOK_EVERY_S = 0.25
LEFTOVERS_TERM_S = 0.1  # time for something like `> >(tee log)` to finish by itself
LEFTOVERS_KILL_S = 2.0
LAST_OUTPUT_S = 1.0  # for the clients of steps to fetch, once a job has been ended over their heads
REUSE_BELOW_BYTES = 16 * 2**20  # what a job leaves charged to the cgroup would count against the next


class Workplace(Struct, frozen=True):
    """What the attempts of one shepherd share."""

    setup: Setup
    account: Account
    environments: Environments
    scratch: Scratch
    memory_limit_mb: int
    gauge: MemoryGauge | None
    poller: Poller
    reply: Reply


class RunningAttempt:
    def __init__(self, run: Run, workplace: Workplace) -> None:
        self._run, self._workplace = run, workplace
        self._memory = MemoryWatch(workplace.memory_limit_mb, workplace.gauge)
        self._children = Children(workplace.poller, self._memory.note_reaped)
        self._began = time.monotonic()
        self._look_at = self._began + FIRST_LOOK_S
        self._terminate_at = self._kill_at = self._abandon_steps_at = math.inf
        self._is_over = self._is_interrupted = self._finished_first = self._ran_out = False
        self._exit_code: int | None = None
        self._message: str | None = None
        self._failure: LaunchError | None = None
        self._pid: int | None = None
        self._notes_fd: int | None = None
        self._environment: Environment = {}
        self._steps: Steps | None = None
        self._sandbox: Sandbox | None = None
        self._leads = run.start.grants[0].host == workplace.setup.host
        self._awaits_client = self._leads and run.start.launch.interactive

    @property
    def steps(self) -> Steps:
        if self._steps is None:
            workplace = self._workplace
            patience_s = workplace.setup.client_patience_s
            self._steps = Steps(
                self._environment,
                patience_s,
                workplace.poller,
                self._children,
                workplace.reply,
                self._on_step_exit,
            )
        self._steps.is_closed = self._is_over
        return self._steps

    def begin(self) -> None:
        run, workplace = self._run, self._workplace
        asked = run.start.launch
        directory = from_wire(asked.directory) if asked.directory else workplace.account.home
        try:
            os.umask(asked.umask)
            tmpdir = workplace.scratch.provide(launch.files_of(run))
            self._environment = workplace.environments.of(run, directory, tmpdir)
            if self._leads:
                launch.enter_directory(directory)
                if not asked.interactive:
                    self._launch(launch.command_of(run, tmpdir), tmpdir)
        except LaunchError as error:
            self._fail(error)

    def _launch(self, command: list[bytes], tmpdir: str) -> None:
        if TRANSFER_VARIABLE in self._environment:
            self._sandbox = Sandbox(self._run.start, self._environment, tmpdir, self._children)
            self._sandbox.copy_in(partial(self._on_inputs_copied, self._sandbox.with_copy(command)))
        else:
            self._start_command(command)

    def _on_inputs_copied(self, command: list[bytes]) -> None:
        try:
            if not self._is_interrupted:
                self._start_command(command)
        except LaunchError as error:
            self._fail(error)

    def _fail(self, error: LaunchError) -> None:
        self._failure, self._is_over, self._finished_first = error, True, True
        self._note(f"could not start: {error}")

    def _start_command(self, command: list[bytes]) -> None:
        start, host = self._run.start, self._workplace.setup.host
        stdout = self._notes_fd = launch.open_stream(start, "stdout", host)
        stdin = None
        try:
            self._notes_fd = launch.open_stream(start, "stderr", host) or stdout
            stdin = launch.open_stream(start, "stdin", host)
            if self._sandbox:
                self._sandbox.enter()
            self._pid = launch.spawn(
                command, self._environment, (stdin, stdout, self._notes_fd), launch.as_group
            )
        finally:
            for fd in (stdin, stdout):
                if fd is not None and fd != self._notes_fd:
                    os.close(fd)
        self._children.await_exit(self._pid, self._on_command_exit)

    def _on_command_exit(self, exit_code: int) -> None:
        self._pid = None
        if self._sandbox and not self._is_interrupted:
            self._sandbox.copy_out(exit_code, self._on_exit)
        else:
            self._on_exit(exit_code)

    def _on_step_exit(self, exit_code: int) -> None:
        if self._awaits_client and self._exit_code is None:
            self._on_exit(exit_code)

    def _on_exit(self, exit_code: int) -> None:
        self._exit_code, self._is_over = exit_code, True
        if not self._is_interrupted:  # or else the others have until KILL to save their work
            if self._sandbox and self._sandbox.problem:
                self._message = self._sandbox.problem
                self._note(f"failed: {self._message}")
            self._finished_first = True
            now = time.monotonic()
            self._look_at = now + FIRST_LOOK_S
            self._terminate_at, self._kill_at = now + LEFTOVERS_TERM_S, now + LEFTOVERS_KILL_S

    def interrupt(self, why: str | None) -> None:
        self._children.reap()
        was_over, self._is_over, self._is_interrupted = self._is_over, True, True
        self._look_at = 0
        if not was_over:
            self._message = why
            if self._steps:
                self._steps.hang_up()
            self._children.signal_all(signal.SIGTERM)
            if why:
                self._note(f"is being stopped: {why}")

    def finish(self) -> None:
        self._is_over = self._is_interrupted = True
        self._kill_at = self._look_at = 0

    def deliver(self, number: int, to_steps: bool) -> None:
        if self._pid and not to_steps:
            processes.signal_all([self._pid], number)
        elif self._steps and (to_steps or self._awaits_client):
            self._steps.signal_all(number)

    def advance(self) -> float | None:
        """Do what is due. Returns the seconds until more is, or None once the attempt is over."""
        now = time.monotonic()
        if now >= self._look_at:
            self._look(now)
        wake_at = min(self._look_at, self._steps.advance(now)) if self._steps else self._look_at
        if self._is_over and not self._children.any_left and not self._output_is_awaited(now):
            return None
        return max(wake_at - now, 0)

    def _output_is_awaited(self, now: float) -> bool:
        if not self._steps:
            return False
        if self._is_interrupted or not self._steps.job_step_is_open:
            self._abandon_steps_at = min(self._abandon_steps_at, now + LAST_OUTPUT_S)
        return self._steps.any_open and now < self._abandon_steps_at

    def _look(self, now: float) -> None:
        self._children.reap()
        if self._children.any_left and not (self._sandbox and self._sandbox.is_copying):
            self._memory.sample()
            self._check_memory()
        if self._awaits_client and not self._is_over and self.steps.is_deserted(now):
            self.interrupt("its client vanished")
            self._exit_code, self._kill_at = -int(signal.SIGHUP), now + LEFTOVERS_KILL_S
        if now >= self._kill_at:
            self._children.signal_all(signal.SIGKILL)
        elif now >= self._terminate_at:
            self._terminate_at = math.inf
            self._children.signal_all(signal.SIGTERM)
        done = time.monotonic()
        pause_s = FIRST_LOOK_S if self._is_over else min(now - self._began + FIRST_LOOK_S, LOOK_EVERY_S)
        self._look_at = done + max(pause_s, min(50 * (done - now), 5))  # a huge tree is slow to measure

    def _check_memory(self) -> None:
        if self._ran_out or not self._memory.ran_out():
            return
        self._ran_out = True
        self.finish()
        self._children.signal_all(signal.SIGKILL)
        limit_mb = self._workplace.memory_limit_mb
        self._message = f"it passed its memory limit of {format_size(limit_mb)}"
        if not limit_mb:
            self._message = "the host ran out of memory"
        self._note(f"was killed: {self._message}")

    def _note(self, news: str) -> None:
        start = self._run.start
        line = f"broker: job {task_id(start.users_job_id, start.index)} {news}\n".encode(errors="replace")
        if self._notes_fd is not None:
            with suppress(OSError):
                os.write(self._notes_fd, line)

    def conclude(self) -> Ended:
        self._check_memory()
        self._clean_up()
        gauge = self._workplace.gauge
        is_clean = not (
            self._is_interrupted or self._steps or self._failure or self._workplace.scratch.is_left_full
        )
        reusable = is_clean and (gauge is None or gauge.used_bytes() < REUSE_BELOW_BYTES)
        host_fault = self._failure is not None and self._failure.host_fault
        return Ended(self._outcome(), host_fault, self._finished_first, reusable)

    def _outcome(self) -> Outcome:
        if self._failure:
            return Outcome(Reason.LAUNCH_FAILED, message=str(self._failure))
        code, reason = self._exit_code, None
        exit_code = signal_number = None
        if code is not None and code >= 0:
            reason, exit_code = Reason.EXIT, code
        elif code is not None:
            reason, signal_number = Reason.SIGNAL, -code
        reason = Reason.OUT_OF_MEMORY if self._ran_out else reason
        cpu_ms = round(self._children.cpu_s * 1000)
        peak_kb = self._memory.peak_kb or self._memory.touched_kb
        return Outcome(reason, exit_code, signal_number, self._message, cpu_ms, peak_kb)

    def _clean_up(self) -> None:
        if self._notes_fd is not None:
            with suppress(OSError):
                os.close(self._notes_fd)
            self._notes_fd = None
        os.chdir("/")  # an idle shepherd must not keep a file system from being unmounted
        self._workplace.scratch.take_back()
