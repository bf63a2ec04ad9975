"""What becomes of a promise when its hosts go."""

from tests.support.reserving import cores, site_of

WINDOW = {"start": 100, "end": 200}


def test_a_reservation_moves_off_a_host_that_is_down_drained_or_forgotten():
    world = site_of(4, 4, 4, 4, silence_s=35)
    held = world.reserve(cpus=4, **WINDOW)
    world.set_down("h1")
    assert cores(world.status(held)) == {"h2": 4}
    world.ask("hosts/drain", login="user.admin", hosts=["h2"])
    assert cores(world.status(held)) == {"h3": 4}
    world.set_down("h4"), world.set_down("h3")
    world.ask("hosts/forget", login="user.admin", hosts=["h3"])
    assert "has lost 4 cores and 4G of memory on h3" in world.status(held).message
    world.restart()
    world.ask("hosts/resume", login="user.admin", hosts=["h2"])
    world.advance(60)
    assert (world.status(held).state, cores(world.status(held))) == ("pending", {"h2": 4})


def test_the_newest_gives_way_and_is_restored_when_the_host_returns():
    world = site_of(4, 4, 4)
    oldest, middle, newest = (world.reserve(f"user.u{n}", cpus=4, **WINDOW) for n in range(3))
    job = world.submit("user.u2", reservation=newest.id)
    world.set_down("h1")
    assert [cores(world.status(each)) for each in (oldest, middle, newest)] == [{"h3": 4}, {"h2": 4}, {}]
    assert [each.state for each in world.listed()] == ["pending", "pending", "degraded"]
    assert "degraded" in " ".join(world.why(job).reasons)
    world.set_down("h1", False)
    assert (world.status(newest).state, cores(world.status(newest))) == ("pending", {"h1": 4})
    world.go_to(100)
    assert world.running() == {job}


def test_a_removal_makes_room_for_one_that_is_degraded():
    world = site_of(4, 4)
    older, newer = (world.reserve(cpus=4, **WINDOW) for _ in range(2))
    world.set_down("h2")
    assert world.status(newer).state == "degraded"
    world.remove(older)
    assert (world.status(newer).state, cores(world.status(newer))) == ("pending", {"h1": 4})


def test_no_running_job_is_displaced_and_jobs_carry_on_with_what_is_left():
    world = site_of(4, 4, 4)
    held = world.reserve(resources=["/host=2/core=4"], duration=200)
    outside = world.submit(cpus=4, time=1000)
    world.set_down("h2")
    array = world.submit(reservation=held.id, cpus=4, array="1-2")
    assert world.status(held).state == "degraded" and world.running() == {outside, f"{array}_1"}
    world.finish(outside)
    world.advance(5)
    assert (world.status(held).state, cores(world.status(held))) == ("active", {"h1": 4, "h3": 4})
    assert world.running() == {f"{array}_1", f"{array}_2"}


def test_a_substitute_keeps_to_the_hierarchy():
    world = site_of()
    for number, switch in enumerate("aabba", 1):
        world.host(f"h{number}", switch=switch)
    world.set_down("h3")
    held = world.reserve(resources=["/switch=1/host=2/core=2"], **WINDOW)
    world.set_down("h3", False)
    world.set_down("h2")
    assert cores(world.status(held)) == {"h1": 2, "h5": 2}
    world.set_down("h5")
    assert cores(world.status(held)) == {"h3": 2, "h4": 2}


def test_a_restart_moves_nothing_while_hosts_have_yet_to_report():
    world = site_of(4, 4, silence_s=35)
    held = world.reserve(cpus=4, **WINDOW)
    world.hosts["h1"].is_reachable = False
    world.restart()
    world.advance(20)
    assert cores(world.status(held)) == {"h1": 4}
    world.advance(30)
    assert cores(world.status(held)) == {"h2": 4}


def test_restarting_an_agent_under_a_running_job_costs_nobody_their_reservation():
    world = site_of(4, 4)
    older, newer = (world.reserve(cpus=4, duration=200) for _ in range(2))
    world.submit(cpus=4, reservation=older.id)
    world.set_down("h1")
    assert [each.state for each in world.listed()] == ["degraded", "active"]
    world.set_down("h1", False)
    assert [world.status(each) for each in (older, newer)] == [older, newer]


def test_a_short_outage_leaves_nobody_worse_off():
    world = site_of(4, 4)
    world.submit(cpus=4, time=100)
    older = world.reserve(cpus=4, start=100, end=200)
    newer = world.reserve(cpus=4, start=50, end=200)
    world.set_down("h1")
    assert [each.state for each in world.listed()] == ["pending", "degraded"]
    world.set_down("h1", False)
    assert world.listed() == [older, newer]
