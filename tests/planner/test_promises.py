"""Room that is kept for a job which is not in the queue, such as one that another site offers."""

import pytest

from tests.support.planning import Planning


@pytest.fixture
def site():
    site = Planning().host("h", cpus=8).host("down", cpus=8, is_open=False)
    site.submit("running", cpus=6, time=100)
    site.submit("wide", cpus=8, time=50, count=2)
    return site


def promise(site, **wants):
    return site.planner.promise(site.waiting(**wants), site.now_ms)


def test_a_promise_delays_no_planned_start_and_keeps_its_room_until_withdrawn(site):
    assert promise(site, cpus=3, time=10) is None
    assert promise(site, cpus=2, time=101) is None
    kept = promise(site, cpus=2, time=100)
    site.submit("small", time=10)
    assert site.running() == {"running"}
    site.planner.withdraw(kept)
    site.plan()
    assert site.running() == {"running", "small"}


def test_cores_that_have_just_come_free_belong_to_the_jobs_that_wait(site):
    site.release(site.booking("running"))
    assert promise(site, cpus=1, time=10) is None
    site.plan()
    assert site.running() == {"wide"}


def test_the_rough_estimate_goes_around_the_planned_start(site):
    starts = [
        site.planner.estimated_start_ms(site.waiting(**wants), site.now_ms) for wants in ({"time": 10}, {})
    ]
    assert starts == [site.now_ms, site.now_ms + 150_000]
    assert site.planner.estimated_start_ms(site.waiting(cpus=9), site.now_ms) is None


def test_cores_are_counted_over_the_open_hosts_and_the_queue(site):
    def counts():
        return site.planner.open_cores(), site.planner.free_cores(), site.planner.queued_cores()

    assert counts() == (8, 2, 16)
    site.set_open("down", True)
    assert counts() == (16, 10, 16)
    site.plan()
    assert counts() == (16, 2, 8)
    site.cancel("wide")
    site.planner.remove_host(0)
    assert counts() == (8, 0, 0)
