"""How long a polite user waits while another login floods the daemon, on real Mosquitto with TLS.

python -m benchmarks.flood [--per-s 50000] [KIND...]
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from broker_daemon.client import Client
from broker_daemon.model.errors import BrokerError
from tests.support.floods import flood
from tests.support.sites import ClusterSite

SECONDS = 2
WAITING_JOBS = 20_000
USER, HOST = "user.flooder", "host.flooder"


class Flood(NamedTuple):
    login: str
    operation: str
    body: object


def batch(operation: str, body: object) -> Flood:
    return Flood(USER, "requests/batch", [[operation, f"r{number}", body] for number in range(1000)])


FLOODS = {
    "none": None,
    "status": Flood(USER, "site/status", {}),
    "offers": Flood(USER, "jobs/offer", {"command": ["true"], "hold": True}),
    "batches": batch("jobs/show", {"id": 1}),
    "listings": Flood(USER, "jobs/list", {}),
    "scans": Flood(USER, "jobs/cancel", {"name": "*nothing*"}),
    "ranges": Flood(USER, "jobs/wait", {"ids": ["1_[1-99999:3]"], "patience_s": 0}),
    "garbage": Flood(USER, "jobs/offer", "\x00garbage" * 10),
    "topics": batch("jobs/ofer", {}),
    "large": Flood(USER, "jobs/offer", {"comand": "x" * 4_000_000}),
    "reports": Flood(HOST, "hosts/report", {"journal": "j", "clock_ms": 1, "running": []}),
    "ads": Flood(HOST, "ads/update", {"Name": "flooder", **{f"A{number}": number for number in range(200)}}),
}


def waits_ms(client: Client) -> list[float]:
    waits, end = [], time.monotonic() + SECONDS
    while (began := time.monotonic()) < end:
        client.submit(["true"], hold=True)
        waits.append(1000 * (time.monotonic() - began))
        time.sleep(0.02)
    return waits


def measure(site: ClusterSite, kind: Flood | None, per_s: int) -> str:
    with Client(site.config("polite"), patience_s=20) as client:
        client.status()
        flooder = None
        if kind:
            arguments = site.mosquitto.login(kind.login), kind.operation, json.dumps(kind.body).encode()
            flooder = multiprocessing.get_context("fork").Process(
                target=flood, args=(*arguments, SECONDS, per_s)
            )
            flooder.start()
        try:
            waits = waits_ms(client)
        except BrokerError:
            return "no answer within 20 s"
        finally:
            if flooder:
                flooder.join()
    return (
        f"median {statistics.median(waits):7.1f} ms, worst {max(waits):7.1f} ms, of {len(waits)} submissions"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(FLOODS))
    parser.add_argument("--per-s", type=int, default=50_000, help="the flood's messages a second, at most")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ClusterSite(Path(folder), "polite", (), tls=True) as site:
        site.mosquitto.logins([USER, HOST])
        with site.client("flooder") as client:
            client.submit(["true"], array="1-100000", hold=True)
            client.submit_many([["true"]] * WAITING_JOBS, hold=True)
        for name in options.kinds or FLOODS:
            print(f"{name:9} {measure(site, FLOODS[name], options.per_s)}", flush=True)
            site.daemon.kill()  # with whatever of the flood still waits
            site.daemon.start()


if __name__ == "__main__":
    main()
