"""Running `broker` commands from a test."""

import json
import subprocess
import sys
from typing import NamedTuple

from broker_daemon.cli.main import run_command_line


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Commands:
    """In this process, which saves Python's start-up each time; `spawn` gives a real one."""

    def __init__(self, capsys):
        self._capsys = capsys

    def attempt(self, *words):
        self._capsys.readouterr()
        code = run_command_line([str(word) for word in words])
        return Result(code, *self._capsys.readouterr())

    def __call__(self, *words):
        """The output of a command that must succeed."""
        result = self.attempt(*words)
        assert result.code == 0, result
        return result.out.strip()

    def json(self, command, *words):
        return json.loads(self(command, "--json", *words))

    def ended(self, job):
        self.attempt("wait", job)
        return self.json("show", job)

    def states(self, *words):
        return {job["id"]: job["state"] for job in self.json("jobs", *words)}

    @staticmethod
    def spawn(*words, **settings):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-m", "broker_daemon", *words], **{**pipes, **settings})
