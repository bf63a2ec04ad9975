import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Reason
from tests.delegation.federation import Federation, delegated, pair
from tests.support.scenario import Scenario

FITTING = {"transfer": ["fitting"], "location": ["dummy"]}


def test_the_first_peer_with_room_takes_the_job_and_only_its_count_rises():
    world = Federation("a", "b", "c")
    a, b, c = (world.add(name, cpus, FITTING) for name, cpus in (("a", 2), ("b", 3), ("c", 8)))
    job, wide = delegated(world, a, cpus=4), delegated(world, a, cpus=16)
    assert (a.task(job).loan.site, c.job(1).origin.site) == ("c", "a")
    assert (b.peer("a").foreign, c.peer("a").foreign, a.peer("c").delegated) == (0, 1, 1)
    assert a.job(wide).state == "pending"


def test_a_job_that_can_start_at_home_stays_and_one_not_marked_never_leaves():
    world = Federation("a", "b")
    a, b = world.add("a"), world.add("b")
    first, unmarked = delegated(world, a, cpus=4), a.submit()
    world.advance(30)
    assert (a.running(), a.job(unmarked).state, b.running()) == ({first}, "pending", set())
    assert not world.said("offers")


def test_the_result_and_the_work_are_known_at_the_origin():
    world, a, b = pair()
    job = delegated(world, a, cpus=2)
    assert "runs at site b, on b1" in a.why(job)
    world.advance(10)
    b.finish("1", exit_code=3)
    world.settle()
    assert (a.job(job).state, a.job(job).outcome.reason, a.job(job).outcome.exit_code) == (
        "failed",
        Reason.EXIT,
        3,
    )
    assert a.peer("b").borrowed_core_s == b.peer("a").lent_core_s == 20
    assert a.database.execute("SELECT owner, cpus, seconds FROM charges").fetchall() == [("ann", 2, 10)]


def test_command_and_environment_travel_only_with_the_grant():
    world, a, b = pair()
    a.submit(sites=["b"], script="#!/bin/sh\nsecret", environment={"KEY": "secret"})
    world.step(), world.step()
    assert world.said("accepts") and not world.said("secret")
    world.settle()
    launch = b.job(1).spec.launch
    assert bytes(b.lookups.attachment(launch.environment)) == b'{"KEY":"secret"}'
    assert launch.environment.startswith("guest:") and b.job(1).owner == "guest"


@pytest.mark.parametrize("offer_again", [True, False])
def test_a_burst_fills_both_sites(offer_again):
    world = Federation("a", "b")
    a, b = world.add("a", offer_again=offer_again), world.add("b")
    job = delegated(world, a, array="1-20")
    assert (len(a.running()), len(b.running()), a.job(job).delegated) == (4, 4, 4)
    b.finish(min(b.running()))
    world.settle()
    assert len(b.running()) == (4 if offer_again else 3)


def test_a_job_that_nobody_takes_keeps_its_place():
    _, a, b = pair()
    b.submit(cpus=4)
    first, _ = a.submit(sites=["any"], cpus=4), a.submit(cpus=4)
    a.finish("1")  # while its offer is still unanswered
    assert a.running() == {first}


def test_accepts_promise_the_same_cores_only_once():
    world = Federation("a", "b", "c")
    a, b, c = world.add("a", 1), world.add("b", 1), world.add("c")
    a.submit(sites=["c"], cpus=4), b.submit(sites=["c"], cpus=4)
    world.settle()
    assert (c.peer("a").foreign, c.peer("b").foreign) == (1, 0)


def test_a_foreign_job_does_not_delay_a_local_one():
    world, a, b = pair()
    b.submit(cpus=3, time="1h"), b.submit(cpus=4, time="1h")
    long, short = delegated(world, a, time="2h"), delegated(world, a, time="30m")
    assert (a.job(long).state, a.job(short).state) == ("pending", "delegated")


def test_a_foreign_job_makes_no_second_hop():
    world = Federation("a", "b", "c")
    a = world.add("a", 1)
    b = world.add("b", policies={"foreign_acceptance": ["all"]}, peer={"users": {"*": "guest"}})
    c = world.add("c", peer={"users": {"*": "guest"}})
    b.submit(cpus=4)
    job = a.submit(sites=["b"], cpus=2)
    world.advance(20)
    assert "waits in the queue of site b" in a.why(job) and not c.running()


def test_a_dispatcher_grants_to_the_first_accept_and_vetoes_the_second():
    world = Federation("hub", "b", "c")
    hub, b, c = world.add("hub", 0, dispatcher=True), world.add("b"), world.add("c")
    hub.submit(cpus=4)
    world.settle()
    assert (len(world.said("accepts")), len(world.said("vetoes"))) == (2, 1)
    assert (b.running(), c.peer("hub").foreign) == ({"1"}, 0)
    assert c.submit(cpus=4) in c.running()


def test_an_obeyed_dispatcher_still_passes_user_mapping_and_the_size_check():
    world = Federation("hub", "b")
    hub = world.add("hub", 0, dispatcher=True)
    world.add("b", policies={"foreign_acceptance": ["no_jobs"]}, peer={"skip_acceptance": True})
    taken, wide, stranger = hub.submit(), hub.submit(cpus=5), hub.submit(login="user.eve")
    world.settle()
    assert hub.job(taken).state == "delegated"
    assert "could never fit" in hub.why(wide)
    assert "has no account" in hub.why(stranger, login="user.eve")


def test_an_accept_after_the_expiry_is_invalid_and_frees_its_cores():
    world, a, b = pair()
    job = a.submit(sites=["any"], cpus=4)
    world.step()
    local = b.submit()
    assert not b.running()
    a.advance(5)
    world.settle()
    assert world.said(",true]]") and (a.job(job).state, b.running()) == ("pending", {local})


def test_an_accept_that_gets_no_answer_lapses():
    world, a, b = pair()
    a.submit(sites=["any"], cpus=4)
    world.step()
    world.cut.add("a")
    local = b.submit()
    world.advance(5)
    assert b.running() == {local}


def test_why_tells_the_peers_apart():
    world = Federation("a", "busy", "small", "away")
    a, busy = world.add("a", 2), world.add("busy")
    world.cut.add("away")
    world.add("small", 2), world.add("away")
    busy.submit(cpus=4)
    job = delegated(world, a, cpus=4)
    text = a.why(job)
    assert text.startswith("This site has no hosts that could hold it, so only a peer can run it.")
    assert "Site busy declined it. Refused by policy standard: It cannot start now" in text
    assert "Site small could never fit it." in text and "Site away is unreachable." in text
    assert "Refused" not in a.why(job, login="user.eve")
    dry_run = a.ask("jobs/dry-run", command=["work"], cpus=4, sites=["busy"])
    assert "Ask for less" not in str(dry_run.reasons) and "offered to busy" in dry_run.reasons[-1]
    busy.finish("1")
    world.settle()
    assert a.job(job).state == "delegated"


def test_a_job_too_wide_for_every_disclosed_size_is_refused():
    _, a, _ = pair(peer={"disclose": ("size",)})
    with pytest.raises(BrokerError, match=r"No peer .* has 5 cores.* needs 5"):
        a.submit(sites=["any"], cpus=5)
    with pytest.raises(BrokerError, match="cannot send jobs to 'c'"):
        a.submit(sites=["c"])


def test_a_site_ad_holds_only_what_is_disclosed_and_stays_fresh():
    world, a, b = pair(peer={"disclose": ("free_cpus", "waits")})
    b.submit(cpus=3, time="1h")
    world.advance(2)
    assert (a.peer("b").free_cpus, a.peer("b").size, b.peer("a").free_cpus) == (1, None, None)
    ads = {ad["Name"]: ad for ad in a.ask("ads/query", type="Site").ads}
    assert ads["b"]["FreeCpus"] == 1 and ads["b"]["Waits"][0] == {"Cpus": 1, "Seconds": 0}
    assert "Size" not in ads["b"] and "FreeCpus" not in ads["a"]


def test_every_lane_is_offered_in_the_end_however_many_never_fit():
    world, a, b = pair()
    b.submit(cpus=4)
    for minutes in range(1, 251):
        a.submit(sites=["any"], cpus=8, time=f"{minutes}m")
    job = delegated(world, a)
    b.finish("1")
    world.advance(20)
    assert a.job(job).state == "delegated"


def test_a_site_without_peers_has_no_site_ad_and_lists_none():
    site = Scenario().host("n1")
    site.advance(20)
    assert site.ask("ads/query", type="Site").ads == [] and site.ask("peers/list").peers == []


def test_a_job_stays_at_home_if_its_account_at_the_peer_does_not_exist():
    world, a, b = pair()
    b.site.state.settings.account_groups["guest"] = ()
    job = delegated(world, a)
    assert a.job(job).state == "pending" and "an account that b lacks" in a.why(job)
