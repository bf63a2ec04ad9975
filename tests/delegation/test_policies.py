import pytest

from broker_daemon.model.errors import BrokerError
from tests.delegation.federation import Federation, delegated, pair


def foreign(*chain):
    return {"policies": {"foreign_acceptance": list(chain)}}


@pytest.mark.parametrize(
    ("chain", "taken"),
    [
        (["all"], 10),
        (["no_jobs"], 0),
        (["standard"], 4),
        (["starts_now"], 4),
        ([{"policy": "standard", "transfer": "fitting"}], 4),
        ([{"policy": "standard", "transfer": "dummy"}], 10),
        ([{"policy": "foreign_share", "percent": 50}], 2),
        ([{"policy": "queue_limit", "max_jobs": 6}], 6),
        ([{"policy": "time_limit", "longest": "59m"}], 0),
        ([{"policy": "expression", "allow": 'Origin == "a" && jSA == 3600 && rjp == 25 && rwp == 0'}], 10),
        ([{"policy": "expression", "allow": "Size == 99"}], 0),
    ],
    ids=str,
)
def test_foreign_acceptance(chain, taken):
    world, a, b = pair(peer=foreign(*chain))
    job = delegated(world, a, array="1-10", time="1h", attributes={"Size": 99})
    assert a.job(job).delegated == taken
    assert b.submit(time="2h")  # local jobs are not judged by it


def test_the_foreign_share_survives_a_restart_and_is_given_back():
    world, a, b = pair(peer=foreign({"policy": "foreign_share", "percent": 50}))
    delegated(world, a, array="1-10")
    b.restart()
    b.finish("1_1")
    world.advance(10)
    assert b.running() == {"2_2", "3_3"}


def trio(location, **peers):
    world = Federation("a", "b", "c")
    a = world.add("a", 1, {"location": [location], "distribution": ["offer_all"]})
    return world, a, world.add("b", 4, **peers), world.add("c", 8, **peers)


def chosen(world, origin, **fields):
    loan = origin.task(delegated(world, origin, **fields)).loan
    return loan and loan.site


@pytest.mark.parametrize(("location", "site"), [("dummy", "b"), ("free_capacity", "c"), ("local", None)])
def test_location(location, site):
    world, a, _, _ = trio(location, disclose=("free_cpus",))
    world.advance(1)
    assert chosen(world, a) == site


def test_location_by_estimated_start():
    world, a, b, c = trio("estimated_start", disclose=("waits",), **foreign("all"))
    b.submit(cpus=4, time="5h"), c.submit(cpus=8, time="1h")
    world.advance(10)
    assert chosen(world, a) == "c"


def test_location_by_balance_asks_whoever_owes_most():
    world, a, _, c = trio("balance")
    c.submit(cpus=8)
    c.submit(sites=["a"])
    world.advance(10)
    a.finish("1"), c.finish("1")
    assert chosen(world, a) == "c"


def test_location_by_metric_tries_each_peer_and_then_prefers_the_quicker():
    world, a, b, c = trio("metric")
    for site, seconds in ((b, 20), (c, 10)):
        assert chosen(world, a) == site.name
        world.advance(seconds)
        site.finish("1")
        world.settle()
    assert chosen(world, a) == "c"


def test_offer_all_runs_at_home_what_no_peer_takes():
    world = Federation("a", "b")
    a, b = world.add("a", policies={"distribution": ["offer_all"]}), world.add("b", 2)
    job = a.submit(sites=["any"], array="1-3")
    assert not a.running() and "before running it" in a.why(job)
    world.settle()
    assert (len(a.running()), len(b.running())) == (1, 2)


def test_a_transfer_rule_serves_both_sides():
    world, a, b = pair({"policies": {"transfer": ["dummy"]}})
    job = delegated(world, a)
    assert "distribution policy standard keeps it here" in a.why(job)
    b.submit(cpus=4)
    assert b.job(delegated(world, b)).state == "delegated"


def test_bad_parameters_are_named():
    with pytest.raises(BrokerError, match=r"foreign_share.*percent"):
        pair(peer=foreign({"policy": "foreign_share", "percent": 101}))
