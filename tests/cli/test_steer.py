from pathlib import Path

from tests.support.mosquitto import wait_until


def held(broker, name="held", *options):
    return broker("submit", "--hold", "--name", name, *options, "--", "true")


def running(broker, line="touch started; sleep 60", *options):
    job = broker("submit", *options, "--", "sh", "-c", line)
    wait_until(Path("started").exists, "the job to start")
    return job


def test_cancel_by_id_range_name_and_state(broker):
    jobs = [held(broker, name) for name in ("a", "b", "c", "sweep-1", "sweep-2", "kept")]
    busy = running(broker, "touch started; sleep 60", "--name", "sweep-3")
    assert broker("cancel", jobs[0]) == "Cancelled 1 job."
    assert broker("cancel", f"{jobs[0]}-{jobs[2]}") == "Cancelled 2 jobs."
    assert broker("cancel", "--name", "sweep-*", "--state", "HELD,pending") == "Cancelled 2 jobs."
    assert list(broker.states(*jobs, busy).values()) == ["cancelled"] * 5 + ["held", "running"]
    assert broker.json("cancel", "--all") == {"changed": 2, "problems": []}
    assert broker.ended(busy)["state"] == "cancelled"


def test_a_wrong_id_is_named_and_the_others_are_still_steered(broker):
    job = held(broker)
    result = broker.attempt("cancel", f"999999,{job}")
    assert (result.code, result.out) == (1, "Cancelled 1 job.\n")
    assert "999999" in result.err


def test_part_of_a_million_tasks(broker):
    job = held(broker, "vast", "--array", "1-1000000")
    broker("cancel", f"{job}_[3-1000000]")
    broker("release", job)
    assert broker.ended(job)["tasks"] == {"succeeded": 2, "cancelled": 999_998}


def test_hold_update_release(broker):
    blocker = running(broker, "touch started; sleep 60", "--exclusive")
    job = broker("submit", "--", "true")
    broker("hold", job)
    broker("update", job, "--cpus", 2, "--mem", "64M", "--priority", 4, "--name", "renamed")
    broker("cancel", blocker)
    broker.ended(blocker)
    shown = broker.json("show", job)
    assert (shown["state"], shown["priority"], shown["name"]) == ("held", 4, "renamed")
    broker("release", job)
    ended = broker.ended(job)
    assert (ended["state"], ended["cpus"], ended["memory_mb"]) == ("succeeded", 2, 64)


def test_of_a_running_job_only_the_limit_can_change(broker):
    job = running(broker, "touch started; sleep 60", "--time", "1h")
    broker("update", job, "--time", "2h")
    assert broker.json("show", job)["time_limit_s"] == 7200
    result = broker.attempt("update", job, "--cpus", 2)
    assert result.code == 1 and "is running" in result.err


def test_signal(broker):
    job = running(broker, "trap 'exit 42' USR2; touch started; sleep 60 & wait")
    broker("signal", "sigusr2", job)
    assert broker.ended(job)["exit_code"] == 42


def test_drain_resume_and_audit(broker):
    host = broker.json("hosts")[0]["name"]
    broker("drain", host, "--reason", "new \x1b[31mdisk")
    job = broker("submit", "--", "true")
    assert r"new \x1b[31mdisk" in broker("hosts")
    assert broker.states(job) == {job: "pending"}
    broker("resume", host)
    broker("wait", job)
    assert [entry["operation"] for entry in broker.json("audit", "-n", 2)] == ["hosts/resume", "hosts/drain"]
    assert "hosts/drain" in broker("audit")


def test_a_live_host_is_not_forgotten(broker):
    host = broker.json("hosts")[0]["name"]
    result = broker.attempt("forget", host)
    assert result.code == 1 and host in result.err


def test_steering_many_jobs_takes_several_requests(broker, monkeypatch):
    monkeypatch.setattr("broker_daemon.client.steering._JOBS_AT_ONCE", 3)
    Path("lines").write_text("true\n" * 8)
    ids = broker("submit", "--hold", "--name", "many", "--commands", "lines").split()
    assert list(broker.states(f"{ids[1]}-{ids[3]}", f"{ids[6]}-{10**17}")) == [*ids[1:4], *ids[6:]]
    assert broker("update", *ids, "--mem", "7M") == "Updated 8 jobs."
    assert broker.json("cancel", "--name", "many") == {"changed": 8, "problems": []}


def test_cancelling_a_long_pipeline_starts_none_of_it(broker):
    Path("lines").write_text("true\n" * 1000)
    ids = broker("submit", "--hold", "--commands", "lines").split()
    alert = broker("submit", "--after", f"failure:{ids[0]}", "--", "true")
    assert broker("cancel", f"{ids[0]}-{alert}") == "Cancelled 1,001 jobs."
    assert broker.json("show", alert)["started_ms"] is None
