"""Matching jobs to hosts, consumption policies, and when the answers change."""

import random

import pytest

from broker_daemon import classad
from broker_daemon.collector.job_ads import job_ad
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs
from tests.support.ads import Collector, expr, random_attributes, random_condition
from tests.support.needs import shared_data

QUANTIZED = {
    "ConsumptionCpus": expr("quantize(TARGET.RequestCpus, {1})"),
    "ConsumptionMemory": expr("quantize(TARGET.RequestMemory, {512})"),
}


def test_both_requirements_must_hold_and_rank_chooses():
    site = Collector()
    site.host("slow", Mips=1)
    site.host("fast", Mips=9)
    site.host("bobs", Mips=5, Requirements=expr('TARGET.Owner == "bob" || Project == "x"'))
    site.host("silent", Requirements=None)
    assert list(site.matches(rank="Mips")) == ["fast", "slow"]
    assert list(site.matches("bob", rank="-Mips", require="Mips > 1")) == ["bobs", "fast"]
    assert list(site.matches(require="Mips == Want", attributes=(("project", '"X"'), ("Want", "2+3")))) == [
        "bobs"
    ]


@pytest.mark.parametrize("seed", range(3))
def test_matches_agree_with_plain_evaluation_while_hosts_change(seed):
    rng, site = random.Random(seed), Collector()
    scopes = ["", "", "MY.", "TARGET."]
    policies = [True, expr("Flag"), *(expr(random_condition(rng, scopes)) for _ in range(3))]
    jobs = [
        {
            "memory_mb": 100,
            "require": random_condition(rng, ["", "TARGET.", "TARGET.", "MY."]),
            "rank": rng.choice(["Few", "-TARGET.Many", "Flag", "Few ? Many - 500 : Size", "Many ?: 9"]),
            "attributes": (("Size", rng.choice(["2", "Few + 1", "0"])),),
        }
        for _ in range(12)
    ]
    matched = 0
    for changes in (420, 3, 60):
        for _ in range(changes):
            site.host(f"n{rng.randrange(1000)}", Requirements=rng.choice(policies), **random_attributes(rng))
        hosts = [classad.ad_from_json(ad) for ad in site.query()]
        for needs in jobs:
            job = job_ad(Needs(**needs), "alice", {})
            expected = {host["Name"] for host in hosts if classad.matches(job, host, 1000)}
            assert set(site.matches(**needs)) == expected, needs
            ranks = {host["Name"]: classad.rank(job, host, 1000) for host in hosts}
            tiers = [{ranks[name] for name in tier} for tier in site.tiers(**needs)]
            assert tiers == [{rank} for rank in sorted(set(ranks.values()), reverse=True)], needs
            matched += len(expected)
    assert matched > 100


def test_real_policies_agree_with_plain_evaluation():
    site = Collector()
    files = sorted(shared_data("ads").glob("machines-*.ads"))
    for number, ad in enumerate(ad for file in files for ad in classad.read_ads(file.read_text())):
        plain = {name: value for name, value in ad.items() if not name.lower().startswith("consumption")}
        for copy in range(10):
            own = {"MyType": "Machine", "Name": f"n{number}-{copy}", "SlotWeight": None}
            site.update(classad.ad_to_json(plain) | own, by=f"host.{own['Name']}")
    needs = {"memory_mb": 100, "assets": (("disk", 10),), "attributes": (("JobUniverse", "5"),)}
    job = job_ad(Needs(**needs), "alice", {})
    expected = {ad["Name"] for ad in site.query() if classad.matches(job, classad.ad_from_json(ad), 1000)}
    assert 0 < len(expected) < len(site.hosts)
    assert set(site.matches(**needs)) == expected


@pytest.mark.parametrize(
    ("needs", "host", "overrides", "consumed", "weight"),
    [
        ({"cpus": 2, "memory_mb": 1500}, QUANTIZED, {}, {"cpus": 2, "memory": 1536}, 2),
        (
            {"cpus": 2, "memory_mb": 1500},
            QUANTIZED | {"SlotWeight": expr("floor(Memory / 512)")},
            {},
            {"cpus": 2, "memory": 1536},
            3,
        ),
        ({"cpus": 2, "memory_mb": 1500}, QUANTIZED, {"Memory": "3000"}, {"cpus": 2, "memory": 3072}, 2),
        ({"cpus": 0, "memory_mb": 0}, QUANTIZED, {}, {"cpus": 1, "memory": 512}, 1),
        ({"cpus": 3}, {}, {}, {"cpus": 3, "memory": 1536}, 3),
        ({"cpus": 3, "memory_per_cpu_mb": 10}, {}, {}, {"cpus": 3, "memory": 30}, 3),
        (
            {"memory_mb": 5},
            {"ConsumptionMemory": expr("RequestMemory * 1.1")},
            {},
            {"cpus": 1, "memory": 6},
            1,
        ),
        (
            {"memory_mb": 5, "gpus": 1, "assets": (("fpga", 2),)},
            {"MachineResources": "Cpus, Memory SWAP Disk FPGA", "ConsumptionDisk": expr("RequestDisk + 7")},
            {},
            {"cpus": 1, "memory": 5, "gpus": 1, "fpga": 2, "disk": 7},
            1,
        ),
    ],
)
def test_consumption(needs, host, overrides, consumed, weight):
    site = Collector(request_overrides=overrides)
    site.host("n1", **host)
    match = site.matches(**needs)["n1"]
    assert (match.consumed, match.weight) == (consumed, weight)


@pytest.mark.parametrize(
    "policy",
    [
        {"ConsumptionCpus": -1},
        {"ConsumptionCpus": "two"},
        {"ConsumptionCpus": expr("Missing")},
        {"ConsumptionCpus": expr('real("NaN")')},
        {"ConsumptionCpus": 0, "ConsumptionMemory": 0},
        {"SlotWeight": "heavy"},
    ],
)
def test_a_bad_policy_fails_that_match_only(policy):
    site = Collector()
    site.host("bad", **policy)
    site.host("good")
    assert list(site.matches()) == ["good"]


def test_requirements_see_the_amounts_consumed():
    site = Collector()
    site.host("rounds", **QUANTIZED)
    site.host("picky", **QUANTIZED, Requirements=expr("TARGET.RequestMemory < 1510"))
    site.host("exact", Memory=80)
    assert list(site.matches(memory_mb=1500, require="RequestMemory == 1536")) == ["rounds"]
    assert list(site.matches(require="RequestMemory == 10")) == ["exact"]


def test_capacity_counts_custom_assets_and_skips_swap_and_nonsense():
    site = Collector()
    site.host("n1", MachineResources="Cpus Swap Lasers Disk GPUs", Swap=9, Lasers=expr("1 + 1"), Disk="big")
    assert site.capacities["n1"] == {"cpus": 8, "lasers": 2}


def test_the_version_changes_only_with_what_was_read():
    site = Collector()
    site.host("n1", LoadAvg=0.1, Free=True)
    assert list(site.matches(require="Free")) == ["n1"]
    version = site.matcher.version(site.now_ms)
    site.now_s += 5
    assert site.matcher.passing("LoadAvg < 1", site.now_ms, watch=False) == 1
    assert site.matcher.partition("LoadAvg", watch=False) == {0.1: 1}
    site.merge({"Name": "n1", "LoadAvg": 3.0}, "host.n1")
    assert (site.matcher.version(site.now_ms), site.matcher.stale_at_ms()) == (version, None)
    site.merge({"Name": "n1", "Free": False}, "host.n1")
    assert site.matcher.version(site.now_ms) != version
    assert site.matches(require="Free") == {}


@pytest.mark.parametrize(
    ("host", "needs"),
    [
        ({}, {"require": "time() > 1000"}),
        ({}, {"require": "Due", "attributes": (("Due", "CurrentTime > 1000"),)}),
        ({"Requirements": expr("Start"), "Start": expr("time() > 1000")}, {}),
        ({"Times": [expr("time()")]}, {"require": "Times[0] > 1000"}),
    ],
)
def test_an_answer_that_read_the_clock_is_renewed(host, needs):
    site = Collector()
    for number in range(10):
        site.host(f"n{number}", **host)
    assert site.matches(**needs) == {}
    version = site.matcher.version(site.now_ms)
    assert site.matcher.stale_at_ms() == 1_001_000
    site.now_s += 1
    assert site.matcher.version(site.now_ms) != version
    assert len(site.matches(**needs)) == 10


def test_a_host_is_remembered_after_its_ad_expires_until_it_is_forgotten():
    site = Collector()
    site.host("n1", Rack="r1")
    site.now_s += 1000
    site.service.expire(site.now_ms)
    site.restart(crash=True)
    site.hosts.append("n1")
    site.matcher.set_host(0, "n1")
    assert list(site.matches(require='Rack == "r1"')) == ["n1"]
    assert site.service.host_attributes("n1", ["rack", "Missing"]) == {"rack": "r1"}
    site.matcher.remove_host(0)
    site.service.forget_host("n1", site.now_ms)
    assert site.matches(require='Rack == "r1"') == site.service.host_attributes("n1", ["Rack"]) == {}
    site.update({"Name": "other"})  # it commits what is urgent
    site.restart(crash=True)
    assert site.service.host_attributes("n1", ["Rack"]) == {}


def test_analysis_partition_and_filters():
    site = Collector()
    site.host("n0", Rack="r1")
    site.host("n1", Rack="r1", Cpus=2, Requirements=False)
    site.host("n2", rack=expr('strcat("r", 2)'))
    site.host("n3")
    analysis = site.matcher.analyse(Needs(require="Cpus > 4 && TARGET.Memroy > RequestCpus"), "alice", 0)
    assert analysis.clauses == [
        ("Cpus > 4", 0b1101, ()),
        ("TARGET.Memroy > RequestCpus", 0, (("Memroy", "Memory"),)),
    ]
    assert analysis.refusing == 0b0010
    assert site.matcher.partition("RACK") == {"r1": 0b0011, "r2": 0b0100}
    assert site.matcher.passing('Rack == "R1" && Cpus > 4', 0) == 0b0001


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        ({"attributes": (("OWNER", '"root"'),)}, "submitter"),
        ({"attributes": (("_CONDOR_RequestMemory", "1"),)}, "charged"),
        ({"attributes": (("requestcpus", "0"),)}, "charged"),
        ({"attributes": (("a b", "0"),)}, "cannot name"),
        ({"attributes": (("X", "1 +"),)}, "In attribute X"),
        ({"require": "Cpus >"}, "column 7"),
        ({"rank": ")"}, "In the rank"),
        ({"rank": "flor(Memory)"}, "In the rank: There is no function .flor.* mean .floor"),
    ],
)
def test_needs_that_are_refused(needs, cause):
    with pytest.raises(BrokerError, match=cause):
        Collector().matcher.check(Needs(**needs), "alice", 0)


def test_a_job_whose_expressions_would_stall_the_site_is_refused():
    site = Collector()
    for number in range(20):
        site.host(f"n{number}", X=number)
    doubling = (("A0", "X"), *((f"A{n + 1}", f"A{n} + A{n}") for n in range(40)))
    with pytest.raises(BrokerError) as raised:
        site.matcher.check(Needs(require="A40 > 0", attributes=doubling), "alice", 0)
    assert raised.value.code is Code.TOO_LARGE


@pytest.mark.parametrize("levels", [19, 60])
def test_hosts_with_a_runaway_policy_do_not_keep_jobs_from_the_others(levels):
    site = Collector()
    doubling = {f"A{n + 1}": expr(f"A{n} && A{n}") for n in range(60)} | {"A0": True}
    for number in range(12):
        site.host(f"bad{number}", Requirements=expr(f"A{levels}"), **doubling)
    site.host("good")
    assert list(site.matches()) == ["good"]
