"""A job's files and folders, and starting its commands. All of it happens as the job's user."""

import errno
import fcntl
import os
import resource
import signal
import subprocess
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from broker_daemon.agent.shepherd.environment import Environment, hostfiles
from broker_daemon.agent.shepherd.failure import LaunchError, shown
from broker_daemon.agent.shepherd.messages import Run
from broker_daemon.model.ostext import from_wire
from broker_daemon.model.templates import output_path
from broker_daemon.protocol.agents import Start

SCRIPT_NAME = ".broker-script"
# Python ignores a few. Naming all spares the C library a system call for each, to ask.
_ALL_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))

Streams = tuple[int | None, int | None, int | None]  # stdin, stdout and stderr; none is the shepherd's own
Starter = Callable[[bytes, list[bytes], Environment, Streams], int]


def files_of(run: Run) -> dict[str, bytes]:
    """What the job finds in its TMPDIR."""
    files = hostfiles(run.start)
    if run.start.launch.script is not None:
        files[SCRIPT_NAME] = _script_text(run)
    return files


def _script_text(run: Run) -> bytes:
    if run.script is None:
        raise LaunchError("its script did not reach the host")
    return from_wire(msgspec.json.decode(run.script, type=str))


def enter_directory(directory: bytes) -> None:
    try:
        os.chdir(directory)
    except OSError as error:
        raise LaunchError.of("enter the directory", directory, error) from None


def open_stream(start: Start, stream: str, host: str) -> int | None:
    """Open the job's "stdin", "stdout" or "stderr", if it names one."""
    template = getattr(start.item, stream, None) or getattr(start.launch, stream)
    if template is None:
        return None
    path = from_wire(
        output_path(
            template,
            job_id=start.users_job_id,
            index=start.index,
            name=start.name,
            user=start.user,
            host=host,
        )
    )
    try:
        if stream == "stdin":
            return os.open(path, os.O_RDONLY | os.O_NOCTTY)
        return _open_output(path, keep=start.launch.append or start.number > 1)
    except OSError as error:
        raise LaunchError.of("read" if stream == "stdin" else "write", path, error) from None


def _open_output(path: bytes, *, keep: bool) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if keep else os.O_TRUNC)
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags, 0o666)


def command_of(run: Run, tmpdir: str) -> list[bytes]:
    launch, item = run.start.launch, run.start.item
    words = [from_wire(word) for word in (launch.command + item.arguments if item else launch.command)]
    if launch.script is None:
        return words
    # The interpreter is started here and not by the kernel, since TMPDIR may be mounted noexec.
    first_line = _script_text(run).partition(b"\n")[0]
    interpreter = first_line[2:].strip().split(None, 1) if first_line.startswith(b"#!") else []
    return [*(interpreter or [b"/bin/sh"]), os.fsencode(f"{tmpdir}/{SCRIPT_NAME}"), *words]


def as_group(program: bytes, command: list[bytes], environment: Environment, streams: Streams) -> int:
    """For a job. A session would cost a scheduling group in the kernel: a fifth of a short job's price."""
    actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams) if fd is not None]
    return os.posix_spawn(
        program, command, environment, file_actions=actions, setsigdef=_ALL_SIGNALS, setpgroup=0
    )


def as_session(
    most_files: tuple[int, int],
    program: bytes,
    command: list[bytes],
    environment: Environment,
    streams: Streams,
) -> int:
    """For a step, with its terminal if it has one. In conda's Pythons `posix_spawn` cannot make a session."""
    stdin, stdout, stderr = streams

    def settle() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, most_files)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    process = subprocess.Popen(
        command,
        executable=program,
        env=environment,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        preexec_fn=settle,
    )
    process.returncode = 0  # or `subprocess` would reap it before the shepherd could
    return process.pid


def spawn(command: Sequence[bytes], environment: Environment, streams: Streams, start: Starter) -> int:
    """Start the command in the current directory."""
    if not command or not command[0]:
        raise LaunchError("its command is empty")
    program = command[0] if b"/" in command[0] else _find_program(command[0], environment)
    try:
        return start(program, list(command), environment, streams)
    except ValueError as error:
        raise LaunchError(f"cannot run {shown(program)}: {error}") from None
    except OSError as error:
        if error.errno == errno.ENOEXEC and _is_text(program):  # a script with no #! line, as a shell has it
            return spawn([b"/bin/sh", program, *command[1:]], environment, streams, start)
        if error.errno == errno.ENOENT and os.path.exists(program):
            raise LaunchError(
                f"cannot run {shown(program)}: its interpreter is missing, or its #! line ends in CRLF"
            ) from None
        raise LaunchError.of("run", program, error) from None


def _is_text(path: bytes) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return b"\0" not in file.read(256)
    return False


def _find_program(name: bytes, environment: Environment) -> bytes:
    for folder in environment.get(b"PATH", os.defpath.encode()).split(b":"):
        path = (folder or b".") + b"/" + name
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    hint = "; for a shell line, put sh -c before it" if b" " in name else ""
    raise LaunchError(f"cannot run {shown(name)}: no such command in the job's PATH{hint}")
