"""Running a job in its TMPDIR, with files copied there before it starts and back once it has ended.

A child process copies, so that the shepherd goes on enforcing limits while a file system is slow.
"""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import msgspec

from broker_daemon.agent import processes
from broker_daemon.agent.shepherd.children import Children, OnExit
from broker_daemon.agent.shepherd.environment import Environment
from broker_daemon.agent.shepherd.failure import LaunchError
from broker_daemon.formats.htcondor import sandbox
from broker_daemon.model.ostext import from_wire
from broker_daemon.model.templates import expand
from broker_daemon.protocol.agents import Start

TRANSFER_VARIABLE = sandbox.TRANSFER_VARIABLE.encode()
_LONGEST_PROBLEM = 1000  # bytes, which a pipe takes without waiting for its reader
_decoder = msgspec.json.Decoder(sandbox.Transfer)

Copy = Callable[[], str | None]  # returns what went wrong


class Sandbox:
    def __init__(self, start: Start, environment: Environment, folder: str, children: Children) -> None:
        try:
            transfer = _decoder.decode(environment.pop(TRANSFER_VARIABLE))
        except ValueError as error:
            raise LaunchError(f"its {sandbox.TRANSFER_VARIABLE} is malformed: {error}") from None
        lookup = {"job": str(start.users_job_id)}.get
        self._transfer = transfer.with_paths(lambda path: os.fsdecode(from_wire(expand(path, lookup))))
        self._folder, self._children = folder, children
        environment[b"PWD"] = os.fsencode(folder)
        self._at_start: sandbox.Stamps = {}
        self.is_copying = False
        self.problem: str | None = None

    def copy_in(self, then: Callable[[], None]) -> None:
        self._in_child(partial(sandbox.copy_in, self._transfer, self._folder), then)

    def with_copy(self, command: list[bytes]) -> list[bytes]:
        """The command names the original executable, so that it also runs on a host that copies nothing."""
        original = os.fsencode(self._transfer.executable or "")
        if not original or original not in command:
            return command
        if self._transfer.is_optional and os.access(original, os.X_OK):
            return command  # a copy of an interpreter would not find its libraries
        position = command.index(original)
        return [*command[:position], b"./" + os.path.basename(original), *command[position + 1 :]]

    def enter(self) -> None:
        if self.problem:
            raise LaunchError(self.problem)
        try:
            os.chdir(self._folder)
            self._at_start = sandbox.stamps_of(self._transfer, self._folder)
        except OSError as error:
            raise LaunchError.of("enter the directory", os.fsencode(self._folder), error) from None

    def copy_out(self, exit_code: int, then: OnExit) -> None:
        """A job whose outputs did not all come back has not succeeded."""
        if exit_code and self._transfer.needs_success:
            then(exit_code)
            return
        copy = partial(sandbox.copy_out, self._transfer, self._folder, self._at_start)
        self._in_child(copy, lambda: then(exit_code or int(self.problem is not None)))

    def _in_child(self, copy: Copy, then: Callable[[], None]) -> None:
        def on_exit(code: int) -> None:
            self.is_copying = False
            if code:
                told = os.read(reading, _LONGEST_PROBLEM).decode(errors="replace")
                self.problem = told or "the transfer of its files was cut short"
            os.close(reading)
            then()

        reading, writing = os.pipe()
        try:
            if not (pid := os.fork()):
                _copy_and_exit(copy, writing)
        except OSError as error:
            os.close(reading)
            self.problem = f"cannot start to transfer its files: {error.strerror}"
            then()
            return
        finally:
            os.close(writing)
        self.is_copying = True
        self._children.await_exit(pid, on_exit)


def _copy_and_exit(copy: Copy, problem_fd: int) -> NoReturn:
    code = 1
    try:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that it leaves no half of a file behind
        processes.close_files_except(problem_fd)
        problem = copy()
        os.write(problem_fd, (problem or "").encode()[:_LONGEST_PROBLEM])
        code = int(problem is not None)
    finally:
        os._exit(code)
