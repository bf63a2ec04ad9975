import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Reason
from tests.support.scenario import Scenario


def test_a_cancelled_job_holds_its_cpus_until_it_has_gone():
    world = Scenario().host("a", cpus=1)
    first, second = world.submit(), world.submit()
    world.ask("jobs/cancel", ids=[first])
    assert world.hosts["a"].stopped
    assert (world.job(first).state, world.running()) == ("running", {first})
    world.finish(first, None, Reason.SIGNAL)
    assert (world.job(first).state, world.running()) == ("cancelled", {second})


def test_only_the_owner_and_admins_steer():
    world = Scenario()
    job = world.submit()
    assert world.ask("jobs/cancel", ids=[job, 99], login="user.bo").problems == [
        "Job 1 belongs to ann.",
        "There is no job 99.",
    ]
    with pytest.raises(BrokerError, match="Only ann"):
        world.ask("jobs/cancel", owner="ann", login="user.bo")
    assert world.ask("jobs/cancel", login="user.bo").changed == 0
    assert world.ask("jobs/cancel", ids=[job], login="user.admin").changed == 1
    assert world.database.execute("SELECT admin, operation FROM audit").fetchall() == [
        ("admin", "jobs/cancel")
    ]


def test_cancel_by_name_and_state():
    world = Scenario().host("a", cpus=1)
    jobs = [world.submit(name=name) for name in ("fit[1]", "fit[2]", "plot")]
    world.ask("jobs/cancel", name="fit[*", states=["pending"])
    assert [world.job(job).state for job in jobs] == ["running", "cancelled", "pending"]


def test_a_million_tasks_make_records_only_as_they_start():
    world = Scenario().host("a")
    world.submit(array="1-1000000%2")
    world.ask("jobs/cancel", ids=["1_[3-500000]"])
    world.finish("1_1")
    assert world.running() == {"1_2", "1_500001"}
    world.ask("jobs/cancel", ids=[1])
    assert world.job(1).cancelled == 999_997
    assert world.database.execute("SELECT count(*) FROM tasks").fetchone() == (3,)


def test_hold_and_release_of_jobs_and_single_tasks():
    world = Scenario().host("a")
    world.submit(array="1-3", hold=True)
    world.ask("jobs/release", ids=["1_2"])
    world.restart()
    assert world.running() == {"1_2"}
    assert world.ask("jobs/hold", ids=["1_2"]).problems == ["Job 1_2 is not waiting."]
    world.finish("1_2")
    assert world.job(1).state == "held"
    world.ask("jobs/release", ids=[1])
    assert world.running() == {"1_1", "1_3"}


def test_rerunning_only_the_failed_tasks():
    world = Scenario().host("a")
    world.submit(array="1-3")
    for index, code in ((1, 0), (2, 7), (3, 0)):
        world.finish(f"1_{index}", code)
    assert (world.job(1).state, world.job(1).outcome.exit_code) == ("failed", 7)
    world.ask("jobs/requeue", ids=[1], only="failed")
    assert world.running() == {"1_2"}
    world.finish("1_2")
    assert (world.job(1).state, world.job(1).succeeded, world.task("1_2").attempt.number) == (
        "succeeded",
        3,
        2,
    )


def test_a_job_that_requeues_itself_and_fails_runs_again():
    world = Scenario().host("a")
    job = world.submit()
    world.ask("jobs/requeue", ids=[job])
    world.finish(job, 255)
    assert (world.job(job).state, world.task(job).attempt.number) == ("running", 2)


def test_an_update_is_judged_like_an_offer_and_can_start_the_job():
    world = Scenario().host("a", cpus=4)
    world.submit(cpus=2)
    job = world.submit(cpus=4)
    with pytest.raises(BrokerError, match="policy fits"):
        world.ask("jobs/update", id=job, cpus=5)
    world.ask("jobs/update", id=job, cpus=2)
    assert job in world.running()


def test_only_an_admin_extends_a_running_job():
    world = Scenario().host("a")
    job = world.submit(time="1h")
    with pytest.raises(BrokerError, match="Only an admin"):
        world.ask("jobs/update", id=job, time="2h")
    world.ask("jobs/update", id=job, time="2h", login="user.admin")
    assert [start.time_limit_s for start in world.hosts["a"].running.values()] == [7200]


@pytest.mark.parametrize(("verb", "pages"), [("cancel", [4, 1, None]), ("hold", [4, 6, None])])
def test_steering_by_name_can_go_a_page_at_a_time(verb, pages):
    world = Scenario()
    for name in ("fit", "plot", "fit", "fit", "fit", "fit"):
        world.submit(name=name)
    page, changed = None, []
    for next_page in pages:
        answer = world.ask(f"jobs/{verb}", name="fit", limit=2, page=page)
        page = answer.next_page
        assert page == next_page
        changed.append(answer.changed)
    assert changed == [2, 2, 1]
    assert [job for job in range(1, 7) if world.job(job).state == "pending"] == [2]
