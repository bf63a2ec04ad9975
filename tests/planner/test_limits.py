import pytest

from broker_daemon.model.errors import BrokerError
from tests.support.planning import Planning, needs_of, two_switches


def test_the_earliest_start_is_found_across_counter_environment_queue_and_host():
    site = two_switches(
        counters={"matlab": 1},
        parallel_environments={"mpi": {"slots": 4}},
        queues={"short": {"hosts": ["h[1-2]"], "slots": 6}},
    )
    site.submit("licence", assets={"matlab": 1}, time=100, require='Name == "h3"')
    site.submit("mpi", parallel_environment="mpi", time=200, require='Name == "h3"')
    site.submit("queued", queue="short", cpus=3, time=300)
    wants = {"resources": "/core=4", "time": 10}
    assert site.dry_run(**wants, assets={"matlab": 1}).estimated_start_ms == site.now_ms + 100_000
    assert site.dry_run(**wants, parallel_environment="mpi").estimated_start_ms == site.now_ms + 200_000
    site.submit("all", **wants, assets={"matlab": 1}, parallel_environment="mpi", queue="short")
    assert site.planned() == {"all": 300}
    site.run_until(300)
    assert set(site.cores("all")) <= {"h1", "h2"}


def test_backfill_does_not_take_a_licence_that_a_planned_job_needs():
    site = two_switches(counters={"matlab": 2})
    site.submit("running", assets={"matlab": 1}, time=100)
    site.submit("both", assets={"matlab": 2}, time=100)
    site.submit("long", assets={"matlab": 1}, time=101)
    site.submit("short", assets={"matlab": 1}, time=100)
    assert site.running() == {"running", "short"}


def test_a_counter_is_charged_once_for_a_job_or_for_each_of_its_cores():
    site = two_switches(counters={"matlab": 2}, counters_per_core={"Fluent": 5})
    site.submit("once", resources="/host=2/core=1", assets={"matlab": 1}, count=3)
    site.submit("each core", resources="/host=2/core=1", assets={"fluent": 1}, count=3)
    assert len(site.bookings) == 4


def test_a_queue_has_slots_on_each_of_its_hosts():
    site = two_switches(queues={"few": {"where": 'switch == "s2"', "slots_per_host": 2}})
    site.submit("array", queue="few", count=10)
    assert {name: used["cpus"] for name, used in site.used().items()} == {"h1": 0, "h2": 0, "h3": 2, "h4": 2}
    assert site.planner.used(2) == site.planner.used_on(1 << 2) == {"cpus": 2, "memory": 2048}


def test_jobs_that_name_no_queue_go_to_the_default():
    site = two_switches(queues={"main": {"hosts": ["*4"]}}, default_queue="main")
    site.submit("job")
    assert site.cores("job") == {"h4": 1}


@pytest.mark.parametrize(
    ("wants", "message"),
    [
        ({"queue": "shrot"}, "no queue 'shrot'. Did you mean 'short'"),
        ({"parallel_environment": "mpi"}, "It has none"),
        ({"queue": "short", "time": 3601}, "asks for 1h1s, but queue short allows at most 1h"),
        ({"queue": "short", "resources": "/core=1,walltime=2", "time": 1}, "asks for 2h"),
        ({"queue": "short"}, "has no time limit"),
        ({"queue": "short", "time": 1, "memory": 2049}, "the limit on one job in queue short allows 2G"),
        ({"queue": "club"}, "alice may not use queue club"),
        ({"queue": "club", "owner": "mallory", "groups": ("physics",)}, "mallory may not use"),
        ({"resources": "/host=3/core=4"}, "needs 12 cores, but the cap of user alice allows 8"),
        ({"assets": {"matlab": 3}}, "needs 3 matlab, but the site allows 2"),
    ],
)
def test_what_a_level_can_never_allow_is_refused_at_once(wants, message):
    queues = {
        "short": {"max_time": "1h", "max_per_job": {"memory": "2G"}},
        "club": {"allow": ["@physics"], "deny": ["mallory"]},
    }
    site = two_switches(queues=queues, user_caps={"*": {"cpus": 8}}, counters={"matlab": 2})
    site.submit("member", queue="club", groups=("physics",))
    with pytest.raises(BrokerError, match=message):
        site.submit("job", **wants)


@pytest.mark.parametrize(
    "settings",
    [
        {"default_queue": "none"},
        {"queues": {"q": {"where": "a ==="}}},
        {"queues": {"q": {"max_time": "soon"}}},
        {"user_caps": {"*": {"cpus": "4G"}}},
        {"user_caps": {"*": {"cores": 4}}},
        {"queues": {"q": {"hosts": ["n[01-"]}}},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(BrokerError):
        Planning(**settings)


def test_a_job_whose_queue_has_left_the_settings_waits_and_says_so():
    site = two_switches()
    job = site.waiting(queue="gone")
    site.planner.enqueue(job)
    assert not site.plan().started
    assert "no queue 'gone'" in site.planner.explain(job, site.now_ms).reasons[0]


def test_caps_bound_each_user_and_each_group():
    site = two_switches(
        user_caps={"*": {"jobs": 2}, "bob": {"cpus": 5}}, group_caps={"lab": {"memory": "3G"}}
    )
    for owner, groups in [("alice", ()), ("bob", ()), ("carol", ("lab",)), ("dave", ("lab",))]:
        site.submit(owner, owner=owner, groups=groups, count=10)
    owners = [booking.owner for booking in site.bookings]
    assert [owners.count(owner) for owner in ("alice", "bob", "carol", "dave")] == [2, 5, 2, 1]


def test_a_capped_job_keeps_nobody_else_waiting_and_is_not_starved_by_its_owners_small_jobs():
    site = Planning(user_caps={"alice": {"cpus": 4}}).host("h", cpus=6)
    site.submit("running", cpus=2, time=100)
    site.submit("wide", cpus=4, time=100)
    site.submit("small", cpus=1, time=500)
    site.submit("bob's", owner="bob", cpus=2, time=1000)
    assert (site.running(), site.planned()) == ({"running", "bob's"}, {})
    site.run_until(200)
    assert (site.starts["wide"], site.starts["small"]) == (100, 200)


def test_a_cap_on_gpus_does_not_hold_back_jobs_without_any():
    site = Planning(user_caps={"*": {"gpus": 1}}).host("h", cpus=8, gpus=4)
    site.submit("gpu", gpus=1, count=3)
    site.submit("cpu")
    assert (site.running(), len(site.bookings)) == ({"gpu", "cpu"}, 2)


@pytest.mark.parametrize(
    ("wants", "reason"),
    [
        ({"cpus": 5}, "needs 5 cores on one host, but the largest has 4"),
        ({"memory": 8192}, "needs 8G of memory on one host, but the largest has 4G"),
        ({"gpus": 1}, "needs 1 GPU, but no host"),
        ({"assets": {"matlbb": 1}}, "Did you mean 'matlab'"),
        ({"require": "Memroy > 1"}, "No host has the attribute 'Memroy'. Did you mean 'Memory'"),
        ({"require": 'Name == "h1" && switch == "s2"'}, "all the requirements together"),
        ({"resources": "/swich=1/host=1"}, "'swich' does not exist. No host has the attribute"),
        ({"resources": "{swich='s1'}/host=1"}, "Did you mean 'switch'"),
        ({"resources": "/switch=3/host=1"}, "4 hosts and 16 cores, with 2 values of switch"),
        ({"resources": "/host=1/core=5"}, "the largest has 4"),
    ],
)
def test_a_job_that_can_never_fit_is_told_why(wants, reason):
    assert reason in two_switches(counters={"matlab": 1}).never_fits(**wants)


def test_hosts_that_refuse_a_job_are_named_as_the_cause_and_a_closed_host_is_not():
    site = Planning().host("private", Requirements='/Expr(TARGET.Owner == "bob")/')
    assert "by its own Requirements" in site.never_fits()
    site.host("closed", is_open=False)
    assert site.planner.never_fits(needs_of(), "alice", site.now_ms) is None
