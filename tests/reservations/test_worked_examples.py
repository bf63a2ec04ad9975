"""The classic examples of the rules of Grid Engine and YARN, and the mistakes that they once made."""

import pytest

from broker_daemon.model.errors import BrokerError, Code
from tests.support.reserving import offered, seconds, site_of, spans

X = {"count": 4, "duration": 10}
Y = {"count": 6, "duration": 20}
QUOTA = {"at_once_percent": 50, "average_percent": 20, "average_over": "10s"}
R = {"cpus": 40, "start": 20, "end": 25}


def around_a_reservation(offset_s):
    world = site_of(8, planner={"kill_after_s": offset_s, "planned_starts": 3})
    world.submit(cpus=4, time=100)
    world.reserve(cpus=8, start=300, end=400)
    return world


def test_jobs_are_planned_and_backfilled_around_a_reservation():
    world = around_a_reservation(offset_s=0)
    b, c, d = (world.submit(cpus=cpus, time=time) for cpus, time in [(8, 150), (4, 101), (4, 100)])
    assert [seconds(world.why(job).estimated_start_ms) for job in (b, c)] == [100, 400]
    assert world.running() == {"1", d}


def test_the_offset_closes_the_hole_before_the_reservation():
    world = around_a_reservation(offset_s=60)
    assert seconds(world.why(world.submit(cpus=8, time=150)).estimated_start_ms) == 400


def test_a_job_is_limited_to_the_end_less_the_offset():
    world = site_of(8, planner={"kill_after_s": 60})
    held = world.reserve(cpus=8, start=1000, end=4600)
    assert "59m at most" in world.refusal(world.submit, reservation=held.id, time=3541)
    named, unnamed = world.submit(reservation=held.id, time=3540), world.submit(reservation=held.id)
    world.go_to(1000)
    assert [world.task(job).attempt.time_limit_s for job in (named, unnamed)] == [3540, 3540]


def test_the_search_goes_forward_over_every_timeline_that_the_fit_reads():
    world = site_of(4, planner={"counters": {"licence": 1}})
    world.reserve(cpus=4, start=0, end=100)
    world.reserve(cpus=1, assets={"licence": 1}, start=100, end=250)
    world.reserve(cpus=4, start=300, end=400)
    assert spans(world.reserve(cpus=1, assets={"licence": 1}, arrival=0, duration=50)) == [(250, 300)]


@pytest.mark.parametrize(
    ("arrangement", "latest", "earliest"),
    [
        ("all", {0: (90, 100), 1: (80, 100)}, {0: (0, 10), 1: (0, 20)}),
        ("any", {1: (80, 100)}, {0: (0, 10)}),
        ("order", {0: (70, 80), 1: (80, 100)}, {0: (0, 10), 1: (10, 30)}),
        ("order_no_gap", {0: (70, 80), 1: (80, 100)}, {0: (0, 10), 1: (10, 30)}),
    ],
)
def test_the_four_arrangements(arrangement, latest, earliest):
    for is_latest, expected in ((True, latest), (False, earliest)):
        held = site_of(10).reserve(stages=[X, Y], arrangement=arrangement, deadline=100, latest=is_latest)
        assert {
            window.stage: span for window, span in zip(held.windows, spans(held), strict=True)
        } == expected


def test_gangs_follow_each_other_when_they_do_not_fit_together():
    held = site_of(10).reserve(count=20, gang=10, duration=10, deadline=100, latest=True)
    assert spans(held) == [(80, 90), (90, 100)]
    assert [window.totals["cpus"] for window in held.windows] == [10, 10]
    held = site_of(6, 5).reserve(count=14, gang=2, duration=10, deadline=100)
    assert [window.totals["cpus"] for window in held.windows] == [10, 4]


@pytest.mark.parametrize(
    ("arrangement", "full", "latest", "expected"),
    [
        ("order_no_gap", (75, 80), True, [(45, 55), (55, 75)]),
        ("order", (75, 80), True, [(65, 75), (80, 100)]),
        ("order_no_gap", (20, 25), False, [(25, 35), (35, 55)]),
    ],
)
def test_a_chain_with_no_gap_shifts_past_an_obstacle(arrangement, full, latest, expected):
    world = site_of(10)
    world.reserve(cpus=10, start=full[0], end=full[1])
    assert (
        spans(world.reserve(stages=[X, Y], arrangement=arrangement, deadline=100, latest=latest)) == expected
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"duration": 5, "arrival": -20, "deadline": 0}, "in the past"),
        ({"stages": [], "deadline": 100}, "stages is empty"),
        ({"count": 0, "duration": 5}, "count"),
        ({"gang": 0, "duration": 5}, "gang"),
        ({"count": 5, "gang": 2, "duration": 5}, "multiple of the gang size"),
        ({"cpus": 11, "duration": 5}, "the largest has 10"),
        ({"count": 11, "duration": 5, "deadline": 100}, "needs 11 cores"),
        ({"stages": [X, Y], "deadline": 19}, "less than the 20s"),
        ({"stages": [X, Y], "arrangement": "order", "deadline": 29}, "less than the 30s"),
        ({"duration": "25h", "repeat": "daily", "until": 10**6, "zone": "UTC"}, "before its next"),
        ({"duration": 5, "repeat": "daily", "zone": "UTC"}, "needs a last day"),
        ({"duration": 5, "repeat": "daily", "until": 10**6}, "local calendar. Name its time zone"),
        ({"duration": 5, "zone": "../etc"}, "not a time zone"),
        ({"cpus": 1}, "how long"),
        ({"duration": 5, "start": 10**8}, "between now and"),
        ({"duration": 5, "start": 0, "end": 6}, "not the duration"),
        ({"duration": 5, "allow": ["a b"]}, "cannot be the name"),
        ({"duration": 5, "require": "1 +"}, "require"),
        ({"duration": 5, "queue": "none"}, "no queue"),
    ],
)
def test_definitions_that_are_refused(fields, cause):
    world = site_of(10)
    assert cause in world.refusal(world.reserve, **fields)


def test_any_needs_only_one_stage_to_be_possible():
    stages = [{"cpus": 11, "duration": 5}, {"count": 11, "duration": 5}, {"duration": 500}, X]
    held = site_of(10).reserve(stages=stages, arrangement="any", deadline=100)
    assert [window.stage for window in held.windows] == [3]


def test_arrivals_round_up_and_deadlines_down():
    world = site_of(1)
    held = world.reserve(
        duration=5, arrival_ms=world.now_ms + 1, deadline_ms=world.now_ms + 6999, latest=True
    )
    assert spans(held) == [(1, 6)]


@pytest.mark.parametrize(
    ("holds_r", "asked", "words"),
    [
        (False, (51, 20, 21), ["instantaneous quota", "08:00:20 +00:00", "51 cores", "50 cores"]),
        (False, (41, 20, 25), ["average quota", "20.5 cores", "20 cores"]),
        (False, (20, 20, 120), None),
        (False, (40, 20, 25), None),
        (True, (1, 29, 30), ["average quota", "10s from 2027-01-15 08:00:20", "20.1 cores", "08:00:30"]),
        (True, (40, 30, 35), None),
    ],
)
def test_capacity_over_time(holds_r, asked, words):
    world, fields = site_of(100, quota=QUOTA), dict(zip(R, asked, strict=True))
    if holds_r:
        world.reserve(**R)
    if words is None:
        assert spans(world.reserve(**fields)) == [asked[1:]]
    else:
        refusal = world.refusal(world.reserve, **fields)
        assert all(word in refusal for word in words), refusal


def test_overcommit_names_the_time_the_amount_and_a_free_window():
    world = site_of(100, quota=QUOTA)
    world.reserve("user.bob", cpus=35, start=22, end=25)
    world.reserve("user.eve", cpus=35, start=22, end=25)
    refusal = world.refusal(world.reserve, **R)
    assert refusal.startswith("Over capacity: at 2027-01-15 08:00:22 +00:00, it needs 40 cores")
    assert "30 free. Reservations 1 and 2" in refusal
    assert offered(refusal) == (25, 30)


def test_an_update_is_judged_without_the_old_version():
    world = site_of(100, quota=QUOTA)
    held = world.reserve(**R)
    world.advance(1)
    assert "25 cores on average" in world.refusal(world.change, held, cpus=25, start=26, end=36)
    assert spans(world.change(held, start=22, end=27)) == [(22, 27)]
    world = site_of(100)
    assert world.change(world.reserve(cpus=60, start=5, end=9), cpus=70).windows[0].totals["cpus"] == 70


def test_a_refused_update_restores_a_version_that_would_no_longer_be_accepted():
    world = site_of(100, 100, quota=QUOTA)
    held = world.reserve(cpus=80, start=20, end=25)
    world.set_down("h2")
    world.ask("hosts/forget", login="user.admin", hosts=["h2"])
    assert "quota" in world.refusal(world.change, held, cpus=81)


def test_only_the_owner_or_an_admin_changes_one_and_the_owner_stays():
    world = site_of(100, quota=QUOTA)
    held = world.reserve(**R)
    assert "belongs to ann" in world.refusal(world.change, held, "user.bob", cpus=1)
    assert "belongs to ann" in world.refusal(world.remove, held, "user.bob")
    assert "ann would hold" in world.refusal(world.change, held, "user.admin", cpus=51)
    assert world.change(held, "user.admin", cpus=10).owner == "ann"
    world.remove(held)
    assert "no reservation 1" in world.refusal(world.remove, held)
    assert "no reservation 1" in world.refusal(world.change, held, cpus=1)


def test_a_repeated_request_has_no_second_effect():
    world = site_of(100)
    assert world.reserve(request_id="a", **R) == world.reserve(request_id="a", **R)
    with pytest.raises(BrokerError) as caught:
        world.reserve(request_id="a", cpus=1, duration=1)
    assert caught.value.code is Code.CONFLICT
    assert len(world.listed()) == 1


def test_every_resource_must_pass_the_average():
    world = site_of(100, quota=QUOTA)
    assert "of memory on average" in world.refusal(world.reserve, cpus=1, memory="41G", start=20, end=25)
    world.host("gpu", 1, 1024, GPUs=10, MachineResources="Cpus Memory GPUs")
    assert "2.5 GPUs on average" in world.refusal(world.reserve, cpus=1, gpus=5, start=20, end=25)


def test_an_overload_next_to_a_reservation_does_not_refuse_it():
    world = site_of(100, quota=QUOTA)
    world.reserve("user.bob", cpus=45, start=15, end=18)
    world.reserve("user.eve", cpus=45, start=15, end=18)
    world.reserve("user.joe", cpus=50, start=30, end=31)
    world.resize("h1", 80)
    assert spans(world.reserve(cpus=20, start=20, end=25)) == [(20, 25)]


@pytest.mark.parametrize("restart", [False, True])
def test_what_has_elapsed_of_a_removed_reservation_still_counts(restart):
    world = site_of(100, quota=QUOTA)
    held = world.reserve(**R)
    world.go_to(24)
    assert spans(world.remove(held)) == [(20, 24)]
    if restart:
        world.restart()
    assert "average quota" in world.refusal(world.reserve, cpus=41, start=24, end=25)
    world.reserve(cpus=40, start=24, end=25)


def test_a_reservation_is_archived_one_sliding_window_after_its_end():
    world = site_of(100, quota=QUOTA)
    held = world.reserve(**R)
    world.go_to(34)
    assert (world.listed(), world.status(held).state) == ([], "ended")
    assert len(world.site.planner.schedule.windows) == len(world.lookups.snapshot().reservations) == 1
    world.go_to(35)
    assert len(world.site.planner.schedule.windows) == len(world.lookups.snapshot().reservations) == 0
    assert spans(world.listed(finished=True)[0]) == [(20, 25)]


def test_shrinking_capacity_degrades_the_newest_and_growing_restores_them():
    world = site_of(100)
    held = [world.reserve(cpus=30, start=100, end=200) for _ in range(3)]
    for cpus, whole in [(70, 2), (50, 1), (70, 2), (100, 3)]:
        world.resize("h1", cpus)
        assert [world.status(each).state for each in held] == ["pending"] * whole + ["degraded"] * (3 - whole)
