"""What can be asked of a job's host through `jobs/call`.

Calls may be lost or repeated on the way, so each names the position that it acts on, and a repeat
has no second effect. Bytes travel as base64; other strings are in the form of `ostext`.
"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from broker_daemon.protocol.envelope import Answer, Message, Problem

MAX_PIECE_BYTES = 512 * 2**10
MAX_STEPS = 1024  # at once, of one job on one host
LONG_POLL_S = 1.5  # a call that waits for something is answered after this long at the latest

Offset = Annotated[int, Meta(ge=0, le=2**62)]
Side = Annotated[int, Meta(ge=0, le=65535)]


class Call(Message, tag_field="type"):
    pass


class ReadOutput(Call, tag="read_output"):
    """A piece of the job's output file. A file that has become shorter than `offset` is read afresh."""

    offset: Offset = 0
    stderr: bool = False


class OutputPiece(Answer):
    data: bytes
    offset: int  # of `data` in the file
    size: int  # of the file
    ended: bool  # the job had ended before this was read


class KeepAlive(Call, tag="keep_alive"):
    """Says that the client of an interactive job, or of a step, is still there. So does any step call."""

    step: str | None = None


class StepCall(Call):
    """About a step: a command that runs inside a running job, with its input and output on the bus."""

    step: Annotated[str, Meta(min_length=1, max_length=64)]  # chosen by the client, at random


class StartStep(StepCall, tag="start_step"):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    variables: dict[str, str] = {}  # on top of the job's environment
    directory: str | None = None  # by default the job's
    terminal: tuple[Side, Side] | None = None  # rows and columns; stderr then joins stdout
    ends_job: bool = False  # its end is the end of the interactive job
    ends_with_client: bool = True


class ReadStep(StepCall, tag="read_step"):
    """Waits for output. What lies before the offsets is taken as received, and dropped."""

    stdout: Offset = 0
    stderr: Offset = 0


class StepEnd(Answer):
    exit_code: int | None = None
    signal: int | None = None


class StepOutput(Answer, omit_defaults=True):
    stdout: bytes = b""
    stderr: bytes = b""
    end: StepEnd | None = None  # with the last of the output


class WriteStep(StepCall, tag="write_step"):
    """Waits until the step takes some of the input."""

    offset: Offset
    data: Annotated[bytes, Meta(max_length=MAX_PIECE_BYTES)] = b""
    last: bool = False


class InputTaken(Answer):
    offset: int  # where to go on from
    closed: bool  # the step takes no more


class SignalStep(StepCall, tag="signal_step"):
    number: Annotated[int, Meta(ge=1, le=64)]
    serial: Offset  # differs for each signal sent to the step


class ResizeStep(StepCall, tag="resize_step"):
    terminal: tuple[Side, Side]


class CloseStep(StepCall, tag="close_step"):
    """The client is done with the step. If it still runs, it is killed."""


HostCall = ReadOutput | KeepAlive | StartStep | ReadStep | WriteStep | SignalStep | ResizeStep | CloseStep


# A job reaches its own host's agent without credentials: one line of JSON each way, on the abstract
# Unix socket that this variable names. The request is a `JobCall`.
SOCKET_VARIABLE = "BROKER_AGENT_SOCKET"
LOCAL_ID_VARIABLE = "BROKER_LOCAL_ID"  # the task's id at the site that runs it, for that request
COMMAND_NOT_RUN = 127  # the exit code that a shell gives


class LocalReply(Struct, omit_defaults=True):
    result: dict[str, Any] | None = None
    error: Problem | None = None
