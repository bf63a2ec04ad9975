import asyncio
import sqlite3
from contextlib import closing
from random import Random

import pytest

from broker_daemon.model.jobs import ENDED, State
from broker_daemon.protocol.jobs import ListJobs
from broker_daemon.store import schema, searches
from broker_daemon.store.readers import open_readers
from broker_daemon.store.schema import NOT_ENDED

OWNERS = ("ann", "bo", "cy")


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as opened:
        schema.prepare(opened, tmp_path / "db")
        yield opened


def random_job(random, job_id):
    """Its record is only its id."""
    state = random.choice(list(State))
    ended_ms = random.randrange(1, 100) if state in ENDED else NOT_ENDED
    return job_id, random.choice(OWNERS), "name", None, 0, 0, state.value, ended_ms, job_id


def random_request(random):
    return ListJobs(
        ids=random.choice([(), (), (), tuple(random.sample(range(200), 40))]),
        owner=random.choice([None, *OWNERS]),
        states=tuple(random.sample(list(State), random.randrange(4))),
        ended_since_ms=random.choice([None, random.randrange(100)]),
        ended_before_ms=random.choice([None, None, random.randrange(100)]),
        newest_first=random.random() < 0.5,
        limit=random.choice([3, 500]),
    )


def matches(job, request, from_id):
    job_id, owner, *_, state, ended_ms, _ = job
    return (
        (not request.ids or job_id in request.ids)
        and request.owner in (None, owner)
        and (not request.states or state in request.states)
        and ended_ms >= (request.ended_since_ms or 0)
        and (request.ended_before_ms is None or ended_ms < request.ended_before_ms)
        and (from_id is None or (job_id <= from_id if request.newest_first else job_id >= from_id))
    )


async def test_every_route_finds_the_jobs_that_match(database, tmp_path, monkeypatch):
    monkeypatch.setattr(searches, "_FEW_JOBS", 30)
    random = Random(1)
    jobs = [random_job(random, job_id) for job_id in range(1, 200)]
    database.executemany("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", jobs)
    async with open_readers(schema.read_only_uri(tmp_path / "db")) as readers:
        for _ in range(500):
            request, from_id = random_request(random), random.choice([None, random.randrange(200)])
            wanted = [job[0] for job in jobs if matches(job, request, from_id)]
            wanted.sort(reverse=request.newest_first)
            found = await searches.Searches(readers).jobs(request, from_id)
            assert [record for record, _ in found] == wanted[: request.limit + 1], request


async def test_an_endless_search_holds_up_no_other_and_ends_with_the_store(database, tmp_path):
    counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    async with asyncio.timeout(20):
        async with open_readers(schema.read_only_uri(tmp_path / "db")) as readers:
            endless = asyncio.create_task(readers.execute_fetchall(counting))
            await asyncio.sleep(0)
            for _ in range(20):
                assert await searches.Searches(readers).jobs(ListJobs(), None) == []
            assert not endless.done()
        with pytest.raises(sqlite3.OperationalError, match="interrupted"):
            await endless
