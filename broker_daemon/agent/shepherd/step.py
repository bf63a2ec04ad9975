"""One command run inside a job, with bounded buffers between it and its client."""

import fcntl
import os
import select
import signal
import termios
from collections.abc import Iterable
from contextlib import suppress

from broker_daemon.agent.channel import Poller
from broker_daemon.agent.shepherd import launch
from broker_daemon.agent.shepherd.environment import Environment, decode_variables
from broker_daemon.model.ostext import from_wire
from broker_daemon.protocol.calls import (
    MAX_PIECE_BYTES,
    InputTaken,
    ReadStep,
    StartStep,
    StepEnd,
    StepOutput,
    WriteStep,
)

_HELD_BYTES = 2 * MAX_PIECE_BYTES  # one piece on its way, and the next


class _Stream:
    def __init__(self, fd: int | None, poller: Poller) -> None:
        self.fd = fd
        self._poller = poller
        self._held = bytearray()
        self._offset = 0
        if fd is not None:
            os.set_blocking(fd, False)

    def close(self) -> None:
        if self.fd is not None:
            self._poller.unwatch(self.fd)
            os.close(self.fd)
            self.fd = None


class _Output(_Stream):
    """What a step has written and its client has not yet confirmed. When that is full, the step waits."""

    def __init__(self, fd: int | None, poller: Poller) -> None:
        super().__init__(fd, poller)
        self._left_after_exit: int | None = None
        self.fill()

    def confirm(self, offset: int) -> None:
        count = min(max(offset - self._offset, 0), len(self._held))
        del self._held[:count]
        self._offset += count
        self.fill()

    def piece(self, offset: int) -> bytes:
        return bytes(self._held[:MAX_PIECE_BYTES]) if offset == self._offset else b""

    def is_all_in(self, piece: bytes) -> bool:
        return self.fd is None and len(piece) == len(self._held)

    def note_exit(self) -> None:
        """Read what is on its way, but do not wait for background processes that share the pipe."""
        self._left_after_exit = 2**20  # the most that a pipe holds
        self.fill()

    def fill(self) -> None:
        while self.fd is not None:
            if len(self._held) >= _HELD_BYTES:
                self._poller.unwatch(self.fd)
                return
            try:
                data = os.read(self.fd, 2**16)
            except BlockingIOError:
                if self._left_after_exit is None:
                    self._poller.watch(self.fd, self.fill)
                    return
                data = b""
            except OSError:  # how a terminal tells that its last user has gone
                data = b""
            self._held += data
            if self._left_after_exit is not None:
                self._left_after_exit -= len(data)
            if not data or (self._left_after_exit or 0) < 0:
                self.close()


class _Input(_Stream):
    def __init__(self, fd: int, poller: Poller) -> None:
        super().__init__(fd, poller)
        self._has_last = False

    def take(self, request: WriteStep) -> InputTaken | None:
        """None while there is no room."""
        if self.fd is not None and request.offset == self._offset:
            if len(self._held) >= MAX_PIECE_BYTES:
                return None
            self._held += request.data
            self._offset += len(request.data)
            self._has_last = request.last
            self._flush()
        return self.position()

    def position(self) -> InputTaken:
        return InputTaken(self._offset, self.fd is None or self._has_last)

    def _flush(self) -> None:
        if self.fd is None:
            return
        try:
            while self._held:
                del self._held[: os.write(self.fd, self._held)]
        except BlockingIOError:
            self._poller.watch(self.fd, self._flush, select.EPOLLOUT)
        except OSError:
            self.close()
        else:
            self._poller.unwatch(self.fd)
            if self._has_last:
                self.close()


class Step:
    def __init__(
        self,
        request: StartStep,
        job_environment: Environment,
        start: launch.Starter,
        poller: Poller,
        now: float,
    ) -> None:
        """Starts it, or raises LaunchError or OSError."""
        self.request = request
        self.heard_at = now
        self.end: StepEnd | None = None
        self._signals_sent: set[int] = set()
        environment = job_environment | decode_variables(request.variables)
        if request.directory:
            environment[b"PWD"] = os.path.join(job_environment[b"PWD"], from_wire(request.directory))
        launch.enter_directory(environment[b"PWD"])
        command = [from_wire(word) for word in request.command]
        ours, theirs = _make_terminal(request.terminal) if request.terminal else _make_pipes()
        try:
            self.pid = launch.spawn(command, environment, theirs, start)
        except BaseException:
            _close(ours)
            raise
        finally:
            _close(theirs)
        self._input = _Input(ours[0], poller)
        self._stdout = _Output(ours[1], poller)
        self._stderr = _Output(None if request.terminal else ours[2], poller)

    def note_exit(self, exit_code: int) -> None:
        self.end = StepEnd(exit_code=exit_code) if exit_code >= 0 else StepEnd(signal=-exit_code)
        self._stdout.note_exit()
        self._stderr.note_exit()
        self._input.close()

    def answer(self, request: ReadStep | WriteStep, *, now_or_never: bool) -> StepOutput | InputTaken | None:
        """None while it is worth waiting for a better answer."""
        if isinstance(request, WriteStep):
            return self._input.take(request) or (self._input.position() if now_or_never else None)
        self._stdout.confirm(request.stdout)
        self._stderr.confirm(request.stderr)
        stdout, stderr = self._stdout.piece(request.stdout), self._stderr.piece(request.stderr)
        end = self.end if self._stdout.is_all_in(stdout) and self._stderr.is_all_in(stderr) else None
        return StepOutput(stdout, stderr, end) if stdout or stderr or end or now_or_never else None

    def send_signal(self, number: int, serial: int | None = None) -> None:
        if self.end is None and serial not in self._signals_sent:
            with suppress(OSError):
                os.killpg(self.pid, number)
        if serial is not None:
            self._signals_sent.add(serial)

    def resize(self, size: tuple[int, int]) -> None:
        if self.request.terminal and self._input.fd is not None:
            termios.tcsetwinsize(self._input.fd, size)

    def close(self) -> None:
        for stream in (self._input, self._stdout, self._stderr):
            stream.close()
        self.send_signal(signal.SIGKILL)


def _make_pipes() -> tuple[list[int], launch.Streams]:
    """Our ends, and the step's."""
    stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    with suppress(OSError):
        fcntl.fcntl(stdout[0], fcntl.F_SETPIPE_SZ, 2**18)
    return [stdin[1], stdout[0], stderr[0]], (stdin[0], stdout[1], stderr[1])


def _make_terminal(size: tuple[int, int]) -> tuple[list[int], launch.Streams]:
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, size)
    return [ours, os.dup(ours)], (theirs, theirs, theirs)


def _close(fds: Iterable[int | None]) -> None:
    for fd in set(fds):
        if fd is not None:
            os.close(fd)
