import json
import os
import subprocess
from codecs import BOM_UTF8
from pathlib import Path

import pytest

from tests.support.commands import Commands


def output_of(job):
    return Path(f"broker-{job}.out").read_bytes()


def test_a_command_runs_here_with_my_environment_and_umask(broker, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    old_umask = os.umask(0o027)
    try:
        job = broker("submit", "--wait", "--", "sh", "-c", "pwd; echo $COLOUR $BROKER_JOB_ID; umask")
    finally:
        os.umask(old_umask)
    assert job.isdecimal()
    assert output_of(job).decode().split() == [os.getcwd(), "red", job, "0027"]


def test_a_script_from_windows_is_copied_at_submission(broker):
    script = Path("job.sh")
    script.write_bytes(BOM_UTF8 + b'#!/bin/sh\r\necho "$1|$2|\xe9"\r\n')
    result = broker.attempt("submit", "--hold", script, "a b", "--cpus")
    job = result.out.strip()
    assert "--cpus comes after the script" in result.err
    script.unlink()
    broker("release", job)
    assert broker.ended(job)["name"] == "job.sh"
    assert output_of(job) == b"a b|--cpus|\xe9\n"


def test_bytes_that_are_not_utf8_reach_the_job_intact(broker, monkeypatch):
    odd = os.fsdecode(b"caf\xe9")
    os.mkdir(odd)
    monkeypatch.setenv("ODD", odd)
    show_both = ("sh", "-c", 'echo "$0" "$ODD"', odd)
    job = broker("submit", "--wait", "--chdir", odd, "--output", f"{odd}.out", "--", *show_both)
    assert Path(odd, f"{odd}.out").read_bytes() == b"caf\xe9 caf\xe9\n"
    assert r"caf\xe9.out" in broker("show", job)


def test_streams_and_variables(broker, monkeypatch):
    monkeypatch.setenv("SECRET", "inherited")
    Path("in").write_text("fed\n")
    options = "--wait --input in -o logs/%x.out -e logs/%x.err --append --name n --clean-env --env SET=%j=1"
    for _ in range(2):
        broker("submit", *options.split(), "--", "sh", "-c", 'cat; echo "$SET$SECRET" >&2')
    assert Path("logs/n.out").read_text() == "fed\nfed\n"
    assert Path("logs/n.err").read_text() == "%j=1\n%j=1\n"


def test_the_request_arrives_as_typed(broker):
    options = "--hold -c 2 --mem 0.25GiB -t 1:30:00 --priority -3 --retries 2 --rank Memory --exclusive"
    attributes = "--attribute Project=alpha --attribute Size=3 --attribute Urgent=True"
    job = broker("submit", *options.split(), *attributes.split(), "--require", "Cpus > 1", "--", "true")
    shown = broker.json("show", job)
    assert (shown["cpus"], shown["memory_mb"], shown["time_limit_s"]) == (2, 256, 5400)
    assert (shown["priority"], shown["retries"], shown["state"]) == (-3, 2, "held")
    assert (shown["require"], shown["rank"]) == ("Cpus > 1", "Memory")
    assert shown["attributes"] == {"Project": '"alpha"', "Size": "3", "Urgent": "true"}


@pytest.mark.parametrize(("line", "code"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_wait_exits_with_the_jobs_code(broker, line, code):
    result = broker.attempt("submit", "--wait", "--json", "--", "sh", "-c", line)
    assert result.code == code
    assert json.loads(result.out)["state"] == "failed"


@pytest.mark.parametrize(
    ("words", "cause"),
    [("-- no-such-program", "no-such-program"), ("--chdir /no/such/folder -- true", "/no/such/folder")],
)
def test_a_job_that_cannot_start_names_the_cause(broker, words, cause):
    result = broker.attempt("submit", "--wait", *words.split())
    assert result.code != 0
    assert "launch_failed" in result.err and cause in result.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--cpus", "9999", "--", "true"], "9999"),
        (["--gpus", "99", "--", "true"], "99"),
        (["--asset", "unicorns=1", "--", "true"], "unicorns"),
        (["--queue", "nowhere", "--", "true"], "nowhere"),
        (["--require", "Memory >", "--", "true"], "Memory >"),
        (["--after", "999999", "--", "true"], "999999"),
        (["--name", "n" * 300, "--", "true"], "name"),
        (["--name", os.fsdecode(b"\xe9"), "--", "true"], "not UTF-8"),
        (["--", "echo", "x" * 9_000_000], "8 MiB"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_refusal_names_its_cause_and_leaves_no_job(broker, words, cause):
    before = list(broker.states("--last", 1))
    result = broker.attempt("submit", *words)
    assert (result.code, result.out) == (1, "")
    assert cause in result.err.replace(",", "")
    assert list(broker.states("--last", 1)) == before


def test_a_dry_run_submits_nothing(broker):
    before = broker.states("--last", 1)
    assert "would start" in broker("submit", "--dry-run", "--", "true")
    assert broker.attempt("submit", "--dry-run", "--cpus", 9999, "--", "true").code == 1
    assert broker.states("--last", 1) == before


def test_an_array_with_steps_and_a_cap(broker):
    alone = "mkdir busy && echo $BROKER_TASK_ID >> seen && rmdir busy"
    job = broker("submit", "--wait", "--array", "1-9:2,20", "--max-running", 1, "--", "sh", "-c", alone)
    assert Path("seen").read_text().split() == ["1", "3", "5", "7", "9", "20"]
    assert broker.json("show", job)["array"] == "1-9:2,20%1"


@pytest.mark.parametrize(
    ("words", "printed"),
    [([], "<%s>"), (["{}", "z"], "<%s><z>"), (["a", "to/{}.png", "f() {}"], "<a><to/%s.png><f() {}>")],
)
def test_a_task_for_each_line(broker, words, printed):
    Path("list").write_bytes(BOM_UTF8 + b"one two\r\n\r\n$(false); 50%j \r\ncaf\xe9")
    job = broker("submit", "--wait", "--each-line", "list", "--", "printf", "<%s>", *words)
    lines = [b"one two", b"$(false); 50%j", b"caf\xe9"]
    assert [output_of(f"{job}_{n}") for n in (1, 2, 3)] == [printed.encode() % line for line in lines]


def test_many_scripts_at_once(broker):
    for name in "abc":
        Path(f"{name}.sh").write_text(f"echo {name}\n")
    jobs = broker("submit", "--wait", "--scripts", "a.sh", "b.sh", "c.sh").split()
    assert [output_of(job) for job in jobs] == [b"a\n", b"b\n", b"c\n"]


def test_one_refused_line_does_not_stop_the_others(broker):
    Path("list").write_text(f"echo a | tr a A\n# a remark\necho {'x' * 2**20}\necho b\n")
    result = broker.attempt("submit", "--wait", "--commands", "list")
    assert result.code == 1
    assert "line 3: " in result.err
    assert [output_of(job) for job in result.out.split()] == [b"A\n", b"b\n"]


def test_commands_from_stdin(broker):
    with broker.spawn("submit", "--wait", "--commands", "-", stdin=-1) as process:
        out, _ = process.communicate(b"true\nexit 3\n")
    assert (process.returncode, len(out.split())) == (3, 2)


def test_on_a_cluster_defaults_are_told_on_stderr_and_others_cannot_steer(cluster_site, capsys):
    broker, mine, theirs = Commands(capsys), cluster_site.config(), cluster_site.config("mallory")
    result = broker.attempt("--config", mine, "submit", "--hold", "--", "echo", "private")
    job = result.out.strip()
    assert job.isdecimal() and "No time limit was given" in result.err
    assert "private" not in broker("show", job, "--config", theirs)
    assert "belongs to" in broker.attempt("cancel", job, "--config", theirs).err
    assert "holds no job of mallory" in broker.attempt("cancel", f"1-{job}", "--config", theirs).err
    assert "admin" in broker.attempt("drain", "n1", "--config", theirs).err
    assert broker("cancel", job, "--config", mine) == "Cancelled 1 job."


def test_a_script_may_share_its_name_with_a_program(broker):
    Path("true").write_text("exit 3\n")
    assert broker.attempt("submit", "--wait", "true").code == 3


def test_a_script_can_wait_by_name_for_one_that_is_submitted_with_it(broker):
    Path("first.sh").write_text("#$ -N prepare -h\ntrue\n")
    Path("second.sh").write_text("#$ -hold_jid prepare\ntrue\n")
    first, second = broker("submit", "--scripts", "first.sh", "second.sh").split()
    assert broker.json("show", second)["after"] == [f"any:{first}"]


def test_signal_steps_is_refused_without_a_signal(broker):
    result = broker.attempt("submit", "--signal-steps", "--", "true")
    assert result.code == 2 and "needs --signal" in result.err


def test_a_script_can_come_on_stdin(broker):
    with broker.spawn("submit", "--wait", "-", "7", stdin=subprocess.PIPE) as process:
        job, _ = process.communicate(b"#BROKER --name piped\nexit $1\n")
    assert (process.returncode, broker.json("show", int(job))["name"]) == (7, "piped")
