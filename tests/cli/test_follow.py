import csv
import json
import os
import pty
import signal
import time
from datetime import timedelta

from broker_daemon.cli import jobs as jobs_command


def test_a_newcomer_sees_the_job_that_just_ran(broker, monkeypatch):
    done = broker.attempt("submit", "--wait", "--name", "first", "--", "sh", "-c", "exit 3").out.strip()
    waiting = broker("submit", "--hold", "--name", "first", "--", "true")
    header, *rows = (line.split() for line in broker("jobs", "--name", "first").splitlines())
    assert header[:4] == ["ID", "NAME", "USER", "STATE"]
    assert [(row[0], row[3]) for row in rows] == [(done, "failed"), (waiting, "held")]
    assert rows[0][-2:] == ["exit", "3"]

    monkeypatch.setattr(jobs_command, "_RECENT", timedelta(seconds=-1))
    assert list(broker.states("--name", "first")) == [waiting]
    assert list(broker.states("--name", "first", "--all", "--mine")) == [done, waiting]
    assert list(broker.states("--last", 2)) == [done, waiting]
    assert broker.json("jobs", "--user", "nobody") == []


def test_the_tasks_of_an_array(broker):
    job = broker("submit", "--hold", "--array", "1-100", "--", "true")
    broker("release", f"{job}_1")
    broker("wait", f"{job}_1")
    assert broker.states("--tasks", job) == {f"{job}_1": "succeeded", f"{job}_[2-100]": "held"}
    assert "99 held, 1 succeeded" in broker("jobs", job)


def test_a_hostile_name_stays_text(broker):
    name = "=[bold]\x1b[2J\n"
    job = broker("submit", "--wait", "--name", name, "--", "echo", name)
    for words in (["jobs", job], ["show", job], ["history"], ["history", "--csv"]):
        assert r"=[bold]\x1b[2J\n" in broker(*words)
    assert broker.json("show", job)["name"] == name


def test_wait_succeeds_only_if_all_did(broker):
    good, bad = broker("submit", "--", "true"), broker("submit", "--", "false")
    result = broker.attempt("wait", "--json", f"{good}-{bad}")
    assert result.code == 1
    assert [job["exit_code"] for job in json.loads(result.out)] == [0, 1]
    assert result.err == f"Job {bad} failed: exit 1\n"
    assert broker.attempt("wait", good) == broker.attempt("wait", "--all") == (0, "", "")
    assert "999999" in broker.attempt("wait", 999999).err


def test_wait_gives_up_when_told_to(broker):
    job = broker("submit", "--hold", "--", "true")
    result = broker.attempt("wait", "--timeout", "0s", job)
    assert result.code == 1 and "Stopped waiting" in result.err


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_leaves_the_job_alone(broker):
    job = broker("submit", "--hold", "--array", "1-3", "--", "true")
    broker("release", f"{job}_[1-2]")
    ours, theirs = pty.openpty()
    with broker.spawn("wait", job, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        shown = b""
        while b"2/3" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert b"Traceback" not in os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert broker.states(job) == {job: "held"}


def test_history_and_usage_set_used_against_requested(broker):
    since = time.strftime("%Y-%m-%d %H:%M:%S")
    busy = "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done"
    job = broker("submit", "--wait", "--name", "busy", "-c", 2, "--mem", "1G", "--", "sh", "-c", busy)
    (record,) = csv.DictReader(broker("history", "--csv", "--name", "busy", "--since", since).splitlines())
    assert (record["id"], record["cpus"], record["memory_mb"]) == (job, "2", "1024")
    assert 0 < float(record["cpu_s_used"]) < 2 * float(record["elapsed_s"])
    assert "%" in broker("history", "--name", "busy")
    assert (
        broker.json("history", "--until", "yesterday") == broker.json("usage", "--until", "yesterday") == []
    )

    (totals,) = broker.json("usage", "--since", "1h")
    assert totals["cpu_s_held"] >= 2 * float(record["elapsed_s"]) - 0.01
    assert totals["cpu_s_used"] >= float(record["cpu_s_used"]) - 0.01
    assert next(csv.DictReader(broker("usage", "--csv").splitlines()))["tasks"] == str(totals["tasks"])
    assert broker("usage").splitlines()[1].split()[:2] == [record["owner"], str(totals["tasks"])]


def test_status_and_hosts(broker):
    broker("submit", "--hold", "--", "true")
    status = broker("status")
    assert "1 held" in status and "/4, memory" in status
    header, row = broker("hosts", "--attributes", "mytype").splitlines()
    assert header.split()[:3] == ["HOST", "STATE", "CPUS"] and "Machine" in row
    assert broker.json("hosts", "--where", "Cpus > 1000") == []
    assert broker.json("status")["total"]["cpus"] == 4


def test_an_unknown_id_among_known_ones_is_pointed_out(broker):
    job = broker("submit", "--hold", "--", "true")
    result = broker.attempt("jobs", job, 999_999)
    assert (result.code, result.err) == (1, "broker: There is no job 999999.\n")
    assert result.out.splitlines()[1].split()[0] == job
    assert broker.attempt("jobs", f"{job}_9").err == f"broker: There is no job {job}_9.\n"


def test_hosts_can_be_named(broker):
    assert [host["name"] for host in broker.json("hosts", "localhost", "n[1-3]")] == ["localhost"]
    assert broker.json("hosts", "n1") == []
