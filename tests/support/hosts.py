"""A real agent and keeper, given orders by the test in place of a daemon."""

import asyncio
import getpass
import os
import time
from contextlib import asynccontextmanager, suppress
from itertools import count

import msgspec
import psutil

from broker_daemon.agent.service import run_agent
from broker_daemon.config.agent import AgentSettings
from broker_daemon.model.jobs import Launch
from broker_daemon.model.needs import Grant
from broker_daemon.protocol.agents import Orders, Report, Start, Stop
from tests.support.needs import need

HOST = "n1"


async def until(condition, patience_s=20):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        await asyncio.sleep(0.005)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class OrderedHost:
    """Also the agent's `Bus`."""

    problem = None

    def __init__(self, folder, single_user=True, **settings):
        self.folder, self.single_user = folder, single_user
        self.scratch = folder / "scratch"
        self.scratch.mkdir(exist_ok=True)
        self.scratch.chmod(0o1777)
        defaults = {"state_dir": folder / "agent", "scratch_dir": self.scratch, "cpus": 16, "gpus": ()}
        self.settings = AgentSettings(**defaults | settings)
        self.exits, self.ads, self.report = {}, [], None
        self.lease_s, self.kill_after_s, self.acknowledges = 600, 30, True
        self._attempts, self._sequence = count(1), count(1)
        self._agent = self._deliver = None

    async def run(self, subscriptions, on_message, on_connection):
        self._deliver = on_message
        self._orders_topic, _, self._replies_topic = subscriptions
        on_connection(True)
        await asyncio.Event().wait()

    def publish(self, topic, payload):
        noun, verb, *levels = topic.split("/")[5:]
        if noun == "ads":
            self.ads.append((verb, msgspec.json.decode(payload)))
            reply = msgspec.json.encode({"id": levels[1], "result": {"found": True}})
            self._deliver(self._replies_topic, reply)
        elif self._deliver:
            self.report = msgspec.json.decode(payload, type=Report)
            self.exits.update((each.attempt, each) for each in self.report.exits)
            if self.acknowledges:
                self.order(forget=[each.attempt for each in self.report.exits])

    def order(self, **fields):
        terms = (self.report.journal, self.report.clock_ms, self.lease_s, self.kill_after_s)
        self._deliver(
            self._orders_topic, msgspec.json.encode(Orders(1, next(self._sequence), *terms, **fields))
        )

    def make_start(self, *command, resources=None, user=None, launch=(), **fields):
        attempt = next(self._attempts)
        launch = Launch(tuple(map(str, command)), **{"directory": str(self.folder)} | dict(launch))
        grants = (Grant(HOST, {"cpus": 1, "memory": 1024} | (resources or {})),)
        named = {"number": 1, "job_id": attempt, "index": None, "name": "test", "grants": grants} | fields
        return Start(attempt, user=user or getpass.getuser(), launch=launch, **named)

    def start(self, *command, attachments=(), **fields):
        start = self.make_start(*command, **fields)
        encoded = {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in dict(attachments).items()}
        self.order(start=[start], attachments=encoded)
        return start.attempt

    def shell(self, script, **fields):
        return self.start("sh", "-c", script, **fields)

    def stop(self, attempt, why=None):
        self.order(stop=[Stop(attempt, why)])

    async def exit_of(self, attempt):
        return await until(lambda: self.exits.get(attempt))

    async def outcome(self, attempt):
        return (await self.exit_of(attempt)).outcome

    def output(self, attempt):
        path = self.folder / f"broker-{attempt}.out"
        return path.read_text(errors="surrogateescape") if path.exists() else ""

    async def printed(self, attempt):
        """All of the output of an attempt that succeeds."""
        outcome = await self.outcome(attempt)
        assert outcome.exit_code == 0, (outcome, self.output(attempt))
        return self.output(attempt)

    async def pids(self, attempt):
        """The numbers on the first line of a running attempt's output."""
        await until(lambda: "\n" in self.output(attempt))
        return [int(word) for word in self.output(attempt).splitlines()[0].split()]

    async def need_cgroups(self):
        await until(lambda: self.ads)
        if not self.ads[0][1]["LimitsEnforcedBy"].startswith("cgroup"):
            need(False, "cgroups cannot be made here")

    def keeper(self):
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if child.cmdline()[-1:] == [str(self.settings.state_dir)]:
                    return child
        return None

    async def start_agent(self):
        self.report = None
        self._agent = asyncio.create_task(
            run_agent(self.settings, self, "lab", HOST, single_user=self.single_user)
        )
        await until(lambda: self.report or self._agent.done())
        if self._agent.done():
            self._agent.result()

    async def stop_agent(self):
        self._agent.cancel()
        with suppress(asyncio.CancelledError):
            await self._agent
        self._deliver = None


@asynccontextmanager
async def ordered_host(folder, **settings):
    host = OrderedHost(folder, **settings)
    await host.start_agent()
    try:
        yield host
    finally:
        host.kill_after_s, host.report.running = 0, None
        host.order(report_fully=True)
        await until(lambda: host.report.running is not None)
        left = [each.attempt for each in host.report.running]
        for attempt in left:
            host.stop(attempt)
        keeper = host.keeper()
        await until(lambda: host.exits.keys() >= set(left))
        await host.stop_agent()
        await until(lambda: not is_alive(keeper.pid))
        with suppress(ChildProcessError):
            os.waitpid(keeper.pid, 0)
