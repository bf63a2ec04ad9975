"""The longest that a new kind of job holds up the daemon, on a large site whose hosts all differ a little.

    python benchmarks/matching.py [--hosts 10000]

Through the real core, in CPU time. Each job is submitted and placed on an idle site; then a tenth of the
hosts renew their ads with a new load, as they do every second, and a job like it follows.
"""

import argparse
import gc
import random
import time

from planner import Load

from broker_daemon.core.events import Request
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.protocol.jobs import OFFER, Offer
from broker_daemon.simulation.replay.hosts import SimulatedHost

JOBS = [
    {},
    {"memory": 1000},
    {"rank": "Memory"},
    {"rank": "-LoadAvg"},
    {"rank": "Mips / 1000.0 + Memory / Cpus"},
    {"require": "Memory / Cpus > 3000 && LoadAvg < 30"},
    {"require": 'regexp("7$", Name)'},
    {"resources": ("/core=200",)},
    {"resources": ("/host=50/core=4",), "rank": "-LoadAvg"},
    {"exclusive": True},
]


def add_hosts(load: Load, count: int, rng: random.Random) -> None:
    requests = []
    for number in range(count):
        cpus = rng.choice([8, 16, 32, 64])
        memory = cpus * rng.choice([2048, 4096, 6144, 8192]) - rng.randrange(125) * 8
        host = load.hosts[f"n{number}"] = SimulatedHost(f"n{number}", {"cpus": cpus, "memory": memory})
        advert, report = host.join(load.now_ms)
        advert.body.update(LoadAvg=round(rng.random() * 50, 2), Mips=rng.randrange(20_000, 25_000))
        requests += [advert, report]
    load.settle(requests)


def renew_ads(load: Load, rng: random.Random) -> None:
    for name in rng.sample(sorted(load.hosts), len(load.hosts) // 10):
        merge = {"Name": name, "LoadAvg": round(rng.random() * 50, 2)}
        load.site.ads.merge(Caller(Principal(Kind.HOST, name)), merge, load.now_ms)
        load.now_ms += 1


def place_ms(load: Load, wants: dict[str, object], time_limit_s: int) -> float:
    offer = Offer(command=("true",), notify=False, time=time_limit_s, **wants)
    placed, began_s = load.meter.placements, time.process_time()
    load.settle([Request(Caller(Principal(Kind.USER, "alice")), OFFER, offer)])
    assert load.meter.placements == placed + 1
    return (time.process_time() - began_s) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, default=10_000)
    rng = random.Random(1)
    gc.set_threshold(20_000, 20, 100)  # as in the daemon
    load = Load("fair", rng)
    add_hosts(load, parser.parse_args().hosts, rng)
    print(f"{'first, ms':>10}{'next, ms':>10}  job")
    for wants in JOBS:
        first_ms = place_ms(load, wants, 3600)
        renew_ads(load, rng)
        print(f"{first_ms:>10.1f}{place_ms(load, wants, 7200):>10.1f}  {wants}", flush=True)


if __name__ == "__main__":
    main()
