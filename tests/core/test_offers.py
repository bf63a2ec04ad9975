import pytest

from broker_daemon.config.policies import PolicySettings, build_chains
from broker_daemon.core.settings import JobSettings
from broker_daemon.model.errors import BrokerError, Code
from tests.support.scenario import Scenario


def accepting(*policies):
    return Scenario(chains=build_chains(PolicySettings(acceptance=policies)))


def test_jobs_fill_a_host_by_cpus_and_memory():
    world = Scenario().host("a", cpus=4, memory=4096)
    first, second = world.submit(cpus=3, memory="1G"), world.submit(memory="3G")
    third = world.submit(memory="1G")
    assert world.running() == {first, second}
    world.finish(first)
    assert world.running() == {second, third}


def test_with_no_hosts_a_job_waits_for_one():
    world = Scenario()
    job = world.submit(cpus=64)
    assert world.host("a", cpus=64).running() == {job}


def test_a_job_is_judged_against_hosts_that_are_down_also_after_a_restart():
    world = Scenario().host("a", cpus=8)
    world.hosts["a"].is_reachable = False
    world.ads.clear()
    world.restart()
    assert world.job(world.submit(cpus=8)).state == "pending"
    with pytest.raises(BrokerError, match="policy fits") as refusal:
        world.submit(cpus=9)
    assert refusal.value.code is Code.REFUSED


def test_the_queue_limit_is_for_each_user_and_frees_up():
    world = accepting({"policy": "queue_limit", "max_jobs": 1, "users": {"bo": 2}})
    first = world.submit()
    with pytest.raises(BrokerError, match="limit of 1 unfinished"):
        world.submit()
    assert [world.submit("user.bo"), world.submit("user.bo")] == ["2", "3"]
    world.ask("jobs/cancel", ids=[first])
    assert world.submit() == "4"


def test_the_longest_time_limit_also_bounds_the_default():
    world = accepting({"policy": "time_limit", "longest": "2h"})
    assert world.job(world.submit()).spec.needs.time_limit_s == 7200
    with pytest.raises(BrokerError, match="2h1s, and this site allows 2h"):
        world.submit(time=7201)
    with pytest.raises(BrokerError, match="allows 2h"):
        world.submit(resources=["/core=1,walltime=3"])


def test_defaults_are_named_and_enforced_only_on_a_cluster():
    cluster, personal = Scenario().host("a"), Scenario(jobs=JobSettings(impose_limits=False)).host("a")
    assert len(cluster.ask("jobs/offer", command=["x"]).notes) == 2
    assert personal.ask("jobs/offer", command=["x"]).notes == ()
    [limited], [free] = cluster.hosts["a"].running.values(), personal.hosts["a"].running.values()
    assert (limited.time_limit_s, limited.enforce_memory) == (86400, True)
    assert (free.time_limit_s, free.enforce_memory) == (None, False)


def test_a_repeated_request_has_one_effect_also_after_a_restart():
    world = Scenario()
    first = world.submit(request_id="r")
    world.restart()
    assert world.submit(request_id="r") == first
    assert world.submit("user.bo", request_id="r") != first
    with pytest.raises(BrokerError, match="different request"):
        world.submit(request_id="r", cpus=2)


def test_nobody_can_borrow_anothers_environment():
    world = Scenario()
    digest = world.ask("jobs/offer", command=["x"], environment={"SECRET": "1"}).environment
    assert world.job(world.submit(environment=digest)).spec.launch.environment == digest
    with pytest.raises(BrokerError, match="No environment"):
        world.submit("user.bo", environment=digest)


def test_large_scripts_are_ordered_in_several_messages():
    world = Scenario()
    jobs = {world.submit(script=str(number) * 2**21) for number in range(4)}
    sequence_before = world.host("a", cpus=1).hosts["a"].heard[1]
    world.ask("ads/update", {**world.ads["a"], "Cpus": 8, "Memory": 65536}, login="host.a")
    assert world.running() == jobs
    assert world.hosts["a"].heard[1] - sequence_before == 3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": []}, "nothing to run"),
        ({"command": ["a\0b"]}, "NUL"),
        ({"command": ["x" * 2**20]}, "over the limit"),
        ({"directory": "here"}, "absolute"),
        ({"environment": {"A=B": "1"}}, "name of an environment variable"),
        ({"memory": "0"}, "zero"),
        ({"cpus": 4, "resources": ["/host=2"]}, "not both"),
        ({"time": "99999999d"}, "too large"),
        ({"array": "1-5%0"}, "Bad array"),
        ({"array": "1-3000000"}, "allows 2,000,000"),
        ({"array": "1-3", "items": [{}]}, "3 indices for 1"),
        ({"after": [99]}, "no job 99"),
        ({"after": ["later:1"]}, "not a condition"),
        ({"require": "Cpus >"}, "column"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_offer_is_refused_and_uses_no_id(fields, cause):
    world = Scenario()
    with pytest.raises(BrokerError, match=cause):
        world.submit(**fields)
    assert world.submit() == "1"
