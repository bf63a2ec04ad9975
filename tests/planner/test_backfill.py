import pytest

from broker_daemon.planner.capacity.timeline import NEVER, Timeline
from broker_daemon.planner.jobs import Booking
from broker_daemon.planner.queueing.lanes import MOST_INDEXED_IN_A_PASS
from broker_daemon.policies.order import ORDERS
from tests.support.planning import Planning, two_switches


@pytest.mark.parametrize(("offset_s", "starts"), [(0, {"B": 100, "C": 400, "D": 0}), (60, {"B": 400})])
def test_the_search_goes_forward_and_finds_the_hole_before_a_booking(offset_s, starts):
    host = Timeline({"slots": 8})
    host.hold({"slots": 4}, 100 + offset_s)
    host.book({"slots": 8}, 300, 400)
    for name, slots, duration in [("B", 8, 150), ("C", 4, 101), ("D", 4, 100)][: len(starts)]:
        start = host.earliest({"slots": slots}, 0, duration + offset_s)
        assert start == starts[name]
        host.book({"slots": slots}, start, start + duration + offset_s)


def test_candidate_times_come_from_every_diagram_that_the_job_uses():
    host = Timeline({"slots": 1, "memory": 1})
    host.book({"slots": 1}, 100, 300)
    host.book({"memory": 1}, 100, 250)
    assert host.earliest({"slots": 1, "memory": 1}, 0, 100) == 0
    assert host.earliest({"memory": 1}, 0, 101) == 250
    assert host.earliest({"slots": 1, "memory": 1}, 0, 101) == 300
    assert host.earliest({"gpus": 1}, 0, 1) == NEVER


def test_memory_that_a_job_takes_by_default_counts_for_its_planned_start():
    site = Planning().host("h", cpus=4, memory=4096)
    site.submit("hungry", cpus=1, memory=4096, time=100)
    site.submit("plain", cpus=1, time=10)
    assert site.planned() == {"plain": 100}


def test_short_jobs_and_spare_cores_are_backfilled_without_delaying_the_wide_job():
    site = Planning().host("h", cpus=8)
    site.submit("running", cpus=4, time=100)
    site.submit("wide", cpus=7, time=50)
    site.submit("too long", cpus=2, time=101)
    site.submit("short", cpus=2, time=100)
    site.submit("spare", cpus=1, time=1000)
    site.submit("no more spare", cpus=1, time=1000)
    assert site.running() == {"running", "short", "spare"}
    site.run_until(100)
    assert site.starts["wide"] == 100


def test_the_time_from_term_to_kill_is_added_to_every_booking():
    site = Planning(kill_after_s=60).host("h", cpus=8)
    site.submit("running", cpus=4, time=100)
    site.submit("wide", cpus=8, time=150)
    site.submit("too long", cpus=1, time=101)
    site.submit("short", cpus=1, time=100)
    assert (site.planned(), site.running()) == ({"wide": 160}, {"running", "short"})


@pytest.mark.parametrize(("planned_starts", "starts"), [(0, 0), (1, 0), (2, 200)])
def test_a_setting_says_how_many_jobs_backfill_must_not_delay(planned_starts, starts):
    site = Planning(planned_starts=planned_starts).host("h", cpus=4)
    site.submit("running", cpus=3, time=100)
    site.submit("first", cpus=3, time=50)
    site.submit("second", cpus=4, time=50)
    site.submit("long", cpus=1, time=1000)
    site.run_until(300)
    assert site.starts["long"] == starts


def test_each_task_of_an_array_can_hold_a_planned_start():
    site = Planning(planned_starts=3).host("h", cpus=4)
    site.submit("running", cpus=3, time=100)
    site.submit("array", cpus=4, time=50, count=5)
    assert [plan.start_ms for plan in site.planner.planned_starts(site.now_ms)] == [
        1100_000,
        1150_000,
        1200_000,
    ]


def test_a_planned_start_moves_up_when_a_job_ends_early():
    site = Planning().host("h", cpus=4)
    site.submit("long", cpus=1, time=1000)
    site.submit("short", cpus=1, time=100)
    site.submit("wide", cpus=4, time=10)
    site.finish("long")
    site.submit("middling", cpus=1, time=500)
    assert (site.planned(), site.running()) == ({"wide": 100}, {"short"})


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("width", [5, 8])
def test_a_stream_of_jobs_without_limits_does_not_starve_a_wide_one(order, width):
    site = Planning(ORDERS[order]()).host("h", cpus=8)
    site.submit("first", count=8)
    site.submit("wide", cpus=width)
    site.now_s += 1
    site.submit("stream", count=1000)
    for _ in range(width):
        site.now_s += 3600
        site.release(site.bookings[0])
        site.plan()
    assert "wide" in site.running()


def test_jobs_with_limits_fill_in_while_a_wide_job_waits_for_endless_ones():
    site = Planning().host("h", cpus=4)
    site.submit("endless")
    site.submit("wide", cpus=4)
    site.submit("limited", time=86400)
    assert site.running() == {"endless", "limited"}


def test_a_job_that_overruns_keeps_its_cores_and_does_not_idle_the_rest():
    site = Planning().host("h", cpus=4)
    site.submit("stuck", cpus=1, time=10)
    site.submit("wide", cpus=4, time=10)
    site.submit("small", cpus=1, time=60)
    while "small" not in site.running():
        site.now_s = -(-site.plan().wake_ms // 1000) - 1000
        site.plan()
    assert site.running() == {"stuck", "small"}
    assert 10 < site.now_s < 200


def test_a_job_that_no_open_host_can_hold_gives_its_planned_start_to_the_next():
    site = Planning().host("large", cpus=16, is_open=False).host("small", cpus=4)
    site.submit("running", cpus=3, time=100)
    site.submit("huge", cpus=16, time=10)
    site.submit("wide", cpus=4, time=10)
    site.submit("long", cpus=1, time=1000)
    assert (site.planned(), site.running()) == ({"wide": 100}, {"running"})
    site.set_open("large", True)
    site.plan()
    assert "huge" in site.running()


def test_a_host_can_shrink_below_its_use():
    site = Planning().host("h", cpus=8)
    site.submit("running", cpus=6, time=100)
    site.submit("wide", cpus=8, time=10)
    site.host("h", cpus=4)
    site.submit("small", cpus=4, time=10)
    assert site.running() == {"running"}
    site.finish("running")
    assert site.running() == {"small"}


def test_a_job_can_outlast_its_host_and_the_number_be_used_again():
    site = Planning().host("h", cpus=4)
    site.submit("old", cpus=4)
    site.planner.remove_host(0)
    site.set_open("h", True)
    site.submit("new", cpus=4)
    site.submit("waits", cpus=1)
    site.finish("old")
    assert site.running() == {"new"}
    assert site.planner.used(0)["cpus"] == 4


def test_a_restored_job_and_a_changed_limit_are_planned_around():
    before = two_switches()
    before.submit("job", resources="/host=3", time=100)
    job, site = before.booking("job"), two_switches()
    booking = Booking(99, "bob", (), job.needs, job.grants, job.start_ms, 100, job.weight)
    site.planner.resume(booking)
    site.submit("wide", resources="/host=2", time=10)
    assert site.planned() == {"wide": 100}
    site.planner.set_limit(booking, 500)
    assert site.planned() == {"wide": 500}


def test_an_exclusive_job_needs_an_empty_host_and_keeps_it_to_itself():
    site = Planning().host("h", cpus=4)
    site.submit("shared", cpus=1, time=100)
    site.submit("exclusive", cpus=1, exclusive=True, time=100)
    site.submit("later", cpus=1, time=150)
    site.run_until(300)
    assert site.starts == {"shared": 0, "exclusive": 100, "later": 200}


def order_of_starts(site):
    site.finish("running")
    site.run_until(10**6)
    return sorted(site.starts, key=site.starts.get)[1:]


def test_priority_orders_a_users_own_jobs_and_gains_nothing_against_others():
    site = Planning().host("h", cpus=1)
    site.submit("running")
    site.submit("bob's", owner="bob", time=10)
    site.submit("low", priority=-1, time=10)
    site.submit("usual", time=10)
    site.submit("high", priority=5, time=10, count=2)
    site.submit("high too", priority=5, time=10)
    site.submit("carol's", owner="carol", time=10)
    assert order_of_starts(site) == ["bob's", "high", "high too", "usual", "low", "carol's"]


@pytest.mark.parametrize("order", ORDERS)
def test_priorities_hold_in_a_long_queue_that_changes_between_passes(order):
    site = Planning(ORDERS[order]()).host("h", cpus=1)
    site.submit("first", time=10)
    for number in range(100):
        site.enqueue(f"low {number}", priority=-1, time=20 + number)
    site.finish("first")
    for number in range(3):
        [running] = site.running()
        site.enqueue(f"high {number}", priority=number, time=500)
        site.finish(running)
        assert site.running() == {f"high {number}"}


def test_a_job_far_back_in_a_queue_of_many_different_requests_is_backfilled():
    site = Planning().host("h", cpus=4)
    site.submit("running", cpus=3, time=100)
    for number in range(2 * MOST_INDEXED_IN_A_PASS):
        site.enqueue(f"wide {number}", cpus=4, time=200 + number)
        site.enqueue(f"long {number}", time=200 + number)
    site.submit("short", time=100)
    assert site.running() == {"running", "short"}
    site.submit("needs a second host", cpus=8, time=100)
    site.host("large", cpus=8, Requirements="/Expr(RequestCpus == 8)/").plan()
    assert site.running() == {"running", "short", "needs a second host"}


def test_an_admins_priority_counts_against_everyone():
    site = Planning().host("h", cpus=1)
    site.submit("running")
    site.submit("put back", priority=-1, by_admin=True, time=10)
    site.submit("bob's", owner="bob", priority=100, time=10)
    site.submit("put forward", priority=1, by_admin=True, time=10)
    assert order_of_starts(site) == ["put forward", "bob's", "put back"]


@pytest.mark.parametrize("order", ORDERS)
def test_like_jobs_start_in_order_also_after_a_hold(order):
    site = Planning(ORDERS[order]()).host("h", cpus=1)
    site.submit("running")
    for name in "abcde":
        site.submit(name, time=10)
    for name in "cad":
        site.cancel(name)
    for name in "ca":
        site.update(name)
    assert order_of_starts(site) == list("abce")


def test_a_pass_keeps_to_its_budget_and_goes_on_in_the_next_call():
    site = Planning(budget=500).host("h", cpus=1000)
    site.enqueue("array", count=1000, memory=1)
    first = site.step()
    assert first.unfinished and 0 < len(first.started) < 100
    site.plan()
    assert len(site.bookings) == 1000
