"""What another site says is input like any other."""

import msgspec
import pytest

from broker_daemon.config.plugins import Guarded
from broker_daemon.model.errors import BrokerError
from broker_daemon.policies.chains import Chains
from broker_daemon.protocol.peers import MAX_ENTRIES
from tests.delegation.federation import Federation, delegated, pair

LARGEST = 2**62


def test_one_peer_cannot_end_or_stop_a_job_that_is_between_two_others():
    world = Federation("a", "b", "c")
    a, b, _ = world.add("a", 1), world.add("b"), world.add("c", 1)
    job = delegated(world, a, cpus=4)
    loan = a.task(job).loan
    news = {"job_id": int(job), "number": loan.number, "peer_job_id": 1, "end": {"state": "succeeded"}}
    a.ask("peers/tell", news=[news], login="site.c")
    b.ask("peers/ask", follows=[[int(job), loan.number, loan.history, True]], login="site.c")
    assert a.job(job).state == "delegated" and not b.hosts["b1"].stopped


def test_an_accept_gets_no_more_than_was_offered_to_that_peer():
    world = Federation("a", "b", "c")
    a, _, _ = world.add("a", 1), world.add("b"), world.add("c")
    job = a.submit(sites=["b"], cpus=4)
    [offer] = [message for batch in world.under_way for message in batch if b"offers" in message[3]]
    session = msgspec.json.decode(offer[3])["offers"][0]["session"]
    a.ask("peers/tell", accepts=[[session, LARGEST, 0], [1, 1, 0]], login="site.c")
    assert a.job(job).state == "pending"
    a.ask("peers/tell", accepts=[[session, LARGEST, 0]] * 2, login="site.b")
    assert a.job(job).delegated == 1


def test_extreme_news_is_stored_and_its_text_is_inert():
    world, a, _ = pair()
    job = delegated(world, a)
    run = ["x\x1b", ["\x1b[2Jhost\n"], *[LARGEST] * 4]
    end = {"state": "failed", "message": "bad\x1b[0m\0\u202e", "cpu_ms": LARGEST, "ran_ms": LARGEST}
    news = {"job_id": int(job), "number": a.task(job).loan.number, "peer_job_id": LARGEST}
    a.ask("peers/tell", news=[{**news, "run": run, "end": {**end, "ago_ms": LARGEST}}], login="site.b")
    task = a.task(job)
    assert (task.outcome.message + task.loan.hosts[0] + task.loan.account).isprintable()
    assert task.outcome.message.startswith("At site b: bad") and task.ended_ms >= a.job(job).submitted_ms


@pytest.mark.parametrize(
    "fields",
    [
        {"array": "1-1000000"},
        {"items": [{}, {}]},
        {"command": []},
        {"script": "missing"},
        {"environment": "guest:0:0"},
        {"require": "((("},
        {"resources": ["/host=0"]},
        {"reservation": 1},
        {"cpus": 10**9},
        {"directory": "relative"},
        {"attributes": {"A": "/Expr(1 +)/"}},
    ],
    ids=str,
)
def test_a_bad_grant_is_refused_and_the_next_is_taken(fields):
    world, _, b = pair()
    history = b.site.state.counters.forgotten_attempts[-1][1]
    grants = [
        {
            "job_id": 9,
            "number": number,
            "history": history,
            "user": "ann",
            "offer": {"command": ["x"], **offer},
        }
        for number, offer in enumerate([fields, {"priority": 99, "hold": True, "sites": ["any"]}])
    ]
    b.ask("peers/ask", grants=grants, login="site.a")
    [news] = [msgspec.json.decode(message[3])["news"] for batch in world.under_way for message in batch]
    assert news[0]["refusal"] and not any("fault" in notice for notice in b.notices)
    assert (b.running(), b.job(1).spec.priority, b.job(1).spec.sites) == ({"1"}, 0, ())


def test_a_peer_that_accepts_all_and_refuses_every_grant_causes_no_storm():
    world, a, b = pair(peer={"cpus": 8, "policies": {"foreign_acceptance": ["all"]}})
    deliver = world.deliver
    world.deliver = lambda *message: deliver(*message[:3], message[3].replace(b'["work"]', b"[]"))
    job = delegated(world, a, array="1-2000")
    assert a.job(job).state == "pending" and "nothing to run" in a.why(job)
    assert not b.running()


def test_long_lists_are_sent_in_parts_and_refused_whole():
    world, a, b = pair(peer={"policies": {"foreign_acceptance": ["all"]}})
    job = delegated(world, a, array=f"1-{MAX_ENTRIES + 100}")
    world.advance(10)
    assert a.job(job).delegated == b.peer("a").foreign_now == MAX_ENTRIES + 100
    with pytest.raises(BrokerError):
        b.ask("peers/ask", vetoes=[[1]] * (MAX_ENTRIES + 1), login="site.a")


class Broken:
    def check(self, *_):
        raise ZeroDivisionError

    order = keeps = check


@pytest.mark.parametrize("kind", ["location", "distribution", "foreign_acceptance"])
def test_a_policy_that_fails_keeps_the_job_at_home(kind, caplog):
    broken = {"chains": Chains(**{kind: [("broken", Guarded("broken", Broken()))]})}
    world, a, _ = pair(broken, broken)
    job = delegated(world, a)
    assert "ZeroDivisionError" in caplog.text
    a.finish("1")
    assert a.running() == {job}
