"""`broker logs`."""

import codecs
import re
import sys
from collections.abc import Callable
from typing import Annotated

from broker_daemon.cli import common
from broker_daemon.cli.options import option
from broker_daemon.cli.selection import OneId
from broker_daemon.client.connection import Connection
from broker_daemon.client.output import OutputCalls

# Colours and the moves of a progress bar pass. Anything else could steer the reader's terminal.
_CONTROL = re.compile(r"\x1b(?!\[[0-9;]{0,64}[mK])|[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")


def logs(
    job: OneId,
    follow: Annotated[bool, option("--follow", "-f", help="Go on printing until the job ends.")] = False,
    stderr: Annotated[bool, option("--stderr", help="Print stderr, where the job keeps it apart.")] = False,
) -> None:
    """Print a job's output. It is read on the job's host, so no file system need be shared."""
    convert = _terminal_guard() if sys.stdout.isatty() else bytes

    async def copy(connection: Connection) -> None:
        async for piece in OutputCalls(connection).stream_output(job, stderr=stderr, follow=follow):
            sys.stdout.buffer.write(convert(piece))
            sys.stdout.buffer.flush()

    common.run(copy)


def _terminal_guard() -> Callable[[bytes], bytes]:
    decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode
    return lambda piece: _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", decode(piece)).encode()
