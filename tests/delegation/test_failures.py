import pytest

from broker_daemon.core.delegation import loans
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Reason
from tests.delegation.federation import delegated, pair


def agree(a, b):
    ours, theirs = a.peer("b"), b.peer("a")
    return (ours.delegated, ours.borrowed_core_s) == (theirs.foreign, theirs.lent_core_s)


def obey_stop(world, site, job_id):
    assert site.hosts[f"{site.name}1"].stopped
    site.finish(job_id, None, Reason.SIGNAL, stopped=True)
    world.settle()


def granted_and_unsent(world, origin):
    job = origin.submit(sites=["any"])
    world.step(), world.step()
    [grant] = [message for batch in world.under_way for message in batch]
    world.under_way.clear()
    return job, grant


def test_a_grant_is_repeated_after_a_restart_and_taken_once():
    world, a, b = pair()
    _, grant = granted_and_unsent(world, a)
    a.restart()
    world.settle()
    b.restart()
    world.deliver(*grant)
    assert (b.running(), b.peer("a").foreign) == ({"1"}, 1)


def test_a_grant_that_comes_after_its_cancel_never_runs():
    world, a, b = pair()
    job, grant = granted_and_unsent(world, a)
    a.ask("jobs/cancel", ids=[job])
    world.settle()
    b.restart()
    world.deliver(*grant)
    assert (a.job(job).state, b.running(), b.peer("a").foreign) == ("cancelled", set(), 0)


def test_a_late_grant_is_judged_afresh_and_its_refusal_returns_the_job():
    world, a, b = pair()
    job, _ = granted_and_unsent(world, a)
    b.advance(6)
    b.submit(cpus=4)
    world.advance(10)
    assert a.job(job).state == "pending" and "declined" in a.why(job)
    a.finish("1")
    assert a.running() == {job}


def test_cancel_and_requeue_wait_for_the_peer_to_stop_the_job():
    world, a, b = pair()
    job = delegated(world, a)
    a.ask("jobs/requeue", ids=[job])
    a.finish("1")
    world.settle()
    assert not a.running()
    obey_stop(world, b, "1")
    assert a.running() == {job}
    other = delegated(world, a, cpus=4)
    a.ask("jobs/cancel", ids=[other])
    world.settle()
    assert a.job(other).state == "delegated"
    obey_stop(world, b, "2")
    assert a.job(other).state == "cancelled"


def test_silence_never_returns_a_job_but_an_admin_can():
    world, a, b = pair()
    job = delegated(world, a)
    with pytest.raises(BrokerError, match="answers"):
        a.ask("peers/reclaim", site="b", login="user.admin")
    world.cut.add("b")
    a.finish("1")
    world.advance(600)
    assert not a.running() and "unreachable" in a.why(job)
    assert a.ask("peers/reclaim", site="b", login="user.admin").changed == 1
    assert a.running() == {job}
    world.cut.clear()
    world.advance(10)
    obey_stop(world, b, "1")
    assert a.job(job).state == "running" and agree(a, b) and a.peer("b").borrowed_core_s == 610


def test_an_end_outlives_the_peers_history():
    world, a, b = pair()
    job = delegated(world, a)
    world.cut.add("a")
    world.advance(5)
    b.finish("1")
    world.settle()
    b.database.executescript("DELETE FROM jobs; DELETE FROM tasks")
    world.cut.clear()
    world.advance(10)
    assert a.job(job).state == "succeeded" and agree(a, b)


def test_a_restored_peer_neither_reruns_nor_returns_a_grant_that_it_forgot():
    world, a, b = pair()
    backup = b.back_up()
    world.advance(1)
    job, grant = granted_and_unsent(world, a)
    world.deliver(*grant)
    b.finish("1")
    world.under_way.clear()
    b.restore(backup)
    world.settle()
    assert (a.job(job).state, a.job(job).outcome.reason, b.running()) == ("failed", Reason.HOST_LOST, set())
    assert agree(a, b)


def test_a_restored_origin_finds_its_job_at_the_peer():
    world, a, b = pair()
    b.submit(cpus=4)
    job = delegated(world, a)
    backup = a.back_up()
    b.finish("1")
    world.advance(1)
    a.restore(backup)
    assert a.job(job).state == "held"
    world.settle()
    b.finish("2")
    world.settle()
    assert a.job(job).state == "succeeded" and agree(a, b)


def test_a_job_that_a_restored_origin_never_knew_is_left_to_finish():
    world, a, b = pair()
    backup = a.back_up()
    world.advance(1)
    delegated(world, a)
    a.restore(backup)
    world.advance(40)
    assert b.running() == {"1"} and not b.hosts["b1"].stopped and agree(a, b)


def test_a_peer_that_is_struck_from_the_settings_still_hears_how_its_jobs_end():
    world, a, b = pair()
    job = delegated(world, a)
    b.settings["peers"] = {}
    b.restart()
    b.finish("1")
    world.advance(10)
    assert a.job(job).state == "succeeded"
    assert (a.peer("b").state, a.peer("b").reason) == ("refusing", "Its settings have no table [peers.a].")


def test_an_order_to_stop_an_unwanted_job_does_not_echo():
    world, a, b = pair()
    delegated(world, a)
    world.cut.add("b")
    world.advance(40)
    a.ask("peers/reclaim", site="b", login="user.admin")
    a.ask("jobs/hold")
    world.cut.clear()
    world.delivered.clear()
    world.advance(10)  # in which the job takes its time to stop
    assert b.hosts["b1"].stopped and len(world.said("follows")) <= 3


def restored_while_its_job_is_at_a_silent_peer():
    world, a, b = pair()
    b.submit(cpus=4)
    job, homebound = delegated(world, a), a.submit()
    backup = a.back_up()
    b.finish("1")
    world.advance(1)
    world.cut.add("b")
    a.restore(backup)
    a.finish("1")
    return world, a, b, job, homebound


@pytest.mark.parametrize("operation", ["jobs/release", "jobs/requeue"])
def test_a_restored_job_stays_held_until_its_peers_have_answered(operation):
    world, a, b, job, homebound = restored_while_its_job_is_at_a_silent_peer()
    a.restart()
    assert "may be at site b" in a.ask(operation, ids=[job]).problems[0]
    assert not a.ask("jobs/release", ids=[homebound]).problems
    assert (a.running(), b.running()) == ({homebound}, {"2"})
    world.cut.clear()
    world.advance(10)
    a.restart()
    assert a.job(job).state == "delegated" and not a.ask(operation, ids=[job]).problems
    assert a.running() == {homebound}


def test_reclaiming_frees_the_restored_jobs_that_waited_for_a_peers_answer():
    world, a, _, job, _ = restored_while_its_job_is_at_a_silent_peer()
    world.advance(10)
    assert not a.ask("peers/reclaim", site="b", login="user.admin").problems
    a.ask("jobs/release", ids=[job])
    assert a.running() == {job}


def test_a_restored_job_is_not_requeued_while_a_peer_has_a_forgotten_attempt_of_it():
    world, a, b, job, _ = restored_while_its_job_is_at_a_silent_peer()
    a.ask("jobs/cancel", ids=[job])
    world.cut.clear()
    world.advance(10)
    assert "still at site b" in a.ask("jobs/requeue", ids=[job]).problems[0]
    obey_stop(world, b, "2")
    world.advance(10)
    assert a.ask("jobs/requeue", ids=[job]).changed == 1


def test_every_lost_end_is_made_up_for_though_tasks_are_followed_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(loans, "FOLLOWED_AT_ONCE", 1)
    world, a, b = pair()
    job = delegated(world, a, array="1-4")
    for task in b.running():
        b.finish(task)
    world.under_way.clear()
    assert a.job(job).state == "delegated"
    world.advance(10)
    assert a.job(job).state == "succeeded"
