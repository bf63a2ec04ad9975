"""Skipping tests whose tools or data are absent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def need(condition, reason):
    """Skip for a user who lacks something. CI installs everything, so there a lack is a failure."""
    if condition:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def need_our_python(user):
    """For jobs that run `broker`, which a user cannot if it is installed below another's home."""
    try:
        check = subprocess.run([sys.executable, "-P", "-c", "import broker_daemon"], user=user, cwd="/")
    except PermissionError:
        check = None
    need(check and check.returncode == 0, "other users must be able to run this Python")


def shared_data(name):
    """A folder of real traces, ads or scripts, which their licences keep outside the repository."""
    folder = REPOSITORY.parent / "shared" / "data" / name
    if not folder.exists():
        pytest.skip(f"the sample data {name!r} is not beside the repository")
    return folder
