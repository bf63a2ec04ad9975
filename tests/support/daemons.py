"""The whole daemon, with its real store, in the test's own loop. The test stands in for the MQTT server."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager
from functools import partial
from itertools import count

from broker_daemon.config.daemon import load_daemon_config
from broker_daemon.daemon.service import Daemon
from broker_daemon.protocol.topics import from_topic
from broker_daemon.store.database import open_store

SITE = "lab"
MACHINE = {"Cpus": 4, "Memory": 4096, "MachineResources": "Cpus Memory", "Requirements": True}


class Wire:
    problem = None

    def __init__(self):
        self.heard = defaultdict(list)  # each login's channels and payloads
        self._replies = {}
        self._ids = count()

    def publish(self, topic, payload):
        login, channel = topic.split("/", 5)[4:]
        self.heard[login].append((channel, payload))
        if channel.startswith("replies/") and (waiter := self._replies.pop(channel, None)):
            waiter.set_result(json.loads(payload))

    async def run(self, subscriptions, on_message, on_connection):
        self._deliver = on_message
        on_connection(True)
        await asyncio.Event().wait()

    def send(self, login, levels, body):
        self._deliver(from_topic(SITE, login, levels), json.dumps(body).encode())

    async def ask(self, login, operation, **body):
        """The whole reply, with its `result` or `error`."""
        client = f"c{next(self._ids)}"
        reply = self._replies[f"replies/{client}"] = asyncio.get_running_loop().create_future()
        self.send(login, f"{operation}/{client}", body)
        await asyncio.wait([reply, self.running], timeout=20, return_when=asyncio.FIRST_COMPLETED)
        if self.running.done():
            self.running.result()
        return reply.result()

    async def result(self, login, operation, **body):
        reply = await self.ask(login, operation, **body)
        assert "error" not in reply, reply
        return reply["result"]

    def orders(self, host):
        return [json.loads(text) for channel, text in self.heard[f"host.{host}"] if channel == "orders"]

    async def report(self, host, **fields):
        orders = self.orders(host)
        heard = (orders[-1]["epoch"], orders[-1]["sequence"]) if orders else (0, 0)
        body = {"journal": "j", "clock_ms": 1, "heard": heard, "running": []} | fields
        return await self.ask(f"host.{host}", "hosts/report", **body)

    async def join(self, host):
        await self.result(f"host.{host}", "ads/update", Name=host, **MACHINE)
        for _ in range(2):
            await self.report(host)

    def attempts(self, host):
        return [start["attempt"] for orders in self.orders(host) for start in orders.get("start", ())]

    async def reload(self, settings):
        write_settings(self.folder, settings)
        self.daemon.reload()
        for _ in range(2):  # the first may share a turn that was already due
            await self.result("user.admin", "site/status")


def write_settings(folder, settings):
    (folder / "daemon.toml").write_text(f'state_dir = "state"\nadmins = ["admin"]\n{settings}')


@asynccontextmanager
async def wired_daemon(folder, settings=""):
    write_settings(folder, settings)
    wire = Wire()
    async with open_store(folder / "state") as store:
        daemon = Daemon(SITE, partial(load_daemon_config, folder / "daemon.toml"), store, wire)
        wire.folder, wire.daemon, wire.running = folder, daemon, asyncio.create_task(daemon.run())
        connected = asyncio.create_task(daemon.connected.wait())
        try:
            await asyncio.wait([connected, wire.running], return_when=asyncio.FIRST_COMPLETED)
            if not wire.running.done():
                yield wire
        finally:
            connected.cancel()
            daemon.stop()
            await wire.running
