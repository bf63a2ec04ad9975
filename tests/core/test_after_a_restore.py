import pytest

from broker_daemon.core.restoring import distrust
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.protocol.agents import Exit
from broker_daemon.store.rows import statements, write
from tests.support.scenario import Scenario

TWO_HOSTS = ["/host=2/core=1"]


def restore(world, backup):
    world.now_ms += 1000
    later = world.lookups.snapshot().counters
    world.database.deserialize(backup)
    write(world.database, statements(distrust(world.lookups.snapshot(), world.now_ms, later, world.now_ms)))
    world.restart()


def test_a_job_is_not_released_until_every_host_has_reported():
    world = Scenario().host("a")
    job = world.submit(hold=True)
    backup = world.database.serialize()
    world.hosts["a"].is_reachable = False
    restore(world, backup)
    world.restart()
    assert "may be running on host a" in world.ask("jobs/release").problems[0]

    world.hosts["a"].is_reachable = True
    world.report("a")
    assert world.ask("jobs/release").changed == 1
    assert world.running() == {job}


@pytest.mark.parametrize("operation", ["jobs/release", "jobs/requeue"])
def test_a_job_does_not_start_beside_an_attempt_that_the_backup_lacks(operation):
    world = Scenario().host("a").host("b")
    job = world.submit(hold=True, resources=TWO_HOSTS)
    backup = world.database.serialize()
    world.ask("jobs/release")
    restore(world, backup)
    for host in world.hosts.values():
        host.is_reachable = False
    world.restart()
    assert "still runs on host" in world.ask(operation, ids=[job]).problems[0]

    for host in world.hosts.values():
        host.is_reachable = True
    world.restart()
    world.finish(job)
    assert not world.ask(operation, ids=[job]).problems


def test_an_attempt_that_the_backup_lacks_frees_its_other_hosts_when_it_ends():
    world = Scenario().host("a").host("b")
    backup = world.database.serialize()
    world.submit(resources=TWO_HOSTS)
    restore(world, backup)
    assert not world.hosts["b"].stopped
    attempt, _ = world.hosts["a"].running.popitem()
    world.report("a", exits=[Exit(attempt, Outcome(Reason.EXIT, 0))])
    world.report("b")
    assert world.hosts["b"].stopped == {attempt}


def test_a_late_report_does_not_bring_an_ended_attempt_back():
    world = Scenario().host("a")
    job = world.submit(hold=True)
    backup = world.database.serialize()
    world.ask("jobs/release")
    restore(world, backup)
    late = world.hosts["a"].report()
    world.finish(job, reason=Reason.SIGNAL, stopped=True)
    world.ask("hosts/report", late, login="host.a")
    assert world.job(job).state == "held"


def test_an_attempt_that_one_of_its_hosts_has_finished_is_not_ordered_again():
    world = Scenario().host("a").host("b")
    job = world.submit(resources=TWO_HOSTS)
    backup = world.database.serialize()
    world.hosts["b"].running.clear()
    restore(world, backup)
    assert not world.hosts["b"].running
    world.finish(job, stopped=True)
    assert world.job(job).state == "held"


def test_a_command_that_was_stopped_after_the_backup_has_not_succeeded():
    world = Scenario().host("a")
    job = world.submit()
    restore(world, world.database.serialize())
    attempt, _ = world.hosts["a"].running.popitem()
    world.report("a", exits=[Exit(attempt, Outcome(Reason.EXIT, 0), stopped=True)])
    assert world.job(job).state == "held"


def test_a_job_that_was_cancelled_while_its_host_was_away_is_stopped():
    world = Scenario().host("a")
    job = world.submit(hold=True)
    backup = world.database.serialize()
    world.ask("jobs/release")
    world.hosts["a"].is_reachable = False
    restore(world, backup)
    world.ask("jobs/cancel", ids=[job])
    world.hosts["a"].is_reachable = True
    world.report("a")
    assert world.hosts["a"].stopped == world.hosts["a"].running.keys() != set()
