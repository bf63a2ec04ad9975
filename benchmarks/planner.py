"""Placements a second, and the longest pause, on a large site: through the real core and matcher.

    python benchmarks/planner.py [--hosts 10000] [--jobs 100000] [--shapes 1000] [--order fair]

First the idle hosts are filled from the queue. Then jobs end at random before their limits, a few in each
turn, and as many are submitted again, so the queue stays as long as it was. That is done at two paces: with
the clock at 10,000 ends a second, which shows what the core can sustain, and with jobs that run for hours,
so that every turn also pays for work that is done by the clock. Times are CPU time.
"""

import argparse
import heapq
import math
import random
import time
from collections.abc import Sequence

from broker_daemon.core.events import Request, Turn
from broker_daemon.core.records import Snapshot
from broker_daemon.core.settings import SiteSettings
from broker_daemon.core.site import Site
from broker_daemon.daemon.garbage import GarbagePacer
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.planner.jobs import Pass
from broker_daemon.policies.order import ORDERS
from broker_daemon.protocol.jobs import OFFER, Offer, OneJob
from broker_daemon.protocol.why import WHY
from broker_daemon.simulation.replay.hosts import SimulatedHost

HOSTS_PER_SWITCH = 40
USERS = 100
HURRIED_ENDS_PER_S = 10_000


def make_host(number: int) -> tuple[SimulatedHost, dict[str, object]]:
    cpus = (16, 32, 32, 64)[number % 4]
    capacity = {"cpus": cpus, "memory": cpus * 4096, "gpus": 4 if number % 10 == 1 else 0}
    attributes = {"Switch": f"s{number // HOSTS_PER_SWITCH}", "Generation": number // 7 % 5}
    return SimulatedHost(f"n{number:05}", capacity), attributes


def make_shapes(rng: random.Random, count: int, wide_share: float) -> list[Request]:
    shapes = []
    for number in range(count):
        cpus = rng.choice([1, 1, 2, 2, 4, 4, 8, 16, 32])
        offer = Offer(command=("true",), notify=False, time=3600 + 30 * number)
        offer.memory = cpus * rng.choice([512, 1024, 2048, 4096, 6144])
        if rng.random() < wide_share:
            offer.resources = (f"{rng.choice(['', '/switch=1'])}/host={rng.choice([2, 4, 8])}/core={cpus}",)
        else:
            offer.cpus, offer.gpus = cpus, int(rng.random() < 0.05)
        if rng.random() < 0.3:
            offer.require = f"Generation >= {rng.randrange(4)}"
        shapes.append(Request(Caller(Principal(Kind.USER, f"user{number % USERS}")), OFFER, offer))
    return shapes


GARBAGE = GarbagePacer()  # as in the daemon


class Meter:
    def __init__(self) -> None:
        self.placements = 0
        self.core_s = 0.0
        self.submitting_s = 0.0
        self.planner_s = 0.0
        self.calls_s: list[float] = []

    def report(self, phase: str) -> None:
        calls = sorted(self.calls_s)
        print(
            f"{phase}: {self.placements:,} placements; a second, {self.placements / self.core_s:,.0f} in the "
            f"core, {self.placements / (self.core_s + self.submitting_s):,.0f} with the submissions too, and "
            f"{self.placements / self.planner_s:,.0f} in its planning; of {len(calls):,} calls to "
            f"plan, the median took {calls[len(calls) // 2] * 1000:.1f} ms and the longest "
            f"{calls[-1] * 1000:.1f} ms"
        )


class Load:
    def __init__(self, order: str, rng: random.Random) -> None:
        settings = SiteSettings("bench", order=ORDERS[order](), silence_s=math.inf)
        self.now_ms = 1_700_000_000_000
        self.site = Site(settings, Snapshot(), self.now_ms)
        self.meter = Meter()
        self.hosts: dict[str, SimulatedHost] = {}
        self.ends: list[tuple[int, int, tuple[str, ...]]] = []  # a heap
        self.is_planning = True
        self._rng = rng
        self._plan = self.site.planner.plan
        self.site.planner.plan = self._timed_plan  # type: ignore[method-assign, assignment]

    def add_hosts(self, count: int) -> None:
        requests = []
        for host, attributes in map(make_host, range(count)):
            self.hosts[host.name] = host
            advert, report = host.join(self.now_ms)
            advert.body.update(attributes)
            requests += [advert, report]
        self.settle(requests)

    def settle(self, requests: Sequence[Request]) -> None:
        """Take turns until the core has nothing more to do at this instant."""
        while True:
            began_s = time.process_time()
            effects = self.site.handle(Turn(self.now_ms, 0, requests))
            GARBAGE.step()
            self.meter.core_s += time.process_time() - began_s
            for answered in effects.answers:
                if answered.error:
                    raise answered.error
            requests = [report for sent in effects.messages if (report := self._obey(*sent))]
            if not requests and effects.wake_ms > self.now_ms:
                return

    def end_jobs(self, count: int, is_hurried: bool = False) -> None:
        reports = []
        if is_hurried:
            self.now_ms += math.ceil(1000 * count / HURRIED_ENDS_PER_S)
        for _ in range(count):
            end_ms, attempt, hosts = heapq.heappop(self.ends)
            if not is_hurried:
                self.now_ms = max(self.now_ms, end_ms)
            reports += [self.hosts[name].finish(attempt, self.now_ms) for name in hosts]
        self.settle(reports)

    def submit(self, shapes: list[Request], count: int) -> None:
        """Taking jobs in is not placing them, so it is timed apart, and no pass follows it."""
        self.is_planning, core_s = False, self.meter.core_s
        self.settle(self._rng.choices(shapes, k=count))
        self.meter.submitting_s += self.meter.core_s - core_s
        self.is_planning, self.meter.core_s = True, core_s

    def _obey(self, receiver: Principal, _: str, orders: object) -> Request | None:
        for start in orders.start:
            if start.grants[0].host == receiver.name:
                end_ms = self.now_ms + int(self._rng.uniform(0.05, 1) * start.time_limit_s * 1000)
                heapq.heappush(self.ends, (end_ms, start.attempt, tuple(g.host for g in start.grants)))
        return self.hosts[receiver.name].obey(orders, self.now_ms)

    def _timed_plan(self, now_ms: int) -> Pass:
        if not self.is_planning:
            return Pass([], False, None)
        began_s = time.process_time()
        outcome = self._plan(now_ms)
        self.meter.calls_s.append(time.process_time() - began_s)
        self.meter.planner_s += self.meter.calls_s[-1]
        self.meter.placements += len(outcome.started)
        return outcome


def time_why(load: Load, rng: random.Random) -> None:
    waiting = [job for job in load.site.state.ledger.jobs.values() if not job.running]
    times_s = []
    for job in rng.sample(waiting, 100):
        load.meter = Meter()
        load.is_planning = False
        load.settle([Request(Caller(Principal(Kind.USER, job.owner)), WHY, OneJob(job.id))])
        times_s.append(load.meter.core_s)
    times_s.sort()
    print(f"why: the median took {times_s[50] * 1000:.1f} ms and the longest {times_s[-1] * 1000:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, default=1000)
    parser.add_argument("--order", choices=ORDERS, default="fair")
    parser.add_argument("--wide", type=float, default=0.02, help="the share of shapes that span hosts")
    parser.add_argument("--ends", type=int, default=500, help="jobs that end in each turn")
    parser.add_argument("--turns", type=int, default=40)
    options, rng = parser.parse_args(), random.Random(1)
    load, shapes = Load(options.order, rng), make_shapes(rng, options.shapes, options.wide)
    load.add_hosts(options.hosts)
    load.submit(shapes, options.jobs)
    load.meter = Meter()
    load.settle([])
    load.meter.report("filling")
    load.submit(shapes, load.meter.placements)
    load.settle([])
    for is_hurried, pace in (False, "hours"), (True, f"{HURRIED_ENDS_PER_S:,} a second"):
        load.meter = Meter()
        for _ in range(options.turns):
            placed = load.meter.placements
            load.end_jobs(options.ends, is_hurried)
            load.submit(shapes, load.meter.placements - placed)
        load.meter.report(f"full, {options.ends} ends a turn, paced at {pace}")
    time_why(load, rng)


if __name__ == "__main__":
    main()
