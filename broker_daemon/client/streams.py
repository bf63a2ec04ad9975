"""Joining a step to this process's own input, output, terminal and signals."""

import asyncio
import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from broker_daemon.client.steps import Step
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol.calls import MAX_PIECE_BYTES, StepEnd

T = TypeVar("T")
Handlers = dict[signal.Signals, Callable[[], object]]

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_END_OF_TYPING = b"\x04"


def terminal_size() -> tuple[int, int]:
    for fd in range(3):
        with suppress(termios.error):
            if all(size := termios.tcgetwinsize(fd)):
                return size
    return 24, 80


def exit_code_of_step(end: StepEnd) -> int:
    return 128 + end.signal if end.signal else end.exit_code or 0


async def attach(step: Step, *, terminal: bool = False, stdin: bool = True) -> int:
    """Carry on until the step ends, and give its exit code as a shell would. For the main thread only."""
    stdin = stdin and sys.__stdin__ is not None  # if it was closed, its number is now some other file's
    background = _Background()
    handlers: Handlers = {number: _forwarder(step, number, background) for number in FORWARDED}
    if terminal:
        handlers[signal.SIGWINCH] = lambda: background.start(step.resize(*terminal_size()))
    with handling(handlers), _raw_input(terminal and stdin):
        background.start(_copy_input(step, terminal) if stdin else step.write(b"", last=True))
        try:
            return await _copy_output(step)
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except OSError as error:
            raise BrokerError(f"Cannot write the output: {error.strerror}.", Code.FAILED) from None
        finally:
            background.cancel()


@contextmanager
def handling(handlers: Handlers) -> Iterator[None]:
    """Signals that this process was told to ignore, as by `nohup`, stay ignored."""
    loop = asyncio.get_running_loop()
    numbers = [number for number in handlers if signal.getsignal(number) != signal.SIG_IGN]
    for number in numbers:
        loop.add_signal_handler(number, handlers[number])
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


class _Background:
    """Work whose failure need not be told, since reading the output then fails too."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        with suppress(BrokerError, asyncio.CancelledError):
            task.result()

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()


def _forwarder(step: Step, number: int, background: _Background) -> Callable[[], None]:
    """A signal that is repeated while the first has been stuck for a second gives up on the step."""
    loop, attached = asyncio.get_running_loop(), asyncio.current_task()
    sending: asyncio.Task[None] | None = None
    sent_at = 0.0

    def forward() -> None:
        nonlocal sending, sent_at
        if sending is None or sending.done():
            sending, sent_at = background.start(step.send_signal(number)), loop.time()
        elif attached and loop.time() > sent_at + 1:
            attached.cancel()

    return forward


@contextmanager
def _raw_input(wanted: bool) -> Iterator[None]:
    if not wanted or not os.isatty(0):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)  # keeps what was typed while the job waited
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


async def _copy_input(step: Step, terminal: bool) -> None:
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in a shell's background, have no input rather than stop
    while data := await _in_thread(_read_input):
        if not await step.write(data):
            return
    await step.write(_END_OF_TYPING if terminal else b"", last=not terminal)


async def _copy_output(step: Step) -> int:
    while True:
        output = await step.read()
        if output.stdout or output.stderr:
            await _in_thread(_write_output, output.stdout, output.stderr)
        if output.end:
            return exit_code_of_step(output.end)


def _read_input() -> bytes:
    while True:
        try:
            return os.read(0, MAX_PIECE_BYTES)
        except BlockingIOError:
            select.select([0], [], [])
        except OSError:
            return b""


def _write_output(stdout: bytes, stderr: bytes) -> None:
    for fd, rest in ((1, memoryview(stdout)), (2, memoryview(stderr))):
        while rest:
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:
                select.select([], [fd], [])


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    """Unlike an executor's, this thread does not hold up the exit while it waits for a terminal."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except OSError as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
