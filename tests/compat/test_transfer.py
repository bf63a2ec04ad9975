"""HTCondor's file transfer. What comes back, and under which name, is as with HTCondor 23.9."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.mosquitto import wait_until

pytestmark = pytest.mark.xdist_group("compat")

INPUTS = {"a": "a\n", "b": "b\n", "d/c": "c\n", "d/sub/s": "s\n"}


@pytest.fixture
def submit(broker):
    for name, text in INPUTS.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)

    def submit_job(body, *lines, queue="queue"):
        Path("run.sh").write_text(f"#!/bin/sh\n{body}\n")
        start = ("executable = run.sh", "should_transfer_files = YES", "output = out", "error = out")
        Path("job.sub").write_text("\n".join([*start, *lines, queue, ""]))
        return broker("submit", "job.sub")

    return submit_job


@pytest.fixture
def run(submit, slurm):
    return lambda *lines, **more: slurm.client.wait(submit(*lines, **more), timeout_s=60)


def changes():
    """The text of each file that is not as it was at submission. None for one that has gone."""
    now = {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}
    names = (now.keys() | INPUTS.keys()) - {"run.sh", "job.sub", "out"}
    return {name: now.get(name) for name in names if now.get(name) != INPUTS.get(name)}


def test_a_job_works_on_copies_and_only_its_top_level_files_come_back(run):
    job = run(
        'echo *; [ "$PWD" = "$_CONDOR_SCRATCH_DIR" -a -z "$BROKER_TRANSFER" ] || exit 9\n'
        "echo A > a; rm b run.sh; echo lost > d/c; mkdir new; echo lost > new/x; echo 1 > .one",
        "transfer_input_files = a, b,d",
    )
    assert (job.state, Path("out").read_text()) == ("succeeded", "a b d run.sh\n")
    assert changes() == {"a": "A\n", ".one": "1\n"}
    assert Path("run.sh").exists()


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        (["transfer_input_files = d/"], "c run.sh sub/s"),
        (["transfer_input_files = d/sub", "input = d/c"], "c run.sh sub/s"),
        (["transfer_input_files = d/sub/, a", "preserve_relative_paths = true"], "a d/sub/s run.sh"),
        (["transfer_input_files = d/c", "should_transfer_files = if_needed"], "c run.sh"),
        (["transfer_input_files = d/c", "should_transfer_files ="], "c run.sh"),
        (["executable = /bin/ls", "transfer_executable = false", "transfer_input_files = b"], "b"),
        (["should_transfer_files = IF_NEEDED"], "a b d/c d/sub/s job.sub out run.sh"),
        (["should_transfer_files = NO"], "a b d/c d/sub/s job.sub out run.sh"),
    ],
)
def test_inputs_arrive_under_the_names_that_htcondor_gives_them(run, lines, found):
    run("find * -type f | sort", *lines)
    assert Path("out").read_text().split() == found.split()


@pytest.mark.parametrize(
    ("lines", "returned"),
    [
        (['transfer_output_files = ""'], ""),
        (["transfer_output_files = o/, o/p/2"], "1 2 p/2"),
        (["transfer_output_files = o"], "o/1 o/p/2"),
        (["transfer_output_files = o/p/, o/1", "preserve_relative_paths = true"], "o/1 o/p/2"),
        (["transfer_output_files = o/1, o/p", 'transfer_output_remaps = "1 = r/s/\\;; p=q"'], "q/2 r/s/;"),
        (['transfer_output_remaps = "a = /dev/null; top = r/"'], "r/top"),
    ],
)
def test_outputs_come_back_as_listed_and_remapped(run, lines, returned):
    job = run("mkdir -p o/p; touch top o/1 o/p/2; echo spoilt > a", "transfer_input_files = a", *lines)
    assert (job.state, sorted(changes())) == ("succeeded", returned.split())


@pytest.mark.parametrize(
    ("ending", "exit_code", "number"), [("exit 139", 139, None), ("kill -SEGV $$", None, signal.SIGSEGV)]
)
def test_a_failure_is_told_as_it_was_and_its_outputs_come_back(run, ending, exit_code, number):
    job = run(f"ulimit -c 0; touch log; {ending}")
    assert (job.exit_code, job.signal, changes()) == (exit_code, number, {"log": ""})


def test_on_success_leaves_out_what_a_failed_job_made(run):
    job = run("touch one; exit 2", "when_to_transfer_output = ON_SUCCESS", "transfer_output_files = one, two")
    assert (job.exit_code, job.message, changes()) == (2, None, {})


def test_a_missing_input_is_named_and_the_job_does_not_start(run):
    job = run("echo started", "transfer_input_files = a, zz")
    assert (job.state, job.reason) == ("failed", "launch_failed")
    assert job.message == "cannot transfer the input 'zz': No such file or directory"
    assert Path("out").read_text() == f"broker: job {job.id} could not start: {job.message}\n"


@pytest.mark.parametrize(("own_code", "exit_code"), [(0, 1), (3, 3)])
def test_a_missing_output_fails_the_job_and_the_others_come_back(run, own_code, exit_code):
    job = run(f"touch one three; exit {own_code}", "transfer_output_files = one, two, three")
    assert (job.state, job.exit_code, sorted(changes())) == ("failed", exit_code, ["one", "three"])
    assert job.message == "cannot transfer the output 'two': No such file or directory"
    assert job.message in Path("out").read_text()


def test_tasks_keep_apart_and_odd_names_stay_names(run):
    name = "$(DOLLAR)(touch x) '%j' é"
    for folder in ("t0", "t1"):
        Path(folder).mkdir()
        Path(folder).chmod(0o777)
        Path(folder, "$(touch x) '%j' é").write_text(folder)
    job = run(
        'cat *é > work; echo " $1" >> work',
        "initialdir = t$(Process)",
        "arguments = $(Cluster)",
        f"transfer_input_files = {name}",
        'transfer_output_remaps = "work = ../result.$(Cluster).$(Process)"',
        queue="queue 2",
    )
    results = {name: text for name, text in changes().items() if name.startswith("result")}
    assert results == {f"result.{job.id}.{n}": f"t{n} {job.id}\n" for n in (0, 1)}


def test_a_job_gets_signals_itself_and_returns_nothing_once_cancelled(submit, slurm):
    job = submit("trap 'echo got' USR1; trap 'exit 0' TERM; touch half; echo up; while :; do sleep .02; done")
    wait_until(lambda: os.path.exists("out") and Path("out").read_text(), "the job runs")
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: "got" in Path("out").read_text(), "the signal arrives")
    slurm("scancel", job)
    assert (slurm.client.wait(job, timeout_s=60).state, changes()) == ("cancelled", {})


def test_the_copy_of_the_executable_runs_and_the_job_names_the_original(run, slurm):
    job = run('echo "$0" "$1"', f"arguments = {Path('run.sh').absolute()}")
    assert Path("out").read_text().split() == ["./run.sh", str(Path("run.sh").absolute())]
    assert slurm.client.show(job.id).command[0] == str(Path("run.sh").absolute())


def test_a_job_that_may_expect_to_run_in_place_loses_no_results(run):
    program = Path("bin/run").absolute()
    program.parent.mkdir()
    program.write_text('#!/bin/sh\nmkdir -p results/deep; echo "$0" > results/deep/answer; rm a\n')
    program.chmod(0o755)
    run("", "should_transfer_files =", "executable = bin/run", "transfer_input_files = a, d")
    assert changes() == {"bin/run": program.read_text(), "results/deep/answer": f"{program}\n"}
