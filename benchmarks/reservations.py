"""How long admitting one more reservation takes on a well-booked site: through the real core and matcher.

    python -m benchmarks.reservations [--hosts 1000] [--reservations 10000] [--busy]
    python -m benchmarks.reservations --real

The quota is on. Each figure is the CPU time of the core's whole turn for one request, without the commit.
With --real it times instead how late a reservation's job starts under a `broker up` that is kept full.
"""

import argparse
import gc
import random
import statistics
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory

from benchmarks.planner import USERS, Load, make_shapes
from broker_daemon.core.events import Answered, Request, Turn
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.model.reservations import Repeat
from broker_daemon.protocol.reservations import ADD_RESERVATION, REMOVE_RESERVATION, OneReservation, Reserve
from tests.support.full_site import DAEMON_TOML, open_a_window
from tests.support.sites import PersonalSite

HOUR_MS = 3_600_000
YEAR_MS = 365 * 24 * HOUR_MS
SAMPLES = 200


def random_request(rng: random.Random, start_ms: int) -> Reserve:
    request = Reserve(start_ms=start_ms, duration=rng.choice([1, 2, 4, 8, 24, 72]) * 3600)
    kind = rng.random()
    if kind < 0.5:
        request.cpus, request.gpus = rng.choice([4, 8, 16, 32]), 2 * (kind < 0.05)
    elif kind < 0.7:
        request.resources = (f"/core={rng.choice([32, 128, 512])}",)
    elif kind < 0.9:
        request.resources = (f"/host={rng.choice([2, 8, 32])}/core=16",)
    else:
        request.resources = (f"/switch=1/host={rng.choice([4, 16])}",)
    return request


class Desk:
    def __init__(self, load: Load, rng: random.Random) -> None:
        self._load, self._rng = load, rng

    def add(self, request: Reserve, keep: bool = False) -> tuple[float, bool]:
        """The time in ms, and whether it was accepted."""
        caller = Caller(Principal(Kind.USER, f"user{self._rng.randrange(USERS)}"))
        began_s = time.process_time()
        answer = self._turn(Request(caller, ADD_RESERVATION, request))
        took_ms = (time.process_time() - began_s) * 1000
        if answer.result and not keep:
            self._turn(Request(caller, REMOVE_RESERVATION, OneReservation(answer.result.id)))
        return took_ms, answer.error is None

    def measure(self, what: str, make: Callable[[], Reserve], samples: int = SAMPLES) -> None:
        times, accepted = zip(*(self.add(make()) for _ in range(samples)), strict=True)
        print(
            f"{what}: median {statistics.median(times):.2f} ms, longest {max(times):.1f} ms; "
            f"{sum(accepted)} of {samples} accepted"
        )

    def _turn(self, request: Request) -> Answered:
        return self._load.site.handle(Turn(self._load.now_ms, 0, [request])).answers[0]


def time_openings(rounds: int = 3) -> None:
    with TemporaryDirectory() as folder, PersonalSite(folder, cpus=4, daemon_toml=DAEMON_TOML) as site:
        for restart in (False, True):
            openings = [open_a_window(site, cpus=4, ahead_s=5, restart=restart) for _ in range(rounds)]
            late = ", ".join(
                f"{each.late_s * 1000:.0f} ms" + "*" * (not each.restarted_in_time) for each in openings
            )
            print(f"{'with' if restart else 'without'} a kill of the daemon, late by: {late}")
    print("* marks a daemon that was still starting when the window opened")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--reservations", type=int, default=10_000)
    parser.add_argument("--busy", action="store_true", help="fill the hosts with running jobs first")
    parser.add_argument("--real", action="store_true")
    options = parser.parse_args()
    if options.real:
        time_openings()
    else:
        time_admissions(options, random.Random(1))


def time_admissions(options: argparse.Namespace, rng: random.Random) -> None:
    load = Load("fcfs", rng)
    load.add_hosts(options.hosts)
    desk, now_ms = Desk(load, rng), load.now_ms

    def anywhen() -> Reserve:
        return random_request(rng, now_ms + rng.randrange(YEAR_MS // 900_000) * 900_000)

    def within(period_ms: int, latest: bool = False) -> Reserve:
        request = random_request(rng, now_ms + rng.randrange(YEAR_MS // 2))
        request.arrival_ms, request.start_ms, request.duration = request.start_ms, None, 4 * 3600
        request.deadline_ms, request.latest = (request.arrival_ms or 0) + period_ms, latest
        return request

    def lasting(duration_s: int) -> Reserve:
        return Reserve(start_ms=now_ms + YEAR_MS + 4 * 24 * HOUR_MS, duration=duration_s, cpus=16)

    booked = 0
    while booked < options.reservations:
        booked += desk.add(anywhen(), keep=True)[1]
    if options.busy:
        load.settle(rng.choices(make_shapes(rng, 100, 0.0), k=8 * options.hosts))
    gc.freeze()
    print(f"{booked:,} reservations over a year on {options.hosts:,} hosts; {len(load.ends):,} jobs run")
    desk.measure("a fixed window", anywhen)
    desk.measure("4 hours within 2 days", lambda: within(48 * HOUR_MS))
    desk.measure("4 hours within 200 days", lambda: within(4800 * HOUR_MS))
    desk.measure("4 hours as late as possible within 200 days", lambda: within(4800 * HOUR_MS, latest=True))
    desk.measure("3 hours where nothing is booked", lambda: lasting(3 * 3600))
    desk.measure("300 hours where nothing is booked", lambda: lasting(300 * 3600))
    soon = Reserve(arrival_ms=now_ms, duration=3600, resources=("/host=8",))
    desk.measure("8 whole hosts as soon as possible", lambda: soon, samples=10)
    too_much = Reserve(start_ms=now_ms + 48 * HOUR_MS, duration=3600, resources=("/host=ALL/core=16",))
    desk.measure("a refusal, with the search of the year for an offer", lambda: too_much, samples=3)
    daily = Reserve(start_ms=now_ms + 48 * HOUR_MS, duration=7200, resources=("/core=32",), zone="UTC")
    daily.repeat, daily.until_ms = Repeat.DAILY, now_ms + YEAR_MS
    desk.measure("32 cores every day for a year", lambda: daily, samples=3)


if __name__ == "__main__":
    main()
