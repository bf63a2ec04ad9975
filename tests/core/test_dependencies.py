import pytest

from broker_daemon.model.errors import BrokerError
from tests.support.scenario import Scenario


@pytest.mark.parametrize("in_history", [False, True])
@pytest.mark.parametrize(
    ("condition", "exit_code", "runs"),
    [
        ("success", 0, True),
        ("success", 1, False),
        ("failure", 0, False),
        ("failure", 1, True),
        ("any", 1, True),
    ],
)
def test_conditions(condition, exit_code, runs, in_history):
    world = Scenario().host("a")
    parent = world.submit()
    if in_history:
        world.finish(parent, exit_code)
    child = world.submit(after=[f"{condition}:{parent}"])
    if not in_history:
        world.restart()
        assert world.running() == {parent}
        world.finish(parent, exit_code)
    assert (child in world.running()) == runs
    if not runs:
        job = world.job(child)
        assert (job.state, job.outcome.reason) == ("cancelled", "dependency")
        assert f"job {parent}" in job.outcome.message


def test_a_failure_cancels_a_long_chain():
    world = Scenario().host("a")
    first = last = world.submit()
    for _ in range(1500):
        last = world.submit(after=[last])
    world.finish(first, 1)
    assert world.job(last).state == "cancelled"


def test_a_job_waits_for_all_that_it_names_even_one_task():
    world = Scenario().host("a", cpus=8)
    array, single = world.submit(array="1-2"), world.submit()
    child = world.submit(after=[f"{array}_2", single])
    world.finish(single)
    assert child not in world.running()
    world.finish(f"{array}_2")
    assert world.running() == {f"{array}_1", child}


def test_arrays_follow_each_other_task_by_task():
    world = Scenario().host("a", cpus=16)
    world.submit(array="1-4")
    world.finish("1_1")
    world.submit(array="1-4", after=["each:1"])
    assert world.running() == {"1_2", "1_3", "1_4", "2_1"}
    world.ask("jobs/hold", ids=["2_4"])
    world.ask("jobs/release", ids=["2_4"])
    world.restart()
    world.finish("1_3")
    world.finish("1_2", 1)
    assert world.running() == {"1_4", "2_1", "2_3"}
    assert "task 1_2" in world.task("2_2").outcome.message
    world.finish("1_4")
    assert "2_4" in world.running()


def test_task_by_task_needs_a_counterpart_for_each():
    world = Scenario()
    world.submit(array="1-3")
    with pytest.raises(BrokerError, match="no task 4"):
        world.submit(array="1-4", after=["each:1"])


def test_a_requeued_pipeline_keeps_its_order():
    world = Scenario().host("a")
    parent = world.submit()
    child = world.submit(after=[parent])
    world.finish(parent, 1)
    world.ask("jobs/requeue", ids=[child, parent])
    assert world.running() == {parent}
    world.finish(parent)
    assert world.running() == {child}
