"""A backlog for one thing starves no job that waits for another."""

import pytest

from broker_daemon.policies.order import ORDERS
from tests.support.planning import Planning

BACKLOGS = {
    "gpus": {"gpus": 1},
    "licence": {"assets": {"matlab": 1}},
    "queue": {"queue": "small"},
    "memory": {"memory": 60_000},
    "requirement": {"require": 'Name == "big"'},
}


def site_with_backlog(order, wants):
    """The backlog runs one task at a time, and has more of them than a rehearsal takes in."""
    site = Planning(ORDERS[order](), counters={"matlab": 1}, queues={"small": {"slots": 1}})
    site.host("big", cpus=1, memory=64_000, gpus=1).host("a").host("b")
    for number in range(120):
        site.enqueue(f"backlog {number}", owner=f"u{number % 3}", time=100, **wants)
    site.plan()
    return site


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("backlog", BACKLOGS)
def test_a_wide_job_is_planned_behind_a_backlog_for_something_else(order, backlog):
    site = site_with_backlog(order, BACKLOGS[backlog])
    site.submit("first", cpus=2, time=150, owner="cy")
    site.submit("wide", resources="/core=8", time=100)
    for number in range(10):
        site.submit(number, time=1000, owner="cy")
        site.run_until(site.now_s + 50)
    assert site.starts["wide"] == 150


def test_a_wide_gpu_job_is_planned_behind_a_backlog_for_cores():
    site = Planning().host("gpu", gpus=2).host("plain", cpus=8)
    site.submit("backlog", cpus=8, time=100, count=50)
    site.submit("first", gpus=1, time=150)
    site.submit("wide", gpus=2, time=100)
    site.submit("later", gpus=1, time=1000)
    assert "it would delay job 3" in site.why("later").reasons[0]
    site.run_until(150)
    assert site.running() == {"backlog", "wide"}


def test_the_backlog_does_not_put_off_a_plan_for_which_other_hosts_stand_idle():
    site = site_with_backlog("fcfs", {"gpus": 1})
    site.submit("all", resources="/host=ALL", time=10)
    site.submit("held back", time=1000)
    assert (site.planned()["all"], site.why("held back").is_planned) == (200, False)
    assert "it would delay job 121" in site.why("held back").reasons[0]
    site.run_until(300)
    assert (site.starts["all"], site.starts["backlog 2"], site.starts["held back"]) == (200, 210, 210)


def test_a_job_ahead_of_such_a_plan_is_told_of_it():
    site = Planning().host("gpu", gpus=1).host("plain")
    site.submit("plain", cpus=4, time=500)
    site.submit("backlog", gpus=1, time=100, count=2)
    site.submit("long", gpus=1, time=1000)
    site.submit("all", resources="/host=ALL", time=10)
    site.submit("held back", time=1000)
    site.run_until(200)
    why = site.why("long")
    assert "it would delay job 4, which is planned to start in 5m" in why.reasons[0]
    site.update("long", **why.changes[0].fields)
    assert "long" in site.running()
