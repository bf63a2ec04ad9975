import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from broker_daemon.cli.slurm.__main__ import run_command
from tests.support.commands import Commands, Result
from tests.support.mosquitto import wait_until
from tests.support.sites import ClusterSite

_QUEUES = """
[planner.queues]
gpu = {hosts = ["n1"], max_time = "2d"}
production = {where = 'cluster == "alpha"'}
"long.q" = {}
"""
_HOST = """
memory = "64G"
gpus = [{id = "0", model = "NVIDIA A100", capability = 8.0}, {id = "1", model = "NVIDIA A100"}]
[attributes]
Features = "icelake"
OpSysMajorVer = 9
cluster = "alpha"
switch = "s1"
mem = 64000
memnode = 64000
"""


@pytest.fixture(scope="session")
def lab(tmp_path_factory, submitter):
    """Two hosts of 8 cores that claim what the sample scripts ask for, with Slurm's commands in `bin`."""
    folder = tmp_path_factory.mktemp("lab")
    with ClusterSite(folder, submitter, cpus=8, daemon_toml=_QUEUES, agent_toml=_HOST) as site:
        site.broker("compat", "install", site.work / "bin")
        yield site


class Slurm:
    """Runs Slurm's commands in this process, or with `spawn` the installed ones."""

    def __init__(self, capsys, client):
        self._capsys, self.client = capsys, client

    def attempt(self, name, *words):
        self._capsys.readouterr()
        return Result(run_command(name, [str(word) for word in words]), *self._capsys.readouterr())

    def __call__(self, name, *words):
        result = self.attempt(name, *words)
        assert result.code == 0, result
        return result.out

    def submit(self, body, *options):
        Path("job.sh").write_text(f"#!/bin/bash\n{body}\n")
        return self("sbatch", "--parsable", *options, "job.sh").strip()

    def output(self, body, *options):
        job = self.client.wait(self.submit(body, *options), timeout_s=60)
        text = Path(f"slurm-{job.id}.out").read_text()
        assert job.state == "succeeded", text
        return text

    @staticmethod
    def spawn(*words, **settings):
        return subprocess.run(words, capture_output=True, text=True, timeout=60, **{"input": ""} | settings)


@pytest.fixture
def slurm(lab, capsys, monkeypatch):
    """In an empty folder. Leaves no job unfinished."""
    folder = Path(tempfile.mkdtemp(dir=lab.work))
    folder.chmod(0o777)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("BROKER_CONFIG", str(lab.config()))
    monkeypatch.setenv("PATH", f"{lab.work / 'bin'}:{os.environ['PATH']}")
    with lab.client() as client:
        yield Slurm(capsys, client)
        client.cancel(name="*")
        wait_until(lambda: not client.jobs(states="running"), "every job has ended")


@pytest.fixture
def broker(slurm, capsys):
    return Commands(capsys)
