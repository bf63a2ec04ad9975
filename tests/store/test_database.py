import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.store import backups, schema, writer
from broker_daemon.store.database import RECEIPT_LIFETIME_MS, open_store
from broker_daemon.store.rows import SAVE_META, write
from tests.support.scenario import START_MS, Scenario

DAY_MS = 86_400_000


def saved(world, folder):
    folder.mkdir()
    with closing(sqlite3.connect(folder / schema.DATABASE_NAME)) as copy:
        world.database.backup(copy)
    return folder


def count(store, table):
    return store.lookups.database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def test_the_state_is_private_and_durable(tmp_path):
    async with open_store(tmp_path / "state") as store:
        settings = await store._writer.run(
            lambda database: [
                database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")
            ]
        )
    assert settings == ["wal", 2]
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o700


async def test_a_newer_database_is_refused_untouched(tmp_path):
    path = saved(Scenario(), tmp_path / "state") / schema.DATABASE_NAME
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(BrokerError, match="newer broker"):
        async with open_store(path.parent):
            pass
    assert path.read_bytes() == before


async def test_a_migration_is_all_or_nothing(tmp_path, monkeypatch):
    world = Scenario()
    world.submit()
    folder, first = saved(world, tmp_path / "state"), schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", (*first, "DELETE FROM jobs; CREATE TABLE jobs (x);"))
    with pytest.raises(BrokerError, match="already exists"):
        async with open_store(folder):
            pass
    monkeypatch.setattr(schema, "MIGRATIONS", (*first, "CREATE TABLE later (x);"))
    async with open_store(folder) as store:
        assert (count(store, "jobs"), count(store, "later")) == (1, 0)


async def test_history_is_kept_unless_a_retention_is_set(tmp_path):
    world = Scenario().host("a")
    world.finish(world.submit(environment={"OLD": "1"}, request_id="r"))
    waiting = world.submit(environment={"NEW": "1"}, hold=True)
    async with open_store(saved(world, tmp_path / "state")) as store:
        tables = ("jobs", "tasks", "attachments", "receipts")
        assert not await store.prune(START_MS + RECEIPT_LIFETIME_MS - 1, None)
        await store.prune(START_MS + 1000 * DAY_MS, None)
        assert [count(store, table) for table in tables] == [2, 1, 2, 0]
        await store.prune(START_MS + 31 * DAY_MS, 30 * DAY_MS)
        assert [count(store, table) for table in tables] == [1, 0, 1, 0]
        assert b"NEW" in bytes(
            store.lookups.attachment(store.lookups.job(int(waiting)).spec.launch.environment)
        )


def test_restoring_with_the_database_gone_skips_every_id_that_may_have_been_issued(tmp_path):
    backups.back_up(saved(Scenario(), tmp_path / "state"), tmp_path / "copy", START_MS)
    restored = backups.restore(tmp_path / "copy", tmp_path / "new", START_MS + 3_600_000)
    assert restored.next_job_id > 3600 * 50_000


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_a_file_that_is_no_backup_replaces_nothing(tmp_path, content):
    path = saved(Scenario(), tmp_path / "state") / schema.DATABASE_NAME
    before = path.read_bytes()
    (tmp_path / "copy").write_bytes(content)
    with pytest.raises(BrokerError):
        backups.restore(tmp_path / "copy", path.parent, START_MS)
    assert path.read_bytes() == before


async def test_small_commits_leave_the_loop_once_the_disk_is_slow(tmp_path, monkeypatch):
    threads, delay_s, clock = [], [0], [0.0]

    def write_taking_time(database, batch):
        threads.append(threading.current_thread())
        clock[0] += delay_s[0]
        return write(database, batch)

    monkeypatch.setattr(writer, "write", write_taking_time)
    monkeypatch.setattr(writer, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    async with open_store(tmp_path / "state") as store:
        for number, (delay_s[0], rows) in enumerate([(0, 1), (0, 1), (0, 500), (0.005, 1), (0.005, 1)]):
            await store.commit([(SAVE_META, [(f"{number}.{row}", b"") for row in range(rows)])])
        assert count(store, "meta") == 504
    assert [thread is threading.current_thread() for thread in threads] == [False, True, False, True, False]
