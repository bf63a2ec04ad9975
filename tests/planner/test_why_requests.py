"""`why` and dry runs through the whole core, and then through the commands on a running site."""

import pytest

from broker_daemon.model.errors import BrokerError, Code
from tests.support.scenario import Scenario


@pytest.fixture
def world():
    return Scenario().host("n1", cpus=4)


def why(world, job_id, login="user.ann"):
    return " ".join(world.ask("jobs/why", id=job_id, login=login).reasons)


def test_the_fields_of_a_suggested_change_are_an_update_that_starts_the_job(world):
    world.submit(cpus=3, time="3h")
    job = world.submit(cpus=2, time="1h", login="user.bob")
    explanation = world.ask("jobs/why", id=job, login="user.bob")
    assert (explanation.id, explanation.state, explanation.is_planned) == (job, "pending", True)
    world.ask("jobs/update", id=job, login="user.bob", **explanation.changes[0].fields)
    assert job in world.running()


def test_jobs_outside_the_queue_say_where_they_are(world):
    running, held = world.submit(), world.submit(hold=True)
    after = world.submit(after=[running, f"failure:{held}"])
    assert why(world, running) == "It does not wait: it runs on n1."
    assert why(world, held) == f"It is held. `broker release {held}` lets it start."
    assert why(world, after) == f"It waits for job {running} to succeed and job {held} to fail."
    world.finish(running)
    assert "it has succeeded" in why(world, running)


def test_a_retry_says_how_long_it_backs_off(world):
    job = world.submit(retries=1)
    world.finish(job, exit_code=1)
    assert why(world, job) == "An attempt failed. The next may start in 5s."


def test_the_tasks_of_an_array_are_told_apart(world):
    throttled = world.submit(array="1-5%1")
    following = world.submit(array="1-5", after=[f"each:{throttled}"])
    wide = world.submit(array="1-3", cpus=3)
    world.finish(f"{throttled}_1")
    assert "it has succeeded" in why(world, f"{throttled}_1")
    assert "runs on n1" in why(world, f"{wide}_1")
    assert why(world, f"{following}_4") == f"It waits for the same task of job {throttled} to succeed."
    assert why(world, wide).startswith("Its tasks: 1 running, 2 yet to start.")
    assert why(world, f"{wide}_3").startswith(f"Task {wide}_2 goes first.")


def test_a_throttled_array_says_so(world):
    array = world.submit(array="1-5%2")
    assert why(world, array) == why(world, f"{array}_5") == "The array may run 2 tasks at once, and does."


@pytest.mark.parametrize("job_id", ["99", "1_7", "2_0"])
def test_an_unknown_job_or_task_is_not_found(world, job_id):
    world.submit(array="1-2")
    world.submit()
    with pytest.raises(BrokerError) as refusal:
        why(world, job_id)
    assert refusal.value.code is Code.NOT_FOUND


def test_nothing_of_another_users_command_environment_or_requirements_is_told(world):
    secrets = {
        "command": ["secret"],
        "environment": {"A": "secret"},
        "require": 'Name != "secret"',
        "name": "secret",
    }
    world.submit(cpus=3, time="1h", **secrets)
    wide = world.submit(cpus=4, time="1h", **secrets)
    own = world.submit(cpus=2, time="9h", login="user.bob")
    for job in (wide, own):
        assert "secret" not in repr(world.ask("jobs/why", id=job, login="user.bob"))
    assert "secret" in repr(world.ask("jobs/why", id=wide, login="user.admin"))


def test_a_dry_run_takes_no_id_and_is_refused_where_the_job_would_be(world):
    answer = world.ask("jobs/dry-run", command=["work"])
    assert answer.starts_now and answer.notes
    assert not world.ask("jobs/dry-run", command=["work"], hold=True).starts_now
    with pytest.raises(BrokerError, match="the largest has 4"):
        world.ask("jobs/dry-run", command=["work"], cpus=5)
    assert (world.running(), world.submit()) == (set(), "1")


def test_following_the_printed_advice_starts_the_job(personal_site):
    site = personal_site
    running = site.broker("submit", "--cpus", "3", "--time", "1h", "--", "sleep", "600").stdout.strip()
    try:
        dry_run = site.broker("submit", "--dry-run", "--cpus", "2", "--", "true").stdout
        job = site.broker("submit", "--cpus", "2", "--", "true").stdout.strip()
        printed = site.broker("why", job).stdout
        assert printed.splitlines()[1:] == dry_run.splitlines()[1:]
        assert "Planned start: " in printed and "With --cpus 1 it would start at once." in printed
        site.broker("update", job, "--cpus", "1")
        site.broker("wait", job)
        assert site.json("why", job)["state"] == "succeeded"
    finally:
        site.broker("cancel", running)
        site.broker("wait", running, check=False)
