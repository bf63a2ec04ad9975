"""A large, full site: a real daemon and Mosquitto as `broker init` sets them up, and simulated agents.

python -m benchmarks.fleet [--agents 5000] [--jobs 100000] [--minutes 5] [--storms]

Jobs last half an hour on average, and are submitted as fast as they end. A tenth as many again wait.
It exits with 1 if a check fails. Mosquitto and the agents each need an open file for every agent.
"""

import argparse
import asyncio
import gc
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import psutil

from benchmarks import fleet_agents
from benchmarks.fleet_agents import Tally
from benchmarks.fleet_users import CPUS, MEAN_LENGTH_S, PATIENCE_S, Crowd, Timing, User
from broker_daemon.client import AsyncClient
from broker_daemon.cluster.folder import ClusterFolder
from broker_daemon.model.jobs import State
from broker_daemon.protocol.site import HostState
from tests.support.mosquitto import MosquittoProcess, free_port
from tests.support.sites import BROKER, Service

USERS = 200
TARGET_MS = 100
SPARE_CORES = 1.03  # so that the running jobs stay above the number asked for
CALM_CONNECTIONS = 500  # that are being made at once, unless storms are asked for
SCRAPE_EVERY_S = 15
AFTERMATH_S = 12  # one round of reports and renewals


class Estate:
    """The three processes, and a look at each."""

    def __init__(self, folder: Path, agents: int, jobs: int, storms: bool, exits: ExitStack) -> None:
        self.folder, self.size = ClusterFolder(folder), agents
        self.user_names = [f"user{number}" for number in range(USERS)]
        hosts = [f"n{number:05}" for number in range(agents)]
        where = ("--address", "127.0.0.1", "--listen", "127.0.0.1", "--port", str(free_port()))
        self.broker("init", "--site", "fleet", "--admin", "admin", *where)
        self._metrics_port = free_port()
        with self.folder.daemon_settings.open("a") as settings:
            settings.write(f"[metrics]\nport = {self._metrics_port}\n")
        self.mosquitto = exits.enter_context(MosquittoProcess(self.folder.mqtt_settings))
        self.broker("user", "add", *self.user_names)
        began = time.monotonic()
        for first in range(0, agents, 10_000):
            self.broker("host", "add", *hosts[first : first + 10_000])
        print(f"`broker host add` of {agents:,} hosts: {time.monotonic() - began:.1f} s")

        self._pipe, far_end = multiprocessing.Pipe()
        credentials = [self.folder.credential_of(f"host.{name}") for name in hosts]
        mean_cpus = SPARE_CORES * statistics.mean(CPUS) * jobs / agents
        self.agents = multiprocessing.Process(
            target=fleet_agents.serve,
            args=(credentials, mean_cpus, agents if storms else CALM_CONNECTIONS, far_end),
        )
        self.agents.start()
        exits.callback(self.agents.kill)
        far_end.close()
        log, settings_file = folder / "daemon.log", self.folder.daemon_settings
        self.daemon = Service(log, "serve", "--config", settings_file, ready="ready")
        exits.callback(self.daemon.kill)
        self.daemon.start()
        self._pipe.recv()

    def broker(self, *words: str) -> None:
        subprocess.run([*BROKER, *words, "--dir", self.folder.path], check=True, capture_output=True)

    async def tally(self, jobs_end: bool = True) -> Tally:
        self._pipe.send(jobs_end)
        return await asyncio.to_thread(self._pipe.recv)

    async def scrape_for_ever(self) -> None:
        url = f"http://127.0.0.1:{self._metrics_port}/metrics"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while True:
            with suppress(OSError):  # the daemon is being restarted
                await asyncio.to_thread(lambda: opener.open(url).read())
            await asyncio.sleep(SCRAPE_EVERY_S)

    def times_out_of_contact(self) -> int:
        return self.daemon.log.read_text().count(" is out of contact")

    def print_unusual_log(self) -> None:
        lines = [
            line for line in self.daemon.log.read_text().splitlines() if not line.endswith(" in contact")
        ]
        print("The daemon's log ends:", *lines[-20:], sep="\n  ")

    def processes(self) -> dict[str, psutil.Process]:
        pids = {"daemon": self.daemon.process.pid, "Mosquitto": self.mosquitto.process.pid}
        pids |= {"agents": self.agents.pid, "users": None}
        return {name: psutil.Process(pid) for name, pid in pids.items()}


class Meter:
    def __init__(self, estate: Estate) -> None:
        self._estate = estate
        self._cpu_s = {each.pid: sum(each.cpu_times()[:2]) for each in estate.processes().values()}
        self.began = time.monotonic()

    def __str__(self) -> str:
        seconds, parts = time.monotonic() - self.began, []
        for name, process in self._estate.processes().items():
            cpu_s = sum(process.cpu_times()[:2]) - self._cpu_s.get(process.pid, 0)
            parts.append(
                f"{name} {cpu_s:.1f} s ({cpu_s / seconds:.0%}), {process.memory_info().rss / 1e6:.0f} MB"
            )
        return f"{seconds:.1f} s. CPU and memory: " + "; ".join(parts)


def percentile_ms(timings: list[Timing], share: float) -> float:
    seconds = sorted(each.seconds for each in timings)
    return 1000 * seconds[min(int(share * len(seconds)), len(seconds) - 1)]


def print_timings(timings: list[Timing]) -> None:
    print(f"  {'request':8}{'count':>8}{'median':>9}{'99%':>9}{'worst':>9} ms")
    for kind in [*sorted({each.kind for each in timings}), "all"]:
        some = [each for each in timings if kind in (each.kind, "all")]
        print(
            f"  {kind:8}{len(some):8,}" + "".join(f"{percentile_ms(some, at):9.1f}" for at in (0.5, 0.99, 1))
        )


class Trial:
    def __init__(self, estate: Estate, jobs: int) -> None:
        self._estate, self._jobs = estate, jobs
        credential_of = estate.folder.credential_of
        self._crowd = Crowd([User(name, credential_of(f"user.{name}")) for name in estate.user_names])
        self._admin = AsyncClient(credential_of("user.admin"), patience_s=PATIENCE_S)
        self.has_failed = False

    async def run(self, minutes: float, storms: bool) -> None:
        scraping = asyncio.create_task(self._estate.scrape_for_ever())
        await self._fill()
        gc.freeze()
        await self._hold(minutes)
        if storms:
            await self._weather_storms()
        await self._audit()
        scraping.cancel()
        await asyncio.gather(self._admin.close(), *(user.client.close() for user in self._crowd.users))

    async def _fill(self) -> None:
        await asyncio.gather(*(user.client.status() for user in self._crowd.users))
        meter = Meter(self._estate)
        await self._estate.tally()
        await self._until_all_are_up()
        print(f"All hosts are up after {meter}")
        meter = Meter(self._estate)
        while len(self._crowd.accepted) < 1.1 * self._jobs:
            await self._crowd.submit_each(min(10, self._jobs // (20 * USERS)) or 1)
        await self._until(lambda: self._running_at_least(self._jobs), "the jobs run")
        print(f"{len(self._crowd.accepted):,} jobs are submitted, and {self._jobs:,} run, after {meter}")
        await asyncio.sleep(AFTERMATH_S)

    async def _hold(self, minutes: float) -> None:
        before, running = await self._estate.tally(), []
        print(f"Holding, with the daemon as process {self._estate.daemon.process.pid}")
        meter = Meter(self._estate)
        async with self._users_asking() as timings:
            while time.monotonic() < meter.began + 60 * minutes:
                await asyncio.sleep(5)
                running.append((await self._admin.status()).tasks.get(State.RUNNING, 0))
        print(f"Held for {meter}")
        after = await self._estate.tally()
        print(f"  {min(running):,} to {max(running):,} jobs ran; {len(after.ended - before.ended):,} ended")
        print_timings(timings)
        self._check("too few jobs ran", min(running) < self._jobs)
        self._check(f"the 99th percentile is over {TARGET_MS} ms", percentile_ms(timings, 0.99) > TARGET_MS)
        self._check("connections were lost", after.disconnections - before.disconnections)
        self._check("hosts were out of contact", self._estate.times_out_of_contact())
        self._check("ads had expired when renewed", after.ads_missed)

    async def _weather_storms(self) -> None:
        estate = self._estate
        storms = {
            "A host is added, so Mosquitto reloads": lambda: estate.broker("host", "add", "one-more"),
            "The daemon reloads": lambda: (estate.daemon.reload(), estate.daemon.wait_for_log("Reloaded")),
            "The daemon is killed": lambda: (estate.daemon.kill(), estate.daemon.start()),
            "Mosquitto is killed": estate.mosquitto.restart,
        }
        for name, unleash in storms.items():
            await self._weather(name, unleash)

    async def _weather(self, name: str, unleash: Callable[[], object]) -> None:
        before, silent_before = await self._estate.tally(), self._estate.times_out_of_contact()
        async with self._users_asking() as timings:
            meter, began_ms = Meter(self._estate), time.time() * 1000
            await asyncio.to_thread(unleash)
            await self._until(lambda: self._all_heard_since(began_ms), "every host has reported", every_s=1)
            await self._until_all_are_up()
            print(f"{name}. Every host has reported after {meter}")
            await asyncio.sleep(AFTERMATH_S)
        after = await self._estate.tally()
        calm = [each for each in timings if each.due > timings[-1].due - AFTERMATH_S]
        last_slow_s = max([each.due - meter.began for each in timings if each.seconds > 1], default=0)
        print(f"  The slowest request took {percentile_ms(timings, 1) / 1000:.1f} s")
        print(f"  None that was made after {last_slow_s:.1f} s took over a second")
        print(f"  The 99th percentile of the last {AFTERMATH_S} s is {percentile_ms(calm, 0.99):.0f} ms")
        print(f"  Connections lost or tried in vain: {after.disconnections - before.disconnections:,}")
        print(f"  Hosts shown out of contact: {self._estate.times_out_of_contact() - silent_before:,}")
        print(f"  Ads that had to be sent again: {after.ads_missed - before.ads_missed:,}")

    async def _audit(self) -> None:
        """The daemon's record of every job, against what the users were told and the agents did."""
        await self._estate.tally(jobs_end=False)
        await asyncio.sleep(AFTERMATH_S)
        tally, jobs = await self._estate.tally(jobs_end=False), await self._admin.jobs()
        recorded = {state: {int(job.id) for job in jobs if job.state is state} for state in State}
        print(f"In all: {len(tally.starts):,} jobs started, and {len(tally.ended):,} ended")
        self._check("requests failed", len(self._crowd.errors), *self._crowd.errors[:1])
        self._check(
            "jobs are lost or unasked", len(set(self._crowd.accepted) ^ {int(job.id) for job in jobs})
        )
        self._check("jobs were started twice", sum(times > 1 for times in tally.starts.values()))
        self._check("jobs were stopped", tally.stops)
        self._check("ends are recorded wrongly", len(tally.ended ^ recorded[State.SUCCEEDED]))
        really_running = tally.starts.keys() - tally.ended
        self._check("running jobs are recorded wrongly", len(really_running ^ recorded[State.RUNNING]))
        self._check("jobs failed", len(recorded[State.FAILED] | recorded[State.CANCELLED]))

    @asynccontextmanager
    async def _users_asking(self) -> AsyncIterator[list[Timing]]:
        stopping, self._crowd.timings = asyncio.Event(), []
        asking = asyncio.create_task(self._crowd.ask_until(stopping, self._jobs / MEAN_LENGTH_S))
        yield self._crowd.timings
        stopping.set()
        await asking

    async def _until_all_are_up(self) -> None:
        async def all_are_up() -> bool:
            hosts = (await self._admin.status()).hosts
            return sum(hosts.values()) - hosts.get(HostState.DOWN, 0) == self._estate.size

        await self._until(all_are_up, "every host is up")

    async def _running_at_least(self, count: int) -> bool:
        return (await self._admin.status()).tasks.get(State.RUNNING, 0) >= count

    async def _all_heard_since(self, moment_ms: float) -> bool:
        return all((host.heard_ms or 0) > moment_ms for host in await self._admin.hosts())

    async def _until(
        self, condition: Callable[[], Awaitable[bool]], what: str, every_s: float = 0.25
    ) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not await condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"Gave up waiting until {what}: {await self._admin.status()}")
            await asyncio.sleep(every_s)

    def _check(self, fault: str, found: int, *details: str) -> None:
        if found:
            self.has_failed = True
            print(f"FAILED: {'' if found is True else f'{found:,} '}{fault}", *details)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--agents", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=100_000, help="that run at once")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument(
        "--storms", action="store_true", help="connect all at once; reload and kill the servers"
    )
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as exits:
        estate = Estate(Path(folder), options.agents, options.jobs, options.storms, exits)
        exits.callback(estate.print_unusual_log)
        trial = Trial(estate, options.jobs)
        asyncio.run(trial.run(options.minutes, options.storms))
    print("A check failed." if trial.has_failed else "Every check passed.")
    sys.exit(trial.has_failed)


if __name__ == "__main__":
    main()
