"""One shell, into which blocks are typed in turn, so that variables last from one to the next."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.mosquitto import wait_until

# They would change the real machine or reach another. A page that needs one runs on throw-away machines.
_FORBIDDEN = ("sudo", "systemctl", "apt", "pip", "pipx", "make", "ssh", "scp", "curl", "wget")


class Terminal:
    """`folder` is its home and its current directory. A command that fails there fails the test."""

    def __init__(self, folder, config=None):
        self.folder = Path(folder)
        self.config = config
        self._own = self.folder / ".terminal"
        self._own.mkdir()
        self._typed = 0
        for name in _FORBIDDEN:
            self.install(name, f"echo 'A block may not run {name} on the real machine.' >&2; exit 1")
        programs = [self._own, Path(sys.executable).parent, os.environ["PATH"]]
        environment = {"HOME": self.folder, "PATH": os.pathsep.join(map(str, programs)), "LANG": "C.UTF-8"}
        self._shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.folder,
            env=environment | ({"BROKER_CONFIG": config} if config else {}),
            text=True,
            start_new_session=True,
            umask=0o022,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()

    def write(self, name, text):
        """Give the reader a file of their own that the page speaks of."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def write_scripts(self, *names):
        for name in names:
            self.write(name, "#!/bin/sh\necho done\n")

    def install(self, program, commands):
        self.write(self._own / program, f"#!/bin/sh\n{commands}\n")

    def run(self, commands):
        """Gives what they printed, on either stream."""
        printed = self._send(commands, ";")
        assert self._shell.stdout.readline(), f"This failed:\n{commands}\nIt printed:\n{printed.read_text()}"
        return printed.read_text()

    def start(self, commands, until):
        """Leave them running, as in another window. Gives what they printed, once that holds `until`."""
        printed = self._send(commands, "&")
        self._shell.stdout.readline()
        wait_until(lambda: until in printed.read_text(), f"{commands!r} prints {until!r}")
        return printed.read_text()

    def type(self, block):
        if block.language == "python":
            self.write(self._own / "block.py", block.text)
            return self.run(f"python {self._own}/block.py")
        if block.language == "console":
            return "".join(self._type_and_compare(*exchange) for exchange in exchanges(block))
        return self.run(block.text)

    def follow(self, page):
        """Type all that is left of the page."""
        return "".join(self.type(block) for block in page.take_rest())

    def _type_and_compare(self, command, shown):
        printed = self.run(command)
        assert _without_times(printed) == _without_times(shown), command
        return printed

    def _send(self, commands, ending):
        self._typed += 1
        script, printed = self._own / f"{self._typed}.sh", self._own / f"{self._typed}.out"
        script.write_text(commands)
        printed.touch()
        print(
            f"source '{script}' < /dev/null >> '{printed}' 2>&1 {ending} echo",
            file=self._shell.stdin,
            flush=True,
        )
        return printed


def exchanges(block):
    """Each command of a console block, with the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)


def _without_times(text):
    """Dates and lengths of time depend on when the test runs, and how fast."""
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\b(\d+[dhms])+\b", "TIME", text)
