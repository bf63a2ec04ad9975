"""A daemon with a long queue and a long history, and its memory over time. Needs root and Mosquitto.

python -m benchmarks.scale restart [--waiting 100000] [--history 1000000]
python -m benchmarks.scale soak [--minutes 10] [--rate 40]
"""

import argparse
import asyncio
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from random import Random

import psutil
from msgspec.structs import replace

from broker_daemon.client import AsyncClient, Client
from broker_daemon.client.offers import make_offer
from broker_daemon.core.records import Changes, Receipt
from broker_daemon.protocol.jobs import Accepted
from broker_daemon.store.lookups import Lookups
from broker_daemon.store.rows import statements, write
from broker_daemon.store.schema import DATABASE_NAME
from tests.support.sites import ClusterSite, keepers_of, unix_user

RESTARTS = 3
USERS = 20
_DAY_MS = 86_400_000


def resident_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def query_times(client: Client, job_id: str) -> str:
    queries = {
        "jobs": lambda: client.jobs(since=timedelta(hours=1), limit=100),
        "jobs -n 20": lambda: client.jobs(newest_first=True, limit=20),
        "jobs of an idle user": lambda: client.jobs(since=timedelta(hours=1), owner="user3"),
        "show": lambda: client.show(job_id),
    }
    medians = {}
    for name, query in queries.items():
        times = []
        for _ in range(21):
            began = time.perf_counter()
            query()
            times.append(time.perf_counter() - began)
        medians[name] = statistics.median(times)
    return ", ".join(f"{name} {1000 * seconds:.1f} ms" for name, seconds in medians.items())


def add_history(database_file: Path, model_id: int, count: int) -> None:
    """Copies of a job that really ran. They ended one to six days ago, so their receipts are still kept."""
    with closing(sqlite3.connect(database_file, isolation_level=None)) as database:
        lookups = Lookups(database)
        job, task, counters = lookups.job(model_id), lookups.task(model_id, 0), lookups.snapshot().counters
        random = Random(1)
        for first in range(0, count, 10_000):
            changes = Changes(counters)
            for number in range(first, min(first + 10_000, count)):
                job_id, owner = counters.next_job_id, f"user{number % USERS}"
                at_ms = job.ended_ms - 6 * _DAY_MS + number * 5 * _DAY_MS // count
                attempt = replace(task.attempt, id=number, started_ms=at_ms, ended_ms=at_ms)
                times = {"submitted_ms": at_ms, "started_ms": at_ms, "ended_ms": at_ms}
                changes.jobs.append(replace(job, id=job_id, owner=owner, **times))
                changes.tasks.append(replace(task, job_id=job_id, attempt=attempt, ended_ms=at_ms))
                changes.ended_attempts.append((owner, attempt))
                changes.receipts[f"user.{owner}", random.randbytes(8).hex()] = Receipt(0, b"{}", at_ms)
                counters.next_job_id += 1
            write(database, statements(changes))


async def submit_varied(site: ClusterSite, count: int) -> None:
    """Each has its own name, command and output file, and one of 960 requests."""
    random, base = Random(2), make_offer(["work"], directory=site.work)
    offers = (
        replace(
            base,
            name=f"sample-{number}",
            command=("python", "analyse.py", "--input", f"data/sample-{number}.csv"),
            stdout=f"logs/sample-{number}.out",
            cpus=random.choice([1, 2, 4, 8]),
            memory=100 * random.randint(1, 10),
            time=3600 * random.randint(1, 24),
        )
        for number in range(count)
    )
    async with AsyncClient(site.config(), patience_s=60) as client:
        async for outcome in client.offer_many(offers):
            assert isinstance(outcome, Accepted), outcome


def time_restart(site: ClusterSite, job_id: str) -> str:
    site.daemon.kill()
    began = time.perf_counter()
    site.daemon.start()
    with site.client() as client:
        client.show(job_id)
    seconds, pid = time.perf_counter() - began, site.daemon.process.pid
    cpu_s = sum(psutil.Process(pid).cpu_times()[:2])
    site.wait_for_hosts()
    return f"answers after {seconds:.2f} s ({cpu_s:.2f} s of CPU), {resident_mb(pid):.0f} MB"


def restart(site: ClusterSite, waiting: int, history: int) -> None:
    with site.client() as client:
        model = client.wait(client.submit(["true"], directory=site.work)).id
        for _ in site.agents:
            client.submit(["sleep", "3600"], directory=site.work, exclusive=True)
        asyncio.run(submit_varied(site, 100))
        print("Empty:", time_restart(site, model))
        print("No history:", query_times(client, model))
        site.daemon.stop()
        add_history(site.folder / "state" / DATABASE_NAME, int(model), history)
        print(f"{history:,} in history:", time_restart(site, model))
        print(f"{history:,} in history:", query_times(client, str(history // 2)))
        asyncio.run(submit_varied(site, waiting))
        print(f"After taking in {waiting:,} more: {resident_mb(site.daemon.process.pid):.0f} MB")
        for _ in range(RESTARTS):
            print("Restart:", time_restart(site, model))
        print("With both:", query_times(client, str(history // 2)))
        print(f"After the queries: {resident_mb(site.daemon.process.pid):.0f} MB")


def work_a_little(client: Client, folder: Path, number: int, jobs: int) -> None:
    """Commands never repeat, and requests do as people's would."""
    kind = number % 50
    options = {"directory": folder, "stdout": "/dev/null", "time": f"{1 + kind}h", "memory": 50 + kind}
    options["variables"] = {"ROUND": number}
    ids = client.submit_many([["true", number, each] for each in range(jobs // 2)], **options)
    array = client.submit(["true"], array=range(jobs // 2), after=ids[0], **options)
    never = client.submit(["false"], after=f"failure:{array}", require=f"Cpus < {kind + 99}", **options)
    client.wait_all([*ids, array, never])
    client.show(array)
    client.jobs(newest_first=True, limit=20)
    client.hosts()


def soak(site: ClusterSite, minutes: int, rate: int) -> None:
    pids = {"daemon": site.daemon.process.pid, "agent": site.agents["n1"].process.pid}
    pids["keeper"] = min(keeper.pid for keeper in keepers_of(site.folder))
    began, rounds = time.monotonic(), 0
    with Client(site.config(), patience_s=60) as client:
        for minute in range(1, minutes + 1):
            while time.monotonic() - began < 60 * minute:
                work_a_little(client, site.work, rounds, rate)
                rounds += 1
                time.sleep(max(0, began + rounds - time.monotonic()))
            sizes = ", ".join(f"{name} {resident_mb(pid):.1f} MB" for name, pid in pids.items())
            print(f"Minute {minute}, {rounds * rate:,} tasks: {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["restart", "soak"])
    parser.add_argument("--waiting", type=int, default=100_000)
    parser.add_argument("--history", type=int, default=1_000_000)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--rate", type=int, default=40, help="tasks a second")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        unix_user() as user,
        ClusterSite(folder, user, cpus=8) as site,
    ):
        if options.what == "restart":
            restart(site, options.waiting, options.history)
        else:
            soak(site, options.minutes, options.rate)


if __name__ == "__main__":
    main()
