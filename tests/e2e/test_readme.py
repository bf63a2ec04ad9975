"""The README's commands, typed as they stand, in a home folder of their own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import REPOSITORY, need
from tests.support.sites import Service, end_jobs_under


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    home = {
        "HOME": str(tmp_path),
        "PATH": path,
        "BROKER_CONFIG": "",
        "XDG_STATE_HOME": "",
        "XDG_CONFIG_HOME": "",
    }
    need(not os.path.exists("/etc/broker/client.toml"), "this machine belongs to a real cluster")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    up = Service(tmp_path / "up.log", "up", ready="is ready", environment=home)
    try:
        up.start()
        yield run
    finally:
        up.kill()
        end_jobs_under(tmp_path)


def test_running_jobs(shell, tmp_path):
    [commands] = [block for block in blocks("sh") if "broker logs" in block]
    assert "hello" in shell("bash", "-ec", commands)
    assert (tmp_path / "broker-3.out").read_text() == "100\n"
    [program] = blocks("python")
    assert shell("python", "-c", program) == "succeeded b'hello\\n'\n"


def test_any_mqtt_client(shell):
    need(shutil.which("mosquitto_pub"), "mosquitto-clients is not installed")
    [commands] = [block for block in blocks("sh") if "mosquitto_" in block]
    printed = shell("bash", "-ec", commands)
    assert re.search(r"lab-2 +-79.5", printed)
    assert '{"result":{"id":"1"}}' in printed
    assert '"state":"succeeded"' in printed
