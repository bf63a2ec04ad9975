"""Matching on sites whose hosts all differ: few groups for the planner, and the answers still exact."""

import random

import pytest

from broker_daemon import classad
from broker_daemon.collector.job_ads import job_ad
from broker_daemon.model.needs import Needs
from tests.support.ads import Collector, expr
from tests.support.scenario import Scenario


@pytest.fixture
def site():
    site = Collector()
    for number in range(300):
        site.host(f"n{number}", Memory=16_000 + 50 * number, LoadAvg=number * 37 % 300 / 10 - 5)
    return site


def test_many_sizes_give_few_shares_and_none_is_too_large(site):
    def check_shares():
        matches = site.matches(cpus=2)
        assert len({match.hosts for match in matches.values()}) < 12
        for ad in site.query():
            assert 0.91 * ad["Memory"] / 4 < matches[ad["Name"]].consumed["memory"] <= ad["Memory"] / 4
        return {name: match.consumed for name, match in matches.items()}

    before = check_shares()
    site.merge({"Name": "n0", "Memory": 15_900}, "host.n0")
    assert check_shares()["n1"] != before["n1"]  # it goes by the least of its like


def test_a_policy_sees_each_hosts_share(site):
    site.host("rounds", Memory=80_000, ConsumptionMemory=expr("quantize(RequestMemory, {4096})"))
    assert site.matches()["rounds"].consumed["memory"] == 12_288


def test_ranks_are_exact_follow_changes_and_leave_the_version_alone(site):
    site.matches(rank="-LoadAvg")
    version, rng = site.matcher.version(site.now_ms), random.Random(1)
    for changes in (5, 600):
        for name in rng.choices(site.hosts, k=changes):
            load = rng.choice([rng.random() * 40 - 10, 0, -0.0, "high", expr("Cpus / 3")])
            site.merge({"Name": name, "LoadAvg": load}, f"host.{name}")
        job = job_ad(Needs(rank="-LoadAvg"), "alice", {})
        ranks = {ad["Name"]: classad.rank(job, classad.ad_from_json(ad), 0) for ad in site.query()}
        tiers = [{ranks[name] for name in tier} for tier in site.tiers(rank="-LoadAvg")]
        assert tiers == [{rank} for rank in sorted(set(ranks.values()), reverse=True)]
    assert site.matcher.version(site.now_ms) == version


def test_jobs_share_an_answer_only_if_they_agree_on_what_it_read(site):
    def count(owner="alice", **needs):
        return len(site.matches(owner, require='Memory / 2 < 8100 || Owner == "bob"', **needs))

    assert (count(), count(time_limit_s=5), count("bob"), count("carol")) == (4, 4, 300, 4)
    assert count(attributes=(("Memory", "1"),)) == 300  # a bare name is the job's own, if it has one
    site.merge({"Name": "n9", "Memory": 16_000}, "host.n9")
    assert (count(time_limit_s=6), count()) == (5, 5)


def test_the_best_host_with_room_is_chosen_by_its_latest_ad():
    world = Scenario()
    for number in range(4):
        world.host(f"n{number}", cpus=1, memory=1000 + number, LoadAvg=number)

    def placed_on():
        idle = [name for name, host in world.hosts.items() if not host.report().running]
        world.submit(rank="-LoadAvg")
        return [name for name in idle if world.hosts[name].report().running]

    first = placed_on()
    world.ask("ads/merge", {"Name": "n3", "LoadAvg": 0.5}, login="host.n3")
    assert [first, placed_on(), placed_on()] == [["n0"], ["n3"], ["n1"]]
