import pytest

from tests.support.planning import Planning, two_switches

HOUR = 3600


def said(explanation):
    return " ".join(explanation.reasons)


def options(explanation):
    return [change.options for change in explanation.changes]


@pytest.fixture
def site():
    """Two of eight cores are free, until the wide job's planned start in two and a half hours."""
    site = Planning().host("h", cpus=8)
    site.submit("running", cpus=6, time=9000, owner="bob")
    site.submit("wide", cpus=8, time=HOUR, owner="bob")
    return site


def test_a_job_that_would_delay_a_planned_one_is_told_the_limit_that_would_fit(site):
    site.submit("job", cpus=2, time=5 * HOUR)
    why = site.why("job")
    assert (
        said(why) == "There is room for it now, but it would delay job 2, which is planned to start in 2h30m."
    )
    assert (why.estimated_start_ms, why.is_planned) == (site.now_ms + (9000 + HOUR) * 1000, False)
    assert options(why) == ["--time 2h"]
    site.update("job", **why.changes[0].fields)
    assert "job" in site.running()


def test_the_planned_job_is_told_what_it_lacks_and_when_it_starts(site):
    why = site.why("wide")
    assert said(why) == "It needs 8 cores and 8G of memory, but host h has 2 cores and 2G of memory free."
    assert (why.estimated_start_ms, why.is_planned) == (site.now_ms + 9000_000, True)
    assert options(why) == ["--cpus 2"]


def test_two_changes_are_suggested_together_when_neither_is_enough(site):
    assert options(site.dry_run(cpus=4, time=5 * HOUR)) == ["--cpus 2 --time 2h"]


def test_a_dry_run_changes_nothing(site):
    assert site.dry_run(cpus=2, time=HOUR).starts_now
    assert site.planner.used(0)["cpus"] == 6
    assert not site.plan().started
    assert site.planned() == {"wide": 9000}


def test_the_estimate_takes_in_the_jobs_ahead_or_says_that_it_could_not(site):
    site.submit("array", cpus=8, time=HOUR, count=3)
    site.submit("job", cpus=8, time=HOUR)
    why = site.why("job")
    assert (why.estimated_start_ms, why.is_lower_bound) == (site.now_ms + (9000 + 4 * HOUR) * 1000, False)
    assert "behind 1 earlier job of the same user and request" in said(why)
    site.submit("flood", cpus=8, time=HOUR, count=100_000)
    late = site.dry_run(cpus=7, time=HOUR)
    assert late.is_lower_bound and late.estimated_start_ms > why.estimated_start_ms


def test_each_clause_says_how_many_hosts_pass_and_points_out_a_misspelt_attribute():
    site = two_switches()
    site.submit("job", require='Switch == "s1" && Memroy > 1 && Cpus > 1')
    why = site.why("job")
    assert [(clause.hosts, clause.hint) for clause in why.requirements] == [
        (2, None),
        (0, "No host has the attribute 'Memroy'. Did you mean 'Memory'?"),
        (4, None),
    ]
    assert options(why) == ["""--require 'Switch == "s1" && Cpus > 1'"""]


def test_another_user_learns_nothing_of_a_jobs_requirements():
    site = two_switches()
    site.submit("job", require='Project == "secret"')
    assert "secret" in repr(site.why("job"))
    assert "secret" not in repr(site.why("job", is_own=False))


def test_a_cap_and_a_licence_are_named():
    site = two_switches(user_caps={"alice": {"cpus": 4}}, counters={"matlab": 1})
    site.submit("running", cpus=3, assets={"matlab": 1}, time=100)
    site.submit("capped", cpus=2, time=100)
    site.submit("behind it", cpus=1, time=100)
    site.submit("licence", owner="bob", assets={"matlab": 1}, time=100)
    assert said(site.why("capped")) == "It needs 2 cores, but the cap of user alice allows 4, with 3 in use."
    assert "Job 2 is ahead of it, and waits for room under the cap of user alice" in said(
        site.why("behind it")
    )
    assert said(site.why("licence")) == "It needs 1 matlab, but the site has 1, with 1 in use."


def test_a_cap_on_jobs_and_full_hosts_read_plainly():
    site = two_switches(user_caps={"bob": {"jobs": 4}})
    site.submit("array", owner="bob", cpus=4, memory=1024, count=5, time=100)
    assert said(site.why("array")).startswith(
        "It waits for room under the cap of user bob, which allows 4 running jobs."
    )
    assert said(site.dry_run(memory=3073, time=100)) == (
        "It needs 1 core and 3.1G of memory on one host, but the 4 hosts that it may use have "
        "no cores and at most 3G of memory free."
    )


def test_cores_that_may_lie_anywhere_are_added_up():
    site = two_switches()
    site.submit("running", cpus=3, count=2, time=100)
    assert "the 4 hosts that it may use could give 10 cores now" in said(site.dry_run(resources="/core=11"))


def test_hosts_that_are_down_are_named():
    site = Planning().host("gpu1", gpus=1, is_open=False).host("plain")
    assert said(site.dry_run(gpus=1)) == "It needs hosts that are down or drained: gpu1. See `broker hosts`."


def test_no_start_is_estimated_behind_jobs_without_limits():
    site = Planning().host("h", cpus=2)
    site.submit("endless")
    site.submit("wide", cpus=2)
    why = site.dry_run()
    assert why.estimated_start_ms is None
    assert "job 2, which is next" in said(why) and "no telling" in said(why)


def test_a_hierarchical_request_is_shrunk_and_keeps_its_filter_and_walltime():
    site = two_switches()
    site.submit("running", cpus=1, time=HOUR)
    why = site.dry_run(resources="{cpus=4}/host=4,walltime=3")
    assert "It needs whole hosts, and jobs run on 1 of the 4 hosts that it may use." in said(why)
    assert "Of the 4 hosts that it may use, 3 could give 4 cores now" in said(
        site.dry_run(resources="/host=4/core=4")
    )
    assert options(why) == ["--resources '{cpus=4}/host=3,walltime=3'"]


def test_another_queue_less_memory_and_sharing_are_suggested():
    queues = {"a": {"hosts": ["h1"]}, "b": {"hosts": ["h2"]}, "closed": {"allow": ["bob"]}}
    site = two_switches(queues=queues)
    site.submit("running", queue="a", memory=1000, time=HOUR)
    assert options(site.dry_run(queue="a", memory=4096)) == ["--mem 3G", "--queue b"]
    assert options(site.dry_run(queue="a", exclusive=True)) == ["--shared", "--queue b"]
