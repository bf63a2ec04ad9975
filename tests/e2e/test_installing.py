"""What a newcomer does first."""

import os
import subprocess
import sys
import zipfile

from tests.support.needs import REPOSITORY


def test_the_demo_runs_real_jobs():
    done = subprocess.run([sys.executable, REPOSITORY / "examples/demo.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert str(sum(number**2 for number in range(1, 501))) in done.stdout
    assert "exit 7" in done.stdout.rpartition("$ broker jobs")[2]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    sources = {
        os.path.relpath(path, REPOSITORY)
        for path in (REPOSITORY / "broker_daemon").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert sources <= set(zipfile.ZipFile(wheel).namelist())
