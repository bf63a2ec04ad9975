"""Each sample script is submitted as it is, and again as Windows saves it, and must do what it is said to."""

import json
import math
import os
import pwd
import shutil
from pathlib import Path

import pytest

from tests.support.needs import REPOSITORY, shared_data

pytestmark = pytest.mark.xdist_group("compat")

_LISTING = REPOSITORY.parent / "shared" / "data" / "scripts" / "expected.json"
EXPECTED = json.loads(_LISTING.read_text())["files"] if _LISTING.exists() else {"absent": {}}


def copy_samples(name, expected, *, as_windows):
    folder = Path("as-windows" if as_windows else "as-written").absolute()
    shutil.copytree((shared_data("scripts") / name).parent, folder, copy_function=shutil.copyfile)
    for path in folder.glob("*.*") if as_windows else ():
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    for each in [folder, *(folder / needed for needed in expected.get("needs_dirs", ()))]:
        each.mkdir(exist_ok=True)
        each.chmod(0o777)
    return folder


def check_resources(task, wanted):
    cpus = wanted.get("cpus")
    if wanted.get("exclusive"):
        assert task.cpus == 8 * len(task.hosts)
    elif cpus:
        assert cpus <= task.cpus <= wanted.get("cpus_max", cpus)
    assert len(task.hosts) == (wanted.get("nodes") or len(task.hosts))
    assert task.gpus == wanted.get("gpus", 0) or wanted.get("exclusive")
    if isinstance(size := wanted.get("memory_mib"), int | float):
        assert task.memory_mb == math.ceil(size) * (task.cpus if wanted["memory_per"] == "cpu" else 1)


def check_files(task, wanted, folder):
    number, _, index = task.id.partition("_")
    home = pwd.getpwnam(task.owner).pw_dir
    stdout, stderr = (
        folder / wanted[stream].format(id=number, own_id=task.id, index=index, home=home)
        for stream in ("stdout", "stderr")
    )
    assert stderr.name in ("=stdout", "null") or stderr.read_text() == ""
    printed = stdout.read_text()
    if stdout.parent == Path(home):
        stdout.unlink()
        stderr.unlink()
    return printed


@pytest.mark.parametrize("as_windows", [False, True], ids=["as-written", "as-windows"])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_runs_as_its_own_scheduler_would_run_it(name, as_windows, broker, slurm):
    expected = EXPECTED[name]
    folder = copy_samples(name, expected, as_windows=as_windows)
    os.chdir(folder)
    result = broker.attempt("submit", Path(name).name)
    if "besteffort" in expected.get("types", ()):
        assert (result.code, result.out) == (1, "")
        assert "line 3: -t 'besteffort' is not supported" in result.err
        return
    assert result.code == 0, result.err
    slurm.client.wait_all(result.out.split(), timeout_s=60)
    tasks = slurm.client.jobs(result.out.split(), tasks=True)
    first = slurm.client.show(tasks[0].id)
    assert [task.exit_code for task in tasks] == [expected.get("exit_code", 0)] * expected["jobs"]
    assert first.name == (expected.get("name") or first.name)
    assert (first.queue, first.retries) == (expected.get("queue"), expected.get("max_retries", 0))
    attributes = expected.get("attributes", {}) | (
        {"Account": expected["account"]} if "account" in expected else {}
    )
    assert first.attributes == {key: json.dumps(value) for key, value in attributes.items()}
    if "indices" in expected:
        assert [int(task.id.partition("_")[2]) for task in tasks] == expected["indices"]
        assert first.array.partition("%")[2] == str(expected.get("max_running", ""))
    shape = expected.get("alternatives", [expected])[-1]  # the one that two hosts can hold
    assert first.time_limit_s == (shape["time_limit_s"] or 86400)
    if "each" not in expected:
        check_resources(first, shape["resources"])
        assert check_files(first, expected, folder) == expected["prints"]
    for task, wanted in zip(tasks, expected.get("each", ()), strict=False):
        check_resources(task, wanted["resources"])
        lines = [f"[{word}]" for word in wanted["arguments"]]
        lines += [f"STAGE={expected['env']['STAGE']}"] if "env" in expected else []
        lines += Path(wanted["stdin"]).read_text().splitlines() if "stdin" in wanted else []
        assert check_files(task, wanted, folder).splitlines() == lines
