"""Crowded calendars, maintenance among reservations, lost access, and restores."""

import pytest

from broker_daemon.core.restoring import MOST_RESERVATIONS_PER_MS, distrust
from broker_daemon.planner.reservations import admission
from broker_daemon.store.rows import statements, write
from tests.support.reserving import Reserving, cores, offered, site_of, spans

HOUR = 3600
ADMIN = "user.admin"


@pytest.fixture
def crowded(monkeypatch):
    """One host with an hour booked in every two, for 200 days, and little work allowed for a search."""
    world = site_of(4)
    for start in range(0, 24 * HOUR, 2 * HOUR):
        world.reserve(cpus=4, start=start, duration=HOUR, repeat="daily", until=4800 * HOUR, zone="UTC")
    monkeypatch.setattr(admission, "_THOROUGH", 2000)
    return world


def test_a_search_that_cannot_try_every_start_still_finds_one(crowded):
    cluster = crowded.site.planner.schedule.cluster
    before = cluster.work_done
    held = crowded.reserve(cpus=4, arrival=0, duration=2 * HOUR)
    assert cluster.work_done - before < 10_000
    assert spans(held)[0][0] >= 4799 * HOUR and "not every start was tried" in held.notes[0]
    refusal = crowded.refusal(crowded.reserve, cpus=4, arrival=0, deadline=2400 * HOUR, duration=2 * HOUR)
    assert "Over capacity: at" in refusal and "not every start" in refusal and "A window that" in refusal
    start, end = offered(refusal)
    crowded.reserve(cpus=4, start=start, end=end)
    maintenance = crowded.reserve(ADMIN, hosts=["h1"], arrival=0, duration=2 * HOUR)
    assert spans(maintenance) == [(4799 * HOUR, 4801 * HOUR)]


def test_a_repeat_keeps_its_hosts_until_they_are_taken():
    world = site_of(4, 4)
    world.reserve(ADMIN, hosts=["h1"], start=48 * HOUR, duration=HOUR)
    daily = world.reserve(cpus=2, start=0, duration=HOUR, repeat="daily", until=96 * HOUR, zone="UTC")
    assert [window.grants[0].host for window in daily.windows] == ["h1", "h1", "h2", "h2"]


def test_maintenance_moves_what_stays_whole_elsewhere():
    world = site_of(8, 8)
    held = world.reserve(cpus=8, start=100, duration=100)
    maintenance = world.reserve(ADMIN, hosts=["h1"], start=150, duration=100)
    assert maintenance.notes == (f"Reservations moved to other hosts: {held.id}.",)
    assert cores(world.status(held)) == {"h2": 8} and world.status(held).state == "pending"
    assert "Reservation 1 is there" in world.refusal(world.reserve, ADMIN, hosts=["h2"], start=0, end=300)


def test_refused_maintenance_moves_nothing():
    world = site_of(8, 4)
    for _ in range(2):
        world.reserve(cpus=4, require='Name == "h1" || true', rank='Name == "h1"', start=100, duration=100)
    refusal = world.refusal(world.reserve, ADMIN, hosts=["h1"], start=100, duration=100)
    assert offered(refusal) == (200, 300)


def test_a_job_is_not_retried_in_a_reservation_that_has_shut_its_owner_out():
    world = site_of(4)
    held = world.reserve(cpus=4, start=0, duration=HOUR, allow=["bob"])
    job = world.submit("user.bob", reservation=held.id, retries=3)
    world.change(held, allow=[])
    world.finish(job, exit_code=1)
    world.advance(100)
    assert not world.running() and world.job(job).state == "cancelled"


def test_refusals_name_a_remedy_that_works():
    world = Reserving()
    for name in ("g1", "g2"):
        world.host(name, 8, 8000, GPUs=4, MachineResources="Cpus Memory GPUs")
    assert "--gpus 1 --count 8" in world.refusal(world.reserve, gpus=8, duration=HOUR, deadline=9 * HOUR)
    held = world.reserve(gpus=1, count=8, duration=HOUR, deadline=9 * HOUR)
    world.submit(reservation=held.id)
    world.reserve("user.bob", gpus=4, start=HOUR, duration=HOUR)
    assert "would have to be cancelled" in world.refusal(world.change, held, duration=2 * HOUR)
    world = site_of(4)
    world.set_down("h1")
    assert "is back" in world.refusal(world.reserve, start=HOUR, duration=HOUR)


def test_a_degraded_reservation_is_listed_and_named_at_submission():
    world = site_of(4, 4)
    _, newer = (world.reserve(cpus=4, start=100, duration=100) for _ in range(2))
    assert not world.listed(degraded=True)
    world.set_down("h1")
    assert [each.id for each in world.listed(degraded=True)] == [newer.id]
    accepted = world.ask("jobs/offer", command=["work"], reservation=newer.id)
    assert f"Reservation {newer.id} is degraded" in accepted.notes[-1]
    world.set_down("h1", is_down=False)
    assert not world.listed(degraded=True)


def test_a_restore_skips_every_id_that_could_have_been_given_since_the_backup():
    world, age_ms = site_of(4), 7 * 24 * HOUR * 1000
    changes = distrust(world.lookups.snapshot(), world.now_ms - age_ms, None, world.now_ms)
    write(world.database, statements(changes))
    world.restart()
    held = world.reserve(start=100, duration=100)
    assert held.id > age_ms * MOST_RESERVATIONS_PER_MS
    world.submit(reservation=held.id)
    assert world.remove(held).state == "removed"
