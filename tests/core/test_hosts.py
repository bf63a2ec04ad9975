import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.protocol.agents import Exit
from tests.support.scenario import Scenario

LEASE_S = 1200


def test_a_job_outlives_any_silence_within_its_limit():
    world = Scenario().host("a")
    job = world.submit(time="2h")
    world.report("a")
    world.hosts["a"].is_reachable = False
    world.advance(7000, step_s=100)
    assert world.job(job).state == "running"
    assert world.ask("hosts/list").hosts[0].state == "down"
    world.advance(300, step_s=100)
    assert world.job(job).outcome.reason == "host_lost"


def test_a_leased_job_moves_for_free_and_its_old_attempt_is_fenced():
    world = Scenario().host("a")
    job = world.submit(retries=1)
    old = world.hosts["a"]
    old.is_reachable = False
    world.host("b").advance(LEASE_S - 10)
    assert not world.hosts["b"].running
    world.advance(20)
    assert (len(world.hosts["b"].running), world.task(job).retries_used) == (1, 0)
    [attempt] = old.running
    old.is_reachable = True
    world.advance(10)
    assert old.stopped == {attempt}
    old.running.clear()
    world.report("a", exits=[Exit(attempt, Outcome(Reason.EXIT, 0))])
    assert world.job(job).state == "running"


def test_neither_an_outage_nor_a_clock_jump_ends_a_lease():
    world = Scenario().host("a")
    job = world.submit(retries=1)
    world.hosts["a"].is_reachable = False
    world.now_ms += 10**7
    world.restart()
    world.now_ms += 10**7
    world.host("b").advance(60)
    assert world.task(job).attempt.number == 1


def test_a_reboot_loses_only_jobs_with_no_recorded_exit():
    world = Scenario().host("a")
    ended, lost = world.submit(), world.submit()
    host = world.hosts["a"]
    attempt, _ = host.running
    host.is_reachable = False
    world.advance(60)
    host.journal, host.running, host.is_reachable = "after-reboot", {}, True
    world.report("a", exits=[Exit(attempt, Outcome(Reason.EXIT, 3))])
    assert (world.job(ended).outcome.exit_code, world.job(lost).outcome.reason) == (3, "host_lost")


def test_a_lost_order_is_sent_again():
    world = Scenario().host("a")
    world.hosts["a"].is_reachable = False
    job = world.submit()
    world.hosts["a"].is_reachable = True
    world.advance(10)
    assert (world.running(), world.task(job).attempt.number) == ({job}, 1)


def test_a_host_reports_only_on_its_own_jobs():
    world = Scenario().host("a")
    job = world.submit()
    [attempt] = world.hosts["a"].running
    world.host("b").report("b", exits=[Exit(attempt, Outcome(Reason.EXIT, 0))])
    assert world.job(job).state == "running"


def test_a_drain_survives_a_restart_until_it_is_undone():
    world = Scenario().host("a")
    world.ask("hosts/drain", hosts=["a"], reason="fan", login="user.admin")
    job = world.submit()
    world.restart()
    assert (world.running(), world.ask("hosts/list").hosts[0].reason) == (set(), "fan")
    world.ask("hosts/resume", hosts=["a"], login="user.admin")
    assert world.running() == {job}


def test_only_a_silent_host_can_be_declared_lost():
    world = Scenario().host("a")
    job = world.submit()
    with pytest.raises(BrokerError, match="in contact"):
        world.ask("hosts/drain", hosts=["a"], lost=True, login="user.admin")
    world.hosts["a"].is_reachable = False
    world.advance(60)
    world.ask("hosts/drain", hosts=["a"], lost=True, login="user.admin")
    assert world.job(job).outcome.reason == "host_lost"
    world.ask("hosts/forget", hosts=["a"], login="user.admin")
    assert world.ask("hosts/list").hosts == []


def test_retries_back_off_and_run_out():
    world = Scenario().host("a")
    job = world.submit(retries=2)
    for delay_s in (5, 10):
        world.finish(job, 1)
        world.advance(delay_s - 1)
        assert not world.running()
        world.advance(1)
    world.finish(job, 1)
    assert world.job(job).state == "failed"


def test_a_retry_gets_more_memory_while_a_host_has_it():
    world = Scenario().host("a", memory=4096)
    job = world.submit(memory=1500, retries=5, retry_memory_factor=2)
    world.finish(job, None, Reason.OUT_OF_MEMORY)
    world.advance(5)
    assert world.task(job).attempt.grants[0].resources["memory"] == 3000
    world.finish(job, None, Reason.OUT_OF_MEMORY)
    assert world.job(job).outcome.reason == "out_of_memory"


def test_a_sick_host_is_drained_but_not_for_a_users_typos():
    world = Scenario().host("a")
    for _ in range(5):
        world.finish(world.submit(), None, Reason.LAUNCH_FAILED)
    job = world.submit()
    for _ in range(3):
        world.finish(job, None, Reason.LAUNCH_FAILED, host_fault=True)
    assert world.ask("hosts/list").hosts[0].state == "drained"
    assert world.host("b").running() == {job}


def test_a_job_on_two_hosts_is_stopped_on_one_when_the_other_is_lost():
    world = Scenario().host("a").host("b")
    job = world.submit(resources=["/host=2/core=1"])
    world.hosts["b"].is_reachable = False
    world.advance(60)
    world.ask("hosts/drain", hosts=["b"], lost=True, login="user.admin")
    assert (bool(world.hosts["a"].stopped), world.job(job).state) == (True, "running")
    world.hosts["b"].running.clear()
    world.finish(job, None, Reason.SIGNAL)
    assert world.job(job).outcome.reason == "host_lost"


def test_the_sums_of_the_site_are_those_of_its_list_of_hosts():
    world = Scenario()
    for name in ("idle", "busy", "full", "draining", "drained", "down", "gone"):
        world.host(name)
    for name, cpus in {"busy": 1, "full": 4, "draining": 2, "down": 3}.items():
        world.submit(cpus=cpus, require=f'Name == "{name}"')
    world.host("idle", cpus=8)
    world.ask("hosts/drain", hosts=["draining", "drained"], login="user.admin")
    world.hosts["down"].is_reachable = world.hosts["gone"].is_reachable = False
    world.advance(60)
    world.ask("hosts/forget", hosts=["gone"], login="user.admin")

    status, first = world.ask("site/status"), world.ask("hosts/list", limit=3)
    rest = world.ask("hosts/list", limit=3, page=first.next_page)
    assert [host.name for host in first.hosts + rest.hosts] == sorted(status.hosts)
    assert all(host.state == host.name for host in first.hosts + rest.hosts) and rest.next_page is None
    assert set(status.hosts.values()) == {1}
    assert (status.total["cpus"], status.used["cpus"]) == (24, 7)
