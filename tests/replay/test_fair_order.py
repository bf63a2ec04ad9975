import pytest

from tests.support.workloads import DAY, HOUR, job, starts


def blocker(at=0, **more):
    return job("blocker", at=at, cpus=4, user="zed", **more)


def test_the_shorter_of_two_new_jobs_goes_first():
    start = starts([blocker(), job("long", at=1, run=DAY, cpus=4), job("short", at=2, cpus=4, user="bob")])
    assert start["short"] < start["long"]


def test_a_guess_comes_from_the_users_earlier_runs():
    def first_to_start(earlier_run):
        earlier = job("earlier", run=earlier_run, limit=DAY, cpus=4)
        rivals = [job("bob", 2 * DAY + 1, 4 * HOUR, cpus=4, user="bob"), job("ann", 2 * DAY + 2, DAY, cpus=4)]
        start = starts([earlier, blocker(at=2 * DAY, run=60), *rivals])
        return min(("ann", "bob"), key=start.get)

    assert first_to_start(earlier_run=30) == "ann"
    assert first_to_start(earlier_run=DAY) == "bob"


def test_like_jobs_of_one_user_start_in_the_order_submitted():
    start = starts([job(n, at=n, run=1 + 997 * n % HOUR, limit=HOUR, cpus=3) for n in range(40)])
    assert list(start.values()) == sorted(start.values())


def test_a_stream_of_short_jobs_does_not_starve_a_wide_long_one():
    stream = [job(n, at=100 * n, run=300, user=f"u{n % 7}") for n in range(1500)]
    assert starts([*stream, job("wide", at=1000, run=8 * HOUR, cpus=4)])["wide"] < 8 * HOUR  # of 41


def test_max_patience_bounds_how_long_a_job_is_passed_over():
    stream = [job(n, at=100 * n, run=300, user=f"u{n % 7}") for n in range(200)]
    jobs = [*stream, job("wide", at=1000, run=DAY, cpus=4)]
    assert starts(jobs, max_patience="10m")["wide"] < HOUR < starts(jobs)["wide"]


def test_ten_thousand_jobs_do_not_block_another_users_one():
    flood = [job(n, run=600) for n in range(10_000)]  # 17 days of the whole site
    guests = [job(f"day {day}", at=day * DAY + 1, limit=DAY, user=f"u{day}") for day in (0, 8, 16)]
    wide = job("wide", at=12 * DAY + 1, limit=DAY, cpus=4, user="bob")
    start = starts([*flood, *guests, wide])
    assert all(start[each.id] - each.submitted_ms / 1000 <= 600 for each in [*guests, wide])


@pytest.mark.parametrize("cpus", [1, 4])
@pytest.mark.parametrize("flooders", [1, 3])
def test_floods_of_unlike_jobs_from_several_users_do_not_block_it_either(flooders, cpus):
    flood = [job(n, run=50, limit=100 + n, user=f"u{n % flooders}") for n in range(300)]
    assert starts([*flood, job("one", at=1001, limit=DAY, cpus=cpus, user="bob")])["one"] <= 1200


def test_a_small_job_passes_a_flood_even_when_others_hold_their_part():
    flood = [job(n, at=1, run=50) for n in range(300)]
    others = [job("held", run=DAY, user="cy"), job("one", at=1002, limit=DAY, user="bob")]
    assert starts([*flood, *others])["one"] <= 1300


def next_after(history, first, second, **options):
    """Which of two like jobs starts first, when `first` was submitted first."""
    rivals = [job(who["user"], at=DAY + 1, run=600, cpus=4, **who) for who in (first, second)]
    start = starts([*history, blocker(at=DAY, run=60), *rivals], **options)
    return min((first["user"], second["user"]), key=start.get)


ANN, BOB = {"user": "ann"}, {"user": "bob"}
GPU_HOST = {"n1": {"cpus": 4, "memory": 8192, "gpus": 1}}


def test_who_has_used_less_goes_first():
    assert next_after([], ANN, BOB) == "ann"
    assert next_after([job("past", cpus=2, **ANN), job("less", **BOB)], ANN, BOB) == "bob"


@pytest.mark.parametrize("held", [{"gpus": 1, "memory_mb": 1}, {"memory_mb": 6000}])
def test_gpus_and_memory_are_charged(held):
    history = [job("one core", **held, **ANN), job("two cores", cpus=2, memory_mb=1, **BOB)]
    assert next_after(history, ANN, BOB, hosts=GPU_HOST) == "bob"


def test_more_shares_allow_more_use():
    history = [job("past", cpus=2, **ANN), job("less", **BOB)]
    assert next_after(history, BOB, ANN, user_shares={"ann": 3}) == "ann"


def test_a_groups_use_counts_against_its_other_members():
    history = [job("past", user="cy", group="physics")]
    assert next_after(history, {**ANN, "group": "physics"}, {**BOB, "group": "biology"}) == "bob"


def test_old_use_counts_less_than_new():
    history = [job("old", cpus=3, **ANN), job("new", at=20 * HOUR, **BOB)]
    assert next_after(history, ANN, BOB) == "bob"
    assert next_after(history, BOB, ANN, half_life="4h") == "ann"


def part_of_first(jobs, count, user, **parameters):
    start = starts(jobs, cpus=8, **parameters)
    first = sorted(jobs, key=lambda each: start[each.id])[:count]
    return sum(each.user == user for each in first) / count


def two_floods(run=2 * HOUR, bob_at=1, bob_run=None, **groups):
    floods = [("ann", 0, run), ("bob", bob_at, bob_run or run)]
    return [
        job(f"{user}{n}", at, run_s, user=user, group=groups.get(user))
        for user, at, run_s in floods
        for n in range(500)
    ]


@pytest.mark.parametrize(
    ("groups", "shares", "part"),
    [
        ({}, {}, 0.5),
        ({"ann": "ann", "bob": "bob"}, {"user_shares": {"bob": 3}}, 0.75),
        ({"ann": "users", "bob": "users"}, {"user_shares": {"bob": 3}}, 0.75),
        ({"ann": "biology", "bob": "physics"}, {"group_shares": {"physics": 3}}, 0.75),
    ],
)
def test_two_floods_divide_the_site_by_their_shares(groups, shares, part):
    assert part_of_first(two_floods(**groups), 500, "bob", **shares) == pytest.approx(part, abs=0.03)


def test_a_flood_of_long_jobs_gets_as_much_of_the_site_as_one_of_short_jobs():
    assert part_of_first(two_floods(bob_run=8 * HOUR), 500, "bob") == pytest.approx(0.2, abs=0.03)


def test_a_flood_that_has_outlasted_the_patience_still_shares_with_a_new_one():
    start = starts(two_floods(run=8 * HOUR, bob_at=10 * DAY), cpus=8)  # 21 days each
    assert start["bob0"] <= 10 * DAY + 8 * HOUR
    assert start["bob100"] < 19 * DAY
