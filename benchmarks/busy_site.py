"""A `broker up` that looks like a busy cluster: simulated hosts, many users, a long queue and history."""

import asyncio
import multiprocessing
import sqlite3
import time
from contextlib import closing, contextmanager
from random import Random
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.client import AsyncClient, make_offer
from broker_daemon.config.login import Login
from broker_daemon.core.events import Request
from broker_daemon.core.records import Changes
from broker_daemon.model.jobs import Outcome, Reason, State
from broker_daemon.protocol.agents import HEARTBEAT_S, ORDERS_CHANNEL, Orders
from broker_daemon.protocol.jobs import Accepted
from broker_daemon.protocol.topics import from_topic, to_topic
from broker_daemon.simulation.replay.hosts import SimulatedHost
from broker_daemon.store.lookups import Lookups
from broker_daemon.store.rows import statements, write
from broker_daemon.store.schema import DATABASE_NAME
from tests.support.mosquitto import wait_until
from tests.support.sites import PersonalSite

HOSTS_PER_RACK = 40
RACKS_PER_SWITCH = 10
HISTORY_MS = 100 * 86_400_000
PROGRAMS = ("align", "train", "render", "fit", "simulate", "merge", "convert")
# Only simulated hosts have a rack, which leaves the real one free.
REQUIREMENTS = ("Rack =!= undefined", 'Rack =!= undefined && Text3 != "x"', "Number1 > 200", "Number2 < 900")


class Size(NamedTuple):
    hosts: int
    users: int
    unfinished: int  # jobs
    history: int


def large_ad(number: int) -> dict[str, object]:
    """As many attributes as a real machine's ad has. Most texts are the same on many hosts."""
    random, rack = Random(number), number // HOSTS_PER_RACK
    ad = {f"Number{n}": random.randrange(1000) for n in range(80)}
    ad |= {f"Text{n}": f"some-version-{random.randrange(3)}.el9.x86_64" for n in range(50)}
    ad |= {f"Rule{n}": f"/Expr(Number{n} > 15 * 60 || TARGET.Owner =!= undefined)/" for n in range(10)}
    return ad | {"Rack": f"r{rack}", "Switch": f"s{rack // RACKS_PER_SWITCH}"}


async def _be_hosts(login: Login, count: int) -> None:
    bus, connected = MqttBus(login), asyncio.Event()
    hosts = {f"host.n{n}": SimulatedHost(f"n{n}", {"Cpus": 16, "Memory": 65536}) for n in range(count)}

    def send(request: Request | None) -> None:
        if request:
            topic = from_topic(login.site, request.caller.principal, request.operation.name)
            bus.publish(topic, msgspec.json.encode(request.body))

    def obey(topic: str, payload: bytes) -> None:
        if host := hosts.get(topic.split("/")[4]):
            send(host.obey(msgspec.json.decode(payload, type=Orders), _clock_ms()))

    orders = [to_topic(login.site, "+", ORDERS_CHANNEL)]
    listening = asyncio.create_task(bus.run(orders, obey, lambda is_up: connected.set()))
    await connected.wait()
    has_joined = False
    while not listening.done():
        for number, host in enumerate(hosts.values()):
            ad, report = host.join(_clock_ms())
            if not has_joined:
                ad.body |= large_ad(number)
                send(ad)
            send(report)
            if number % 20 == 0:
                await asyncio.sleep(20 * HEARTBEAT_S / count if has_joined else 0.01)
        has_joined = True


def _clock_ms() -> int:
    return int(1000 * time.monotonic())


@contextmanager
def simulated_hosts(site: PersonalSite, count: int):
    """They report as agents do, and their jobs end only when they are cancelled."""
    process = multiprocessing.get_context("fork").Process(
        target=lambda: asyncio.run(_be_hosts(site.login(), count)), daemon=True
    )
    process.start()
    try:
        with site.client() as client:
            wait_until(
                lambda: client.status().hosts.get("idle", 0) > count, "all hosts are up", timeout_s=120
            )
        yield
    finally:
        process.kill()


def _add_history(site: PersonalSite, model_id: int, users: list[str], size: Size) -> None:
    """Variations on a job that really ran, evenly up to now. One in twenty failed."""
    random, failure = Random(1), Outcome(Reason.EXIT, exit_code=1)
    with closing(sqlite3.connect(site.home / "state" / DATABASE_NAME, isolation_level=None)) as database:
        lookups = Lookups(database)
        job, task, counters = lookups.job(model_id), lookups.task(model_id, 0), lookups.snapshot().counters
        for first in range(0, size.history, 10_000):
            changes = Changes(counters)
            for number in range(first, min(first + 10_000, size.history)):
                job_id, owner = counters.next_job_id, random.choice(users)
                ended_ms = job.ended_ms - HISTORY_MS + number * HISTORY_MS // size.history
                times = {"started_ms": ended_ms - random.randrange(4 * 3_600_000), "ended_ms": ended_ms}
                grant = replace(task.attempt.grants[0], host=f"n{random.randrange(size.hosts)}")
                attempt = replace(task.attempt, id=number, grants=(grant,), **times)
                end = {"state": State.FAILED, "outcome": failure} if random.random() < 0.05 else {}
                spec = replace(job.spec, name=f"{random.choice(PROGRAMS)}-{number}")
                own = {"id": job_id, "owner": owner, "spec": spec, "submitted_ms": times["started_ms"]}
                changes.jobs.append(replace(job, **own, **times, **end))
                changes.tasks.append(replace(task, job_id=job_id, attempt=attempt, ended_ms=ended_ms, **end))
                changes.ended_attempts.append((owner, attempt))
                counters.next_job_id += 1
            write(database, statements(changes))


async def _submit_varied(site: PersonalSite, user: str, count: int) -> None:
    """Of many shapes. A few are arrays, a few are held, and a tenth wait for the first."""
    random = Random(user)
    environment = {f"VARIABLE_{n}": f"/home/{user}/software/{n}/bin:/usr/bin" for n in range(100)}
    base = make_offer(["work"], directory=site.work, environment=environment)
    async with AsyncClient(replace(site.login(), principal=f"user.{user}"), patience_s=60) as client:
        first = await client.offer(replace(base, require=REQUIREMENTS[0], time=3600))
        offers = (
            replace(
                base,
                name=f"{random.choice(PROGRAMS)}-{user}-{number}",
                command=("python", "analyse.py", "--input", f"data/sample-{number}.csv"),
                cpus=random.choice([1, 2, 4, 8, 16]),
                memory=1000 * random.choice([1, 4, 16]),
                time=3600 * random.choice([1, 4, 12, 48]),
                require=random.choice(REQUIREMENTS),
                array="1-100" if random.random() < 0.01 else None,
                hold=random.random() < 0.02,
                after=(first.id,) if random.random() < 0.1 else (),
            )
            for number in range(1, count)
        )
        async for outcome in client.offer_many(offers):
            assert isinstance(outcome, Accepted), outcome


@contextmanager
def busy_site(folder, size: Size):
    """Its own user is an admin, and has as many jobs as any other."""
    with PersonalSite(folder, cpus=4) as site:
        users = [site.user, *(f"user{number}" for number in range(1, size.users))]
        with site.client() as client:
            model = client.wait(client.submit(["true"], directory=site.work))
        site.up.stop()
        _add_history(site, int(model.id), users, size)
        site.up.start()
        with simulated_hosts(site, size.hosts):
            for user in users:
                asyncio.run(_submit_varied(site, user, size.unfinished // size.users))
            yield site
