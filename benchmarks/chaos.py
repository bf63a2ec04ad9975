"""Real jobs, while daemon, Mosquitto and agents are killed at random and one host is cut off.

Run as root from the repository root: python -m benchmarks.chaos [--jobs 20000] [--seed 1]
It needs Mosquitto, iproute2 and nftables, and moves itself into network and process namespaces of its own.
"""

import argparse
import asyncio
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from msgspec.structs import replace

from broker_daemon.client import AsyncClient
from broker_daemon.config.files import toml_lines
from broker_daemon.protocol.jobs import JobStatus
from tests.support.sites import ClusterSite, Service, unix_user

FAR = "far"  # the host that is cut off
LEASE_S = 20
WAVES = 40
_HEAD_ADDRESS = "10.0.0.1"
_CUT = """table inet cut {
    chain arriving { type filter hook input priority 0; policy drop; }
    chain leaving { type filter hook output priority 0; policy drop; }
}"""

# Arguments: exit code, and what to do meanwhile. The kernel's lock tells whether two attempts overlap.
_JOB = """
exec 9> locks/$BROKER_JOB_ID
flock --nonblock 9 || echo $BROKER_JOB_ID overlap >> record
echo $BROKER_JOB_ID start >> record
eval "$2"
echo $BROKER_JOB_ID exit $1 >> record
exit $1
"""
_UNTIL_HEALED = "until [ -e healed ]; do sleep 0.2; done"


def run(*command: str, stdin: str = "") -> None:
    subprocess.run(command, input=stdin, text=True, check=True)


@contextmanager
def far_network() -> Iterator[list[str]]:
    """A second network namespace behind a cable. Gives the words that run a command there."""
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    with holder:
        holder.stdout.readline()
        there = ["nsenter", "--target", str(holder.pid), "--net"]
        run("ip", "link", "add", "cable", "type", "veth", "peer", "name", "eth0", "netns", str(holder.pid))
        run("ip", "-batch", "-", stdin=f"address add {_HEAD_ADDRESS}/24 dev cable\nlink set cable up")
        run(*there, "ip", "-batch", "-", stdin="address add 10.0.0.2/24 dev eth0\nlink set eth0 up")
        yield there


def add_far_host(site: ClusterSite, there: list[str]) -> Service:
    server = site.mosquitto
    login = server.login(f"host.{FAR}")
    replace(login, address=_HEAD_ADDRESS).save(Path(login.file))
    with server.settings.open("a") as settings:
        settings.write(f"\nlistener {server.port} {_HEAD_ADDRESS}\n")
    server.restart()
    file = site.folder / f"{FAR}.toml"
    file.write_text(toml_lines({"login": login.file, "state_dir": FAR, "cpus": 6, "bind_cores": False}))
    agent = site.agents[FAR] = Service(site.folder / f"{FAR}.log", "agent", "--config", file, prefix=there)
    agent.start()
    site.wait_for_hosts()
    return agent


class Chaos:
    def __init__(self, site: ClusterSite, there: list[str], options: argparse.Namespace) -> None:
        self.site, self.there, self.options = site, there, options
        self.random = Random(options.seed)
        self.client = AsyncClient(site.config(), patience_s=math.inf)
        self.retries: dict[str, int] = {}  # of each acknowledged job
        self.kills: Counter[str] = Counter()
        (site.work / "locks").mkdir()
        (site.work / "locks").chmod(0o777)

    async def play(self) -> list[str]:
        """What went wrong."""
        async with self.client:
            pinned, leased = await self._occupy_far_host()
            killer = asyncio.create_task(self._kill_at_random())
            await asyncio.gather(self._submit_waves(), self._cut_off(killer, leased))
            jobs = await self.client.wait_all(list(self.retries), timeout_s=600)
            known = {job.id for job in await self.client.jobs()}
            problems = [
                f"job {each} is there, and was never acknowledged" for each in known - self.retries.keys()
            ]
            if len((await self.client.show(pinned)).attempts) != 1:
                problems.append("a job without retries did not live through the cut")
        print(
            f"{len(jobs):,} jobs: {dict(Counter(str(job.state) for job in jobs))}. Killed: {dict(self.kills)}"
        )
        return problems + self._compare_with_record(jobs)

    async def _submit(self, fates: list[tuple[int, str]], retries: int, **options: object) -> list[str]:
        commands = [["sh", "-c", _JOB, "job", *fate] for fate in fates]
        place = {"directory": self.site.work, "stdout": "/dev/null", "memory": 50}
        ids = await self.client.submit_many(commands, retries=retries, **place, **options)
        self.retries.update(dict.fromkeys(ids, retries))
        return ids

    async def _occupy_far_host(self) -> list[str]:
        on_far = f'Name == "{FAR}"'
        ids = await self._submit([(0, _UNTIL_HEALED)], 0, require=on_far)
        ids += await self._submit([(0, _UNTIL_HEALED)], 1, rank=on_far)
        while len(self._record()) < len(ids):
            await asyncio.sleep(0.05)
        return ids

    async def _submit_waves(self) -> None:
        for wave in range(WAVES):
            fates = [
                (self.random.choice([0] * 9 + [7]), "sleep 0.5" if self.random.random() < 0.01 else "")
                for _ in range(wave, self.options.jobs, WAVES)
            ]
            await asyncio.gather(self._submit(fates, wave % 2), asyncio.sleep(self.options.seconds / WAVES))

    async def _kill_at_random(self) -> None:
        victims = {"daemon": self.site.daemon, "mosquitto": self.site.mosquitto, **self.site.agents}
        ends_at = time.monotonic() + self.options.seconds
        while time.monotonic() < ends_at or len(self.kills) < len(victims):
            for name in self.random.sample(list(victims), len(victims)):
                await asyncio.sleep(self.random.uniform(0, self.options.seconds / 30))
                victims[name].kill()
                self.kills[name] += 1
                await asyncio.sleep(self.random.uniform(0, 0.5))
                await asyncio.to_thread(victims[name].start)

    async def _cut_off(self, killer: asyncio.Task[None], leased: str) -> None:
        """Each restart of the daemon starts a lease anew, so a long cut goes on after the last."""
        await asyncio.sleep(self.options.seconds / 2)
        run(*self.there, "nft", "-f", "-", stdin=_CUT)
        await killer
        async with asyncio.timeout(10 * LEASE_S):
            while not self.options.short_cut and self._record()[leased].count("start") < 2:
                await asyncio.sleep(1)
        run(*self.there, "nft", "delete", "table", "inet", "cut")
        (self.site.work / "healed").touch()

    def _record(self) -> dict[str, list[str]]:
        """What each job wrote of itself."""
        file, events = self.site.work / "record", defaultdict(list)
        for line in file.read_text().splitlines() if file.exists() else ():
            job_id, _, event = line.partition(" ")
            events[job_id].append(event)
        return events

    def _compare_with_record(self, jobs: list[JobStatus]) -> list[str]:
        record, problems = self._record(), []
        for job in jobs:
            events = record[job.id]
            if not is_true(job, events, self.retries[job.id]):
                problems.append(
                    f"job {job.id} is {job.state} ({job.reason}, {job.exit_code}), and did {events}"
                )
        again = sum(job.state == "succeeded" and record[job.id].count("start") > 1 for job in jobs)
        print(f"{again} jobs with retries ran again elsewhere when the lease ran out")
        return problems


def is_true(job: JobStatus, events: list[str], retries: int) -> bool:
    once = ["start", f"exit {job.exit_code}"]
    ran_as_told = events[-2:] == once and "overlap" not in events if retries else events == once
    return ran_as_told and job.reason == "exit" and (job.state == "succeeded") == (job.exit_code == 0)


def play(options: argparse.Namespace) -> list[str]:
    run("ip", "link", "set", "lo", "up")
    settings = f'[jobs]\nlease = "{LEASE_S}s"\nretry_delay = "1s"\n'
    with (
        tempfile.TemporaryDirectory() as folder,
        unix_user() as user,
        far_network() as there,
        ClusterSite(folder, user, cpus=4, daemon_toml=settings) as site,
    ):
        far_agent = add_far_host(site, there)
        try:
            return asyncio.run(Chaos(site, there, options).play())
        finally:
            far_agent.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--seconds", type=float, default=90, help="how long the killing goes on")
    parser.add_argument("--short-cut", action="store_true", help="mend the network before a lease runs out")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if os.getpid() != 1 or "BROKER_CHAOS_ISOLATED" not in os.environ:
        isolation = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        os.execvpe("unshare", [*isolation, *sys.orig_argv], os.environ | {"BROKER_CHAOS_ISOLATED": "1"})
    began = time.monotonic()
    problems = play(options)
    print(*problems[:50], f"{len(problems)} problems in {time.monotonic() - began:.0f} s", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
