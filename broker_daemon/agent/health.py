"""The site's periodic health script."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress

LONGEST_RUN_S = 60
LONGEST_COMPLAINT = 500


async def watch_health(command: Sequence[str], every_s: int, tell: Callable[[str | None], None]) -> None:
    while True:
        await asyncio.sleep(every_s)
        tell(await check_health(command))


async def check_health(command: Sequence[str], patience_s: float = LONGEST_RUN_S) -> str | None:
    """What is wrong with the host, if the command fails."""
    try:
        # A file and not a pipe, which a process that the script left behind could hold open.
        with tempfile.TemporaryFile() as output:
            status = await _run(command, output.fileno(), patience_s)
            start = max(os.fstat(output.fileno()).st_size - LONGEST_COMPLAINT, 0)
            said = os.pread(output.fileno(), LONGEST_COMPLAINT, start).decode(errors="replace")
    except TimeoutError:
        return f"the health command did not finish in {patience_s:g} s"
    except OSError as error:
        return f"the health command cannot run: {error}"[:LONGEST_COMPLAINT]
    if status == 0:
        return None
    return " ".join(said.split()) or f"the health command failed with status {status}"


async def _run(command: Sequence[str], output: int, patience_s: float) -> int:
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )
    try:
        async with asyncio.timeout(patience_s):
            return await process.wait()
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
