"""Thousands of agents in one process, each on a connection of its own.

What they say, and when, is decided by the real agent's code: the host's core and the advertiser.
They start no process and write no journal. A job lasts for the seconds that its command ends with.
"""

import asyncio
import gc
import os
import time
from collections import Counter
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from random import Random

import msgspec

from benchmarks.fleet_wire import LightBus
from broker_daemon.agent.advert import Advertiser, describe_host
from broker_daemon.agent.hardware import Hardware
from broker_daemon.agent.requests import Requests
from broker_daemon.config.agent import AgentSettings, Gpu
from broker_daemon.config.login import load_login
from broker_daemon.core.host import events
from broker_daemon.core.host.inventory import Inventory
from broker_daemon.core.host.machine import Host
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.model.principals import Principal
from broker_daemon.model.units import parse_duration_s
from broker_daemon.protocol.agents import CALLS_CHANNEL, ORDERS_CHANNEL, REPORT, Orders
from broker_daemon.protocol.topics import from_topic, to_topic

GENERATIONS = {"skylake": 0.5, "rome": 1.0, "genoa": 1.5}  # their cores, as a share of the mean
HOSTS_IN_RACK = 40
SITE_ATTRIBUTES = 120  # with those that the agent finds, an ad has 4 KB
_decode_orders = msgspec.json.Decoder(Orders).decode


@dataclass
class Tally:
    starts: Counter[int] = field(default_factory=Counter)  # by job
    ended: set[int] = field(default_factory=set)
    stops: int = 0
    ads_missed: int = 0  # renewals that found the ad gone
    disconnections: int = 0  # and failed tries
    jobs_end: bool = True


def _clock_ms() -> int:
    return int(time.monotonic() * 1000)


def _machine(number: int, mean_cpus: float) -> tuple[AgentSettings, Hardware]:
    """One of three generations. Every twentieth has GPUs."""
    rack, random = number // HOSTS_IN_RACK, Random(number)
    generation, share = list(GENERATIONS.items())[number % len(GENERATIONS)]
    cpus = max(round(mean_cpus * share), 8)
    gpus = [Gpu(str(each), "H100", "80G", 9.0) for each in range(4 if number % 20 == 0 else 0)]
    attributes = {
        "Rack": f"r{rack}",
        "Switch": f"s{rack // 8}",
        "Generation": generation,
        "Serial": random.randbytes(8).hex(),
        "Disk": 900_000_000,  # or each renewal would measure it in a thread, and slow all the agents
        **{f"Package{each}Version": f"{each}.{random.randrange(3)}.0" for each in range(SITE_ATTRIBUTES)},
    }
    hardware = Hardware(cpus, tuple(range(cpus)), 4000 * cpus, 4096 * cpus, gpus)
    return AgentSettings(attributes=attributes), hardware


class SimulatedAgent:
    def __init__(self, bus: LightBus, settings: AgentSettings, hardware: Hardware, tally: Tally) -> None:
        login = bus.login
        principal = Principal.parse(login.principal)
        self._tally = tally
        self._loop = asyncio.get_running_loop()
        self._bus = bus
        self._requests = Requests(self._bus, login.site, principal)
        ad = describe_host(principal.name, settings, hardware, single_user=True)
        every_s = parse_duration_s(settings.advertise_every)
        self._advertiser = Advertiser(ad, every_s, settings.scratch_dir, self._requests)
        inventory = Inventory(hardware.cores, tuple(gpu.id for gpu in hardware.gpus))
        self._host = Host(principal.name, os.urandom(16).hex(), inventory, [], _clock_ms())
        self._report_topic = from_topic(login.site, principal, REPORT.name)
        self._orders_topic = to_topic(login.site, principal, ORDERS_CHANNEL)
        self._calls_topic = to_topic(login.site, principal, CALLS_CHANNEL)
        self._timer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        topics = [self._orders_topic, self._calls_topic, self._requests.reply_topic]
        await asyncio.gather(
            self._bus.run(topics, self._on_message, self._on_connection), self._advertiser.run()
        )

    def _on_connection(self, is_up: bool) -> None:
        if is_up:
            self._advertiser.renew_now()
            self._handle(events.Connected(_clock_ms()))
        else:
            self._tally.disconnections += 1

    def _on_message(self, topic: str, payload: bytes) -> None:
        if topic == self._orders_topic:
            epoch = self._host.heard[0]
            self._handle(events.OrdersArrived(_clock_ms(), _decode_orders(payload)))
            if self._host.heard[0] != epoch:
                self._advertiser.renew_now()
        else:
            self._tally.ads_missed += b'"found":false' in payload
            self._requests.on_reply(payload)

    def _handle(self, event: events.Event) -> None:
        for effect in self._host.handle(event):
            match effect:
                case events.Publish(report):
                    self._bus.publish(self._report_topic, msgspec.json.encode(report))
                case events.Spawn(start):
                    self._tally.starts[start.job_id] += 1
                    self._loop.call_later(float(start.launch.command[-1]), self._end, start.attempt)
                case events.Terminate():
                    self._tally.stops += 1
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at((self._host.wake_ms + 1) / 1000, self._tick)

    def _tick(self) -> None:
        self._handle(events.Tick(_clock_ms()))

    def _end(self, attempt: int) -> None:
        if self._tally.jobs_end:
            self._tally.ended.add(self._host.running[attempt].start.job_id)
            outcome = Outcome(Reason.EXIT, exit_code=0, cpu_ms=1_234_567, peak_memory_kb=765_432)
            self._handle(events.AttemptEnded(_clock_ms(), attempt, outcome))


def serve(credentials: list[Path], mean_cpus: float, connecting_at_once: int, pipe: Connection) -> None:
    """Connect at the first word on the pipe. Each later one says whether jobs end, and gets the tally."""
    gc.disable()  # a pause here would be that of every host at once
    asyncio.run(_serve(credentials, mean_cpus, connecting_at_once, pipe))


async def _serve(
    credentials: list[Path], mean_cpus: float, connecting_at_once: int, pipe: Connection
) -> None:
    tally, turnstile = Tally(), asyncio.Semaphore(connecting_at_once)
    agents = [
        SimulatedAgent(LightBus(load_login(file), turnstile), *_machine(number, mean_cpus), tally)
        for number, file in enumerate(credentials)
    ]

    def answer() -> None:
        tally.jobs_end = pipe.recv()
        pipe.send(tally)

    pipe.send(tally)
    answer()
    asyncio.get_running_loop().add_reader(pipe, answer)
    await asyncio.gather(*(agent.run() for agent in agents))
