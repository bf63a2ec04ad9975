"""News that is late or out of order, and clocks that jump."""

import pytest
from msgspec.structs import replace

from broker_daemon.core.events import Turn
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.model.principals import Principal
from broker_daemon.protocol.agents import Exit
from tests.support.scenario import Scenario

DAY_MS = 86_400_000


def report_exit(world, name, outcome, **fields):
    attempt, _ = world.hosts[name].running.popitem()
    world.report(name, exits=[Exit(attempt, outcome, **fields)])


def test_a_clock_that_is_set_back_does_not_delay_a_retry():
    world = Scenario().host("a")
    job = world.submit(retries=1)
    world.finish(job, 1)
    world.now_ms -= DAY_MS
    world.advance(5)
    assert world.running() == {job}


def test_a_clock_that_is_set_forward_does_not_lose_a_job_at_a_restart():
    world = Scenario().host("a")
    job = world.submit(time="2h")
    world.hosts["a"].is_reachable = False
    world.now_ms += DAY_MS
    world.restart()
    world.advance(3600, step_s=100)
    assert world.job(job).state == "running"


def test_the_limit_of_a_job_never_seen_running_counts_from_the_end_of_the_lease():
    world = Scenario().host("a")
    job = world.submit(time="1h")
    world.hosts["a"].is_reachable = False
    world.advance(3600 + 1100, step_s=100)
    assert world.job(job).state == "running"
    world.advance(200, step_s=100)
    assert world.job(job).outcome.reason == "host_lost"


def test_the_limit_of_a_running_job_can_only_grow():
    world = Scenario().host("a")
    job = world.submit(time="1h")
    with pytest.raises(BrokerError, match="can only grow"):
        world.ask("jobs/update", id=job, time="1m", login="user.admin")
    assert world.task(job).attempt.time_limit_s == 3600


def test_a_farewell_that_was_overtaken_does_not_close_the_host():
    world = Scenario().host("a")
    farewell = replace(world.hosts["a"].report(leaving=True), clock_ms=1000)
    for report in (replace(world.hosts["a"].report(), clock_ms=2000), farewell):
        world.ask("hosts/report", report, login="host.a")
    assert world.ask("hosts/list").hosts[0].state == "idle"


@pytest.mark.parametrize(("stopped", "state"), [(False, "succeeded"), (True, "failed")])
def test_a_command_that_finished_by_itself_outranks_trouble_on_a_second_host(stopped, state):
    world = Scenario().host("a").host("b")
    job = world.submit(resources=["/host=2/core=1"])
    first, second = (grant.host for grant in world.task(job).attempt.grants)
    report_exit(world, second, Outcome(Reason.TIMEOUT))
    report_exit(world, first, Outcome(Reason.EXIT, 0), stopped=stopped)
    assert world.job(job).state == state


def test_an_array_follows_a_parent_that_ended_and_was_requeued():
    world = Scenario().host("a")
    parent = world.submit(array="1-1")
    follower = world.submit(array="1-1", after=[f"each:{parent}"], hold=True)
    world.finish(f"{parent}_1")
    world.ask("jobs/requeue", ids=[parent])
    world.ask("jobs/release", ids=[follower])
    world.finish(f"{parent}_1")
    assert world.running() == {f"{follower}_1"}


def test_a_host_is_not_silent_while_its_messages_wait_for_a_turn():
    world = Scenario().host("a")
    job = world.submit(retries=1)
    hour_later = Turn(world.now_ms + 3_600_000, 3_600_000, waiting_logins=[Principal.parse("host.a")])
    assert not world.site.handle(hour_later).changes.tasks
    assert world.site.roster.hosts["a"].in_contact

    [task] = world.site.handle(Turn(hour_later.now_ms + 1000, 3_601_000)).changes.tasks
    assert (str(task.job_id), task.state) == (job, "pending")
