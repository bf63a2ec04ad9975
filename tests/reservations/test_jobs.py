"""Jobs inside reservations, and around them."""

import msgspec
import pytest

from broker_daemon.config.daemon import load_daemon_config
from broker_daemon.core.settings import JobSettings
from broker_daemon.model.jobs import Reason, State
from broker_daemon.model.reservations import Definition, Reservation
from tests.support.reserving import cores, offered, seconds, site_of, spans

DAY_S = 86400


def reasons(world, job):
    return " ".join(world.why(job).reasons)


def test_outside_jobs_run_only_if_their_limit_ends_first():
    world = site_of(4)
    world.reserve(cpus=4, start=100, end=200)
    long, short = world.submit(time=101), world.submit(time=100)
    assert world.running() == {short}
    assert "might not end before reservation 1 opens, in 1m40s" in reasons(world, long)
    assert world.why(long).changes[0].options == "--time 1m"
    world.finish(short)
    world.go_to(150)
    assert "kept for reservation 1 for another 50s" in reasons(world, long)
    assert not world.running()
    world.go_to(200)
    assert world.running() == {long}


def test_far_reservations_come_into_view_as_time_passes():
    world = site_of(4, 4)
    world.reserve(resources=["/core=7"], start=1000, end=2000)
    world.finish(world.submit(cpus=2, time=100))
    world.go_to(900)
    world.finish(world.submit(cpus=2, time=100))
    world.go_to(901)
    _, narrow = world.submit(cpus=2, time=100), world.submit(cpus=1, time=100)
    assert world.running() == {narrow}


def test_jobs_with_no_limit_and_reservations_keep_each_other_out():
    world = site_of(4, jobs=JobSettings(impose_limits=False))
    first = world.submit(cpus=3)
    assert "no time limit" in world.refusal(world.reserve, cpus=2, start=10**6, duration=10)
    assert "--time" in world.reserve(cpus=1, start=10**6, duration=10).notes[0]
    assert "it has no time limit" in reasons(world, world.submit())
    assert world.running() == {first}


def test_a_job_waits_for_its_window_and_the_core_asks_to_be_woken_for_it():
    world = site_of(4, housekeeping_ms=10**6)
    job = world.submit(reservation=world.reserve(cpus=2, start=100, end=200).id)
    assert "waits for reservation 1, which opens for it in 1m40s" in reasons(world, job)
    assert seconds(world.turn().wake_ms) == seconds(world.why(job).estimated_start_ms) == 100
    world.go_to(99)
    assert not world.running()
    world.go_to(100)
    assert world.running() == {job}


def test_jobs_inside_are_backfilled_and_charged_once():
    world = site_of(8)
    inside = {"reservation": world.reserve(cpus=4, duration=1000).id}
    long, wide = world.submit(cpus=3, time=100, **inside), world.submit(cpus=4, time=100, **inside)
    delaying, short = world.submit(time=101, **inside), world.submit(time=50, **inside)
    outside, too_many = world.submit(cpus=4), world.submit()
    assert world.running() == {long, short, outside}
    world.finish(short)
    assert f"Inside reservation 1: There is room for it now, but it would delay job {wide}" in reasons(
        world, delaying
    )
    world.finish(long)
    assert world.running() == {wide, outside}
    assert world.job(too_many).state is State.PENDING


def test_caps_and_queue_slots_do_not_apply_inside_but_licences_do():
    limits = {"user_caps": {"*": {"cpus": 1}}, "counters": {"licence": 3}}
    world = site_of(8, planner={**limits, "queues": {"q": {"slots_per_host": 2}}, "default_queue": "q"})
    held = world.reserve(count=2, cpus=2, assets={"licence": 1}, duration=100)
    assert "kept for reservation 1" in reasons(world, world.submit("user.bob", assets={"licence": 2}))
    array = world.submit(reservation=held.id, array="1-4", assets={"licence": 1})
    assert world.running() == {f"{array}_1", f"{array}_2"}


def test_a_job_that_names_no_memory_gets_its_share_of_the_reservation():
    world = site_of(8)
    job = world.submit(reservation=world.reserve(cpus=4, memory="1G", duration=100).id, cpus=2)
    assert world.task(job).attempt.grants[0].resources == {"cpus": 2, "memory": 512}
    assert "has 4 cores and 1G of memory" in world.refusal(world.submit, reservation=1, cpus=5)


def test_a_hierarchy_is_reserved_and_run_in():
    world = site_of()
    for number in range(4):
        world.host(f"h{number}", switch=f"s{number // 2}")
    world.submit(time=500)
    held = world.reserve(resources=["/switch=1/host=2,walltime=0:10"], start=10)
    assert (cores(held), spans(held)) == ({"h2": 4, "h3": 4}, [(10, 610)])
    job = world.submit(reservation=held.id, resources=["/host=2/core=3"])
    world.go_to(10)
    assert [grant.host for grant in world.task(job).attempt.grants] == ["h2", "h3"]
    moldable = world.reserve(resources=["/host=4,walltime=0:1", "/host=1,walltime=0:2"], arrival=10)
    assert spans(moldable) == [(10, 130)]


def test_the_access_list():
    world = site_of(4)
    held = world.reserve(cpus=4, start=10, duration=100, allow=["bob", "eve"], deny=["eve"])
    job = world.submit("user.bob", reservation=held.id)
    for login in ("user.eve", "user.joe", "user.admin"):
        assert "may not use" in world.refusal(world.submit, login, reservation=held.id)
    world.change(held, allow=[])
    assert world.job(job).state is State.CANCELLED
    record = Reservation(1, "ann", Definition(0, 1, ()), 0, allow=("@class",), deny=("@late",))
    assert record.admits("joe", ("class",)) and not record.admits("joe", ("class", "late"))


def test_jobs_end_with_their_reservation():
    world = site_of(1)
    inside = {"reservation": world.reserve(duration=100).id}
    retried, waiting = world.submit(retries=1, **inside), world.submit(**inside)
    held, after = world.submit(hold=True, **inside), world.submit(after=[waiting])
    world.go_to(100)
    assert [world.job(job).state for job in (waiting, held, after)] == [State.CANCELLED] * 3
    assert world.job(waiting).outcome.message == "Reservation 1 ended."
    world.finish(retried, None, Reason.TIMEOUT)
    world.advance(20, step_s=5)
    assert world.job(retried).state is State.CANCELLED
    assert "it is over" in world.refusal(world.submit, **inside)


def test_a_job_that_succeeded_while_the_daemon_was_down_is_not_cancelled():
    world = site_of(1)
    job = world.submit(reservation=world.reserve(duration=100).id)
    world.now_ms += 200_000
    world.restart()
    world.finish(job)
    assert world.job(job).state is State.SUCCEEDED


def test_removal_cancels_its_jobs_and_frees_their_cores_only_once_they_have_gone():
    world = site_of(2)
    held = world.reserve(cpus=2, duration=100)
    running, waiting = (world.submit(cpus=2, reservation=held.id) for _ in range(2))
    outside = world.submit()
    world.remove(held)
    assert world.hosts["h1"].stopped and world.running() == {running}
    world.finish(running, None, Reason.SIGNAL)
    assert [world.job(job).state for job in (running, waiting)] == [State.CANCELLED] * 2
    assert world.running() == {outside}


def test_nothing_starts_on_top_of_an_outside_job_that_is_late_to_go():
    world = site_of(4)
    late = world.submit(cpus=3, time=100)
    array = world.submit(reservation=world.reserve(cpus=4, start=100, end=200).id, array="1-4")
    world.go_to(103)
    assert world.running() == {late, f"{array}_1"}
    world.finish(late)
    assert len(world.running()) == 4


def test_a_job_waits_for_a_window_that_holds_it_whole_and_in_the_last_is_cut_short():
    world = site_of(1)
    held = world.reserve(start=0, duration=100, repeat="daily", until=2 * DAY_S, zone="UTC")
    world.go_to(50)
    job = world.submit(reservation=held.id, time=80)
    second = world.submit(reservation=held.id, time=80)
    assert not world.running() and seconds(world.why(job).estimated_start_ms) == DAY_S
    world.go_to(DAY_S + 1)
    assert world.task(job).attempt.time_limit_s == 80
    world.go_to(DAY_S + 70)
    world.finish(job)
    assert world.task(second).attempt.time_limit_s == 30


def test_an_array_spreads_over_stages_that_are_open_together():
    world = site_of(2, 3)
    held = world.reserve(stages=[{"cpus": 2, "duration": 50}, {"cpus": 3, "duration": 100}])
    array = world.submit(reservation=held.id, array="1-4")
    assert sorted(world.task(task).attempt.time_limit_s for task in world.running()) == [50, 50, 100, 100]
    assert world.job(array).running == 4


def test_a_restart_keeps_windows_and_the_jobs_in_them():
    world = site_of(4, 4)
    held = world.reserve(cpus=3, duration=100)
    first, second = (world.submit(cpus=2, reservation=held.id) for _ in range(2))
    before = world.plan()
    world.restart()
    assert world.plan() == before and world.running() == {first}
    world.finish(first)
    assert world.running() == {second}
    assert world.reserve(duration=5).id == 2


@pytest.mark.parametrize("timing", [{"start": 0}, {"deadline": 500}])
def test_a_reservation_is_extended_under_its_running_job(timing):
    world = site_of(4, 4)
    blocker = world.submit(cpus=4, time=20)
    held = world.reserve(cpus=4, duration=100, **timing)
    job = world.submit(cpus=4, reservation=held.id)
    world.finish(blocker)
    world.go_to(40)
    longer = world.change(held, duration=300)
    assert (spans(longer), cores(longer)) == ([(0, 40), (40, 300)], cores(held))
    assert f"Job {job} runs in" in world.refusal(world.change, held, end=99)
    assert f"Job {job} runs in" in world.refusal(world.change, held, cpus=3)
    following = world.submit(reservation=held.id)
    assert world.running() == {job}
    world.finish(job)
    assert world.task(following).attempt.time_limit_s == 260


def test_an_admin_cannot_extend_a_job_into_a_reservation_or_out_of_one():
    def extend(job, time):
        world.ask("jobs/update", login="user.admin", id=job, time=time)

    world = site_of(4, 2)
    array = world.submit(array="1-2", cpus=2, time=50, require='Name == "h1"')
    inside = world.submit(time=50, reservation=world.reserve(cpus=2, duration=80).id)
    world.reserve(cpus=2, start=100, end=200, require='Name == "h1"')
    assert "run into reservation 2. Its limit can be 1m40s at most" in world.refusal(extend, array, 101)
    assert "outlast reservation 1" in world.refusal(extend, inside, 81)
    extend(array, 100), extend(f"{array}_1", 500), extend(inside, 80)
    assert sorted(start.time_limit_s for start in world.hosts["h1"].running.values()) == [100, 500]


def test_maintenance_takes_named_hosts_whole_and_free_of_quota():
    world = site_of(4, 4, quota={})
    window = {"hosts": ["h1", "h2"], "start": 100, "duration": "3d"}
    assert "Only admins" in world.refusal(world.reserve, **window)
    assert "quota" in world.refusal(world.reserve, "user.admin", resources=["/host=2"], duration=10)
    assert "no host 'h3'" in world.refusal(world.reserve, "user.admin", hosts=["h3"], duration=10)
    job = world.submit(time=150)
    refusal = world.refusal(world.reserve, "user.admin", **window)
    assert "1 host would be in use: h1" in refusal and offered(refusal)[0] == 150
    world.finish(job)
    held = world.reserve("user.admin", **window)
    assert "maintenance window 1" in reasons(world, world.submit(time=101))
    world.set_down("h1")
    world.resize("h2", 8)
    assert (world.status(held).state, cores(world.status(held))) == ("pending", {"h1": 4, "h2": 8})


def test_the_default_quota_and_an_exception_to_it(tmp_path):
    settings = tmp_path / "daemon.toml"
    settings.write_text("[reservations.users.bob]\naverage_percent = 50\n")
    quota = msgspec.to_builtins(load_daemon_config(settings).site_settings("lab").reservations)
    world = site_of(8, 8, quota=quota)
    assert "instantaneous" in world.refusal(world.reserve, resources=["/core=9"], duration="1h")
    assert "average" in world.refusal(world.reserve, cpus=8, duration="13h")
    world.reserve(cpus=8, duration="12h")
    world.reserve("user.bob", cpus=8, duration="30d")


def test_the_core_rests_when_two_open_windows_are_both_too_short_for_a_job():
    world = site_of(2)
    stages = [{"duration": 100}, {"duration": 100}]
    held = world.reserve(stages=stages, repeat="daily", until=2 * DAY_S, zone="UTC")
    world.go_to(50)
    world.submit(reservation=held.id, time=80)
    assert not world.running() and world.turn().wake_ms > world.now_ms
    world.go_to(200)
    assert "No occurrence" in world.refusal(world.change, held, until=300)
