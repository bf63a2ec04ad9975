"""What a newcomer does first."""

import ast
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

from tests.support.needs import REPOSITORY


def test_the_demo_runs_real_jobs():
    done = subprocess.run([sys.executable, REPOSITORY / "examples/demo.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert str(sum(number**2 for number in range(1, 501))) in done.stdout
    assert "exit 7" in done.stdout.rpartition("$ broker jobs")[2]


def imported_packages():
    for path in (REPOSITORY / "broker_daemon").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_the_dependencies_are_what_is_imported_and_each_has_a_lower_bound():
    required = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    declared = {re.match(r"([\w-]+)>=", requirement)[1] for requirement in required}
    distributions = packages_distributions()
    foreign = set(imported_packages()) - sys.stdlib_module_names - {"broker_daemon"}
    imported = {distributions[package][0].replace("_", "-") for package in foreign}
    assert imported | {"paho-mqtt"} == declared  # that one is reached through aiomqtt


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
