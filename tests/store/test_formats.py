"""What an earlier version stored opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from broker_daemon.store import schema
from broker_daemon.store.lookups import Lookups
from tests.support.scenario import Scenario


@pytest.fixture
def format_1():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript(Path(__file__).with_name("format_1.sql").read_text())
        yield database


def layout(database):
    return {" ".join(sql.split()) for (sql,) in database.execute("SELECT sql FROM sqlite_master") if sql}


def rows(database):
    return {line for line in database.iterdump() if line.startswith("INSERT")}


def test_migrating_keeps_every_row_and_gives_the_tables_of_a_new_database(format_1):
    before = rows(format_1)
    schema.prepare(format_1, Path("old"))
    assert rows(format_1) == before
    assert layout(format_1) == layout(Scenario().database)


def test_a_site_goes_on_from_format_1(format_1):
    schema.prepare(format_1, Path("old"))
    world = Scenario()
    world.database, world.lookups = format_1, Lookups(format_1)
    world.restart()

    states = [world.job(number).state for number in range(1, 7)]
    assert states == ["succeeded", "failed", "running", "pending", "held", "running"]
    assert msgspec.json.decode(world.lookups.attachment(world.job(2).spec.launch.script)).endswith("exit 3\n")
    assert world.lookups.item(world.job(5).spec.launch.items, 2).arguments == ("b",)
    hosts = world.site.roster.hosts
    assert (sum(len(host.tasks) for host in hosts.values()), hosts["n2"].record.drained) == (3, "new disks")
    assert [ad["Celsius"] for ad in world.ask("ads/query", type="Freezer").ads] == [-79.5]
    assert [each.owner for each in world.site.planner.registry.live.values()] == ["admin"]
    assert world.submit() == "7"
