"""What the views are made from, over the real core and store on virtual time."""

import sqlite3
from contextlib import asynccontextmanager

import aiosqlite
from msgspec.structs import astuple

from broker_daemon.core import census as counting
from broker_daemon.core import overview as grouping
from broker_daemon.core.census import take_census
from broker_daemon.core.overview import group_hosts, planned_bars, running_bars
from broker_daemon.protocol.overview import KEPT_S, HostChoice, Point
from broker_daemon.store import overview
from broker_daemon.store.readers import Readers
from broker_daemon.store.rows import write
from tests.support.scenario import START_MS, Scenario


@asynccontextmanager
async def past_of(world):
    def copy():
        database = sqlite3.connect(":memory:")
        database.deserialize(image)
        return database

    image = world.database.serialize()
    async with aiosqlite.Connection(copy, 64) as database:
        yield overview.RecentPast(Readers([database]))


async def ended_bars(world, hosts, from_s, until_s, step_ms=1000):
    async with past_of(world) as past:
        bars, is_partial = await past.bars(
            hosts, START_MS + 1000 * from_s, START_MS + 1000 * until_s, step_ms
        )
    return sorted(bars, key=lambda bar: (bar.start_ms, bar.host)), is_partial


def racks():
    world = Scenario().host("loose")
    for number in range(1, 13):
        world.host(f"n{number}", Rack=f"r{(number - 1) // 3}", Switch=f"s{(number - 1) // 6}", Odd=number % 2)
    return world


def at_once(work):
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value


def census_of(world):
    return at_once(take_census(world.site))


def host_map(world, **choice):
    choice = HostChoice(**choice)
    return at_once(group_hosts(census_of(world), choice.levels)).map(choice, world.now_ms)


def test_hosts_are_grouped_outermost_first_and_paged_in_natural_order():
    world = racks()
    whole = host_map(world)
    assert whole.levels == ("switch", "rack")
    assert [(group.value, group.tiles) for group in whole.groups] == [
        ("s0", "0" * 6),
        ("s1", "0" * 6),
        ("", "0"),
    ]
    pages = [host_map(world, offset=offset, limit=5).rows for offset in (0, 5, 10, 15)]
    assert [row.host.name for page in pages for row in page] == [*(f"n{n}" for n in range(1, 13)), "loose"]
    assert [group.value for group in host_map(world, within=("s1",)).groups] == ["r2", "r3"]


def test_filters_narrow_the_map_without_upsetting_the_planner():
    world = racks()
    world.submit(cpus=4, require='Name == "n7"')
    world.ask("hosts/drain", hosts=["n9"], login="user.admin")
    found = host_map(world, where="Odd == 1", within=("s1",))
    assert [(group.value, group.tiles, group.cpus_used) for group in found.groups] == [
        ("r2", "4d", 4),
        ("r3", "0", 0),
    ]
    assert [row.host.name for row in host_map(world, states=("drained",)).rows] == ["n9"]
    version = world.site.ads.matcher.version(world.now_ms)
    world.ask("ads/merge", {"Name": "n1", "Odd": 0}, login="host.n1")
    assert world.site.ads.matcher.version(world.now_ms) == version


def test_the_census_agrees_with_the_status_and_finds_trouble():
    world = Scenario().host("a").host("b")
    first = world.submit(cpus=4, array="1-2")
    world.submit(after=[first])
    waiting = world.submit(cpus=4, login="user.bo")
    world.hosts["b"].is_reachable = False
    world.advance(60)
    seen, status = census_of(world).overview("ann", world.now_ms), world.ask("site/status")
    assert (seen.hosts, seen.total, seen.used, seen.tasks) == (
        status.hosts,
        status.total,
        status.used,
        status.tasks,
    )
    assert [host.name for host in seen.unavailable] == ["b"]
    assert (seen.out_of_contact, seen.longest_wait.id, list(seen.users)) == (1, waiting, ["ann", "bo"])


def test_small_slices_give_the_same_map(monkeypatch):
    world = racks()
    whole = host_map(world)
    for module in (counting, grouping):
        monkeypatch.setattr(module, "HOSTS_AT_ONCE", 2)
    assert len(list(take_census(world.site))) == 7
    assert host_map(world) == whole


def test_a_host_may_be_forgotten_between_slices():
    world = Scenario().host("a").host("b")
    world.hosts["b"].is_reachable = False
    world.advance(60)
    work = take_census(world.site)
    next(work)
    world.ask("hosts/forget", hosts=["b"], login="user.admin")
    census = at_once(work)
    assert census.overview("ann", world.now_ms).unavailable == []
    _, rows = at_once(group_hosts(census, ())).page(HostChoice(), world.now_ms)
    assert [row.host.name for row in rows] == ["a"]


def test_drained_cores_are_not_free_and_awaiting_a_reservation_is_no_long_wait():
    world = Scenario().host("a").host("b")
    world.ask("hosts/drain", hosts=["b"], login="user.admin")
    world.submit(cpus=1, time=60)
    booked = world.ask("reservations/add", cpus=1, start_ms=START_MS + 86_400_000, duration="1h")
    world.submit(reservation=booked.id, time=60)
    census = census_of(world)
    assert (census.free_cpus, census.tasks["pending"], census.longest_wait) == (3, 1, None)


def test_the_census_counts_degraded_reservations():
    world = Scenario().host("a")
    world.ask("reservations/add", cpus=1, start_ms=START_MS + 3_600_000, duration="1h")
    assert census_of(world).overview("ann", world.now_ms).degraded_reservations == 0
    world.hosts["a"].is_reachable = False
    world.advance(600)
    assert census_of(world).overview("ann", world.now_ms).degraded_reservations == 1


def test_a_planned_job_follows_the_running_ones():
    world = Scenario().host("a")
    array = world.submit(cpus=2, time=600, array="1-2")
    wide = world.submit(cpus=4, time=60)
    [running], [planned] = (
        running_bars(world.site, ["a"], 1000),
        planned_bars(world.site, ["a"], world.now_ms),
    )
    assert (running.id, running.tasks, running.cpus, running.end_ms) == (array, 2, 4, START_MS + 600_000)
    assert (planned.id, planned.cpus, planned.end_ms - planned.start_ms) == (wide, 4, 60_000)
    assert 0 <= planned.start_ms - running.end_ms <= 20_000


async def test_each_attempt_is_drawn_on_each_of_its_hosts():
    world = Scenario().host("a").host("b")
    job = world.submit(resources=["/host=2/core=3"], retries=1, name="pair")
    world.advance(100)
    world.finish(job, exit_code=1)
    world.advance(50)
    world.finish(job)
    bars, is_partial = await ended_bars(world, ["a", "b"], 0, 200)
    assert [(bar.host, bar.state, bar.cpus, bar.end_ms - START_MS) for bar in bars] == [
        *((host, "failed", 3, 100_000) for host in "ab"),
        *((host, "succeeded", 3, 150_000) for host in "ab"),
    ]
    assert {(bar.id, bar.name, bar.owner) for bar in bars} == {(job, "pair", "ann")}
    assert not is_partial
    assert [bar.state for bar in (await ended_bars(world, ["b"], 10, 20))[0]] == ["failed"]


async def test_short_jobs_share_bars_and_a_crowded_window_says_what_it_lacks(monkeypatch):
    world = Scenario().host("a")
    for _ in range(30):
        job = world.submit(cpus=2)
        world.advance(1)
        world.finish(job)
    [bar], _ = await ended_bars(world, ["a"], 0, 3600, step_ms=100_000)
    assert (bar.tasks, bar.cpus, bar.id) == (30, 2, None)
    monkeypatch.setattr(overview, "MAX_BARS", 20)
    bars, is_partial = await ended_bars(world, ["a"], 0, 3600)
    assert (len(bars), sum(bar.tasks for bar in bars), is_partial) == (4, 30, False)
    monkeypatch.setattr(overview, "MAX_RUNS_READ", 10)
    bars, is_partial = await ended_bars(world, ["a"], 0, 3600)
    assert is_partial
    assert (len(bars), bars[-1].id) == (11, job)


async def test_samples_are_averaged_and_summed_and_at_last_pruned():
    world = Scenario()
    blank = dict.fromkeys(Point.__struct_fields__, 0)
    samples = [
        Point(**blank | {"at_ms": START_MS + 10_000 * n, "cpus_used": n, "started": 2, "longest_wait_s": n})
        for n in range(6)
    ]
    write(world.database, [(overview.SAVE_SAMPLE, [astuple(sample) for sample in samples])])
    async with past_of(world) as past:
        points = await past.points(START_MS, 30_000)
    assert [(each.cpus_used, each.started, each.longest_wait_s) for each in points] == [(1, 6, 2), (4, 6, 5)]
    assert write(world.database, overview.pruning(START_MS + 1000 * KEPT_S + 15_000, None, 100)) == 2
