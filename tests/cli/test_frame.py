"""What holds for every command, with no site running."""

import os
import subprocess
import sys

import pytest

from broker_daemon import __version__
from broker_daemon.cli import common
from broker_daemon.cli.commands import SECTIONS
from tests.support.commands import Commands

NAMES = [name for section in SECTIONS.values() for name, _, _ in section]


@pytest.fixture
def broker(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("BROKER_CONFIG", str(tmp_path / "absent.toml"))
    monkeypatch.delenv("BROKER_JOB_ID", raising=False)
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


@pytest.mark.parametrize("name", NAMES)
def test_each_command_is_listed_and_has_help(broker, name):
    assert f"\n  {name} " in broker("--help")
    assert broker(name, "--help").startswith(f"Usage: broker {name} ")


def test_help_is_also_a_command(broker):
    assert broker("help") == broker("--help")
    assert broker("help", "jobs") == broker("jobs", "--help")


def test_version(broker):
    assert broker("--version") == f"broker {__version__}"


@pytest.mark.parametrize(
    ("typed", "offered"), [("broker re", "requeue"), ("broker submit --ret", "--retries")]
)
def test_completion(broker, monkeypatch, typed, offered):
    monkeypatch.setenv("_BROKER_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert offered in broker().split()


@pytest.mark.parametrize(
    "words", ["--config my.toml jobs", "jobs --config my.toml", "ads list --config my.toml"]
)
def test_config_goes_before_or_after_the_command(broker, words):
    result = broker.attempt(*words.split())
    assert result.code == 1
    assert "my.toml: No such file" in result.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sbumit"], "Did you mean 'submit'"),
        (["submit"], "Error: Give a script, or a command"),
        (["submit", "--mem", "4X", "--", "true"], "'4X' is not a size"),
        (["submit", "--time", "90", "--", "true"], "has no unit"),
        (["submit", "--cpus", "0", "--", "true"], "--cpus"),
        (["submit", "--after", "", "--", "true"], "would start at once"),
        (["submit", "--env", "A", "--", "true"], "NAME=VALUE"),
        (["submit", "--asset", "matlab=some", "--", "true"], "whole number"),
        (["submit", "--signal", "USR9@1m", "--", "true"], "is not a signal"),
        (["submit", "--max-running", "2", "--", "true"], "needs --array"),
        (["submit", "--array", "5-1%2", "--", "true"], "must run upwards"),
        (["cancel"], "Say which jobs"),
        (["cancel", ""], "is not a job id"),
        (["cancel", "--state", "pending", "--name", ""], "cannot be empty"),
        (["cancel", "9-3"], "must run upwards"),
        (["jobs", "--state", "runing"], "Did you mean 'running'"),
        (["jobs", "--mine", "--user", "bo"], "not both"),
        (["logs", "abc"], "is not a job id"),
        (["show", "abc"], "is not a job id"),
        (["wait"], "Give job ids"),
        (["requeue"], "Only inside a job"),
        (["update", "1"], "what to change"),
        (["history", "--since", "03/04"], "is not a time"),
        (["drain", "n[1-"], "is not a list of hosts"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(broker, words, cause):
    result = broker.attempt(*words)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["sh", "-c", "true"], "put -- before it"), (["absent.sh"], "No such file"), (["."], "Is a directory")],
)
def test_what_is_not_a_script_is_refused(broker, words, cause):
    result = broker.attempt("submit", *words)
    assert result.code == 1
    assert cause in result.err


def test_a_bug_shows_no_traceback(broker, monkeypatch):
    monkeypatch.delenv("BROKER_TRACEBACK", raising=False)
    monkeypatch.setattr(common, "run", lambda work: 1 / 0)
    result = broker.attempt("status")
    assert result.code == 1
    assert result.err.count("\n") == 1 and "ZeroDivisionError" in result.err


def test_a_closed_pipe_ends_the_command_quietly(broker):
    reader, writer = os.pipe()
    os.close(reader)
    with broker.spawn("--version", stdout=writer, env={**os.environ, "PYTHONUNBUFFERED": ""}) as process:
        os.close(writer)
        assert process.stderr.read() == b""
    assert process.returncode == 1


def test_everyday_commands_import_nothing_heavy(broker):
    program = (
        "import sys; from broker_daemon.cli.main import run_command_line as run;"
        "run(['submit', '--cpus', '1', '--', 'true']); run(['jobs']); run(['status']); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "broker_daemon.cli.submit" in loaded
    heavy = {"rich", "pydantic", "amqtt", "psutil", "sqlite3", "broker_daemon.classad", "broker_daemon.core"}
    assert not heavy.intersection(loaded)
