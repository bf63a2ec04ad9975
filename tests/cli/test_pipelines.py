"""Jobs that wait for others, and second chances."""

import sys
from pathlib import Path


def test_each_condition_starts_or_cancels_its_job(broker):
    good, bad = (broker("submit", "--hold", "--", command) for command in ("true", "false"))
    starts = {good: True, bad: False, f"failure:{bad}": True, f"failure:{good}": False}
    starts |= {f"{good},{bad}": False, f"ANY:{good},{bad}": True}
    followers = {after: broker("submit", "--after", after, "--", "true") for after in starts}
    assert set(broker.states(*followers.values()).values()) == {"pending"}
    broker("release", good, bad)
    ended = {after: broker.ended(job) for after, job in followers.items()}
    assert {after: job["state"] == "succeeded" for after, job in ended.items()} == starts
    assert (ended[bad]["state"], ended[bad]["reason"]) == ("cancelled", "dependency")
    assert f"job {bad}" in ended[bad]["message"]


def test_after_a_job_that_is_already_history(broker):
    first = broker("submit", "--wait", "--", "true")
    assert broker.ended(broker("submit", "--after", first, "--", "true"))["state"] == "succeeded"


def test_arrays_follow_each_other_task_by_task(broker):
    first = broker("submit", "--hold", "--array", "1-3", "--", "sh", "-c", "test $BROKER_TASK_ID != 2")
    second = broker("submit", "--array", "1-3", "--after", f"each:{first}", "--", "true")
    broker("release", f"{first}_3")
    broker("wait", f"{second}_3")
    assert broker.json("show", second)["tasks"] == {"pending": 2, "succeeded": 1}
    broker("release", first)
    assert broker.ended(second)["tasks"] == {"succeeded": 2, "cancelled": 1}


def test_only_the_failed_tasks_run_again(broker):
    line = "echo $BROKER_TASK_ID >> runs; test $BROKER_TASK_ID != 2 -o -e fixed"
    job = broker("submit", "--array", "1-3", "--", "sh", "-c", line)
    assert broker.ended(job)["state"] == "failed"
    Path("fixed").touch()
    broker("requeue", "--failed", job)
    assert broker.ended(job)["state"] == "succeeded"
    assert sorted(Path("runs").read_text().split()) == ["1", "2", "2", "3"]


def test_a_retry(broker):
    job = broker("submit", "--wait", "--retries", 1, "--", "sh", "-c", "test -e tried || ! touch tried")
    assert [attempt["exit_code"] for attempt in broker.json("show", job)["attempts"]] == [1, 0]


def test_a_retry_with_more_memory(broker):
    hog = "import time; kept = b'x' * (80 << 20); time.sleep(0 if open('runs').read() == 'xx' else 60)"
    line = 'printf x >> runs; exec "$0" -c "$1"'
    job = broker("submit", "--mem", "40M", "--retry-mem", 4, "--", "sh", "-c", line, sys.executable, hog)
    ended = broker.ended(job)
    assert [attempt["reason"] for attempt in ended["attempts"]] == ["out_of_memory", "exit"]
    assert (ended["state"], ended["memory_mb"]) == ("succeeded", 160)


def test_a_warned_job_requeues_itself_and_adds_to_its_output(broker):
    Path("job.sh").write_text(
        "echo start\n"
        "test -e saved && exit\n"
        f"trap 'touch saved; {sys.executable} -m broker_daemon requeue >/dev/null' USR1\n"
        "sleep 60 & wait\n"
    )
    job = broker("submit", "--wait", "--time", "60s", "--signal", "usr1@59s", "job.sh")
    assert Path(f"broker-{job}.out").read_text().split().count("start") == 2
    assert len(broker.json("show", job)["attempts"]) == 2
