"""Reading a job script, however the editor saved it."""

import os
import re
from codecs import BOM_UTF8

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ostext import readable, to_wire
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.jobs import MAX_SCRIPT_BYTES

MAX_LIST_BYTES = 64 * 2**20
_LONGEST_NAME = 256
_DIRECTIVE = re.compile(r"(?:[^\S\n]*(?:#.*)?\n)*?(#(?:BROKER|SBATCH|OAR|\$))[^\S\n]*-")  # before any command


def read_script(path: str | os.PathLike[str] | int) -> str:
    """In the form of `ostext`."""
    content = read_text_file(path, MAX_SCRIPT_BYTES, "script")
    if not content.strip():
        raise BrokerError(f"The script {_shown(path)} is empty.")
    return to_wire(content)


def read_plain_script(path: str | os.PathLike[str]) -> str:
    """For callers that read no directives, and must not run the job as if it had none."""
    text = read_script(path)
    if found := _DIRECTIVE.match(text):
        raise BrokerError(
            f"The script {_shown(path)} has {found[1]} lines, which `make_offer` does not read. "
            "Give it to `submit` or `submit_many`."
        )
    return text


def script_name(path: str | os.PathLike[str]) -> str:
    return readable(to_wire(os.path.basename(path)))[:_LONGEST_NAME]


def _shown(path: str | os.PathLike[str] | int) -> str:
    return "on stdin" if isinstance(path, int) else quoted(os.fspath(path))


def read_text_file(path: str | os.PathLike[str] | int, max_bytes: int, what: str) -> bytes:
    """Without byte-order mark, and with Unix line ends. The other bytes stay as they are."""
    shown = _shown(path)
    try:
        with open(path, "rb", closefd=not isinstance(path, int)) as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.INVALID
        raise BrokerError(f"Cannot read the {what} {shown}: {error.strerror}.", code) from None
    if b"\0" in content:
        raise BrokerError(f"The {what} {shown} is binary or UTF-16. It must be text: save it as UTF-8.")
    if len(content) > max_bytes:
        raise BrokerError(f"The {what} {shown} is over {max_bytes >> 20} MiB. Split it.", Code.TOO_LARGE)
    line_end = b"\r\n" if b"\n" in content else b"\r"  # elsewhere a lone CR may be meant
    return content.removeprefix(BOM_UTF8).replace(line_end, b"\n")
