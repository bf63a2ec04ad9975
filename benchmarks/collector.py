"""The collector beside HTCondor's: update rate, query time, memory, restart and matchmaking.

    python benchmarks/collector.py --ad slot.ad --htcondor-prefix 'chroot /srv/htcondor'

Both get the same fleet of ads from a Python client over TCP. Ours is a real `broker up`, whose
memory includes its MQTT server and agent. Matchmaking is timed in this process, beside `classad2`.
For a short run give `--hosts 10000`: HTCondor needs many minutes and 3 GB for 100,000 real ads.
"""

import argparse
import asyncio
import importlib.util
import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import collector_load as load
import msgspec

from broker_daemon import classad
from broker_daemon.client import AsyncClient, Client
from broker_daemon.collector.job_ads import job_ad
from broker_daemon.collector.settings import CollectorSettings
from broker_daemon.core.ads import AdService
from broker_daemon.model.needs import Needs
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.protocol.ads import UPDATE
from broker_daemon.protocol.topics import from_topic

MATCHED_HOSTS = 10_000
JOBS = 30


class BrokerClient:
    def __init__(self, config):
        self._run = asyncio.Runner().run
        self._client = AsyncClient(config, patience_s=60)

    def prepare(self, ads):
        return ads

    def send(self, ads, batch):
        """Given many at once, the client makes the batches."""
        self._run(self._client.publish_ads(ads) if batch > 1 else self._send_singly(ads))

    async def _send_singly(self, ads):
        """Unacknowledged, as HTCondor's are, and as `mosquitto_pub` would send them."""
        link = self._client.connection
        for ad in ads:
            link.bus.publish(from_topic(link.site, link.principal, UPDATE.name), msgspec.json.encode(ad))
            await asyncio.sleep(0)

    def query(self, where, attributes):
        return self._run(self._client.ads("Machine", where=where, attributes=attributes))

    def close(self):
        self._run(self._client.close())


@contextmanager
def site(folder):
    command = [Path(sys.executable).with_name("broker"), "up", "--dir", folder, "--cpus", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            if not any("ready" in line for line in process.stdout):
                sys.exit("broker up did not start")
            yield process.pid
        finally:
            process.terminate()


def measure_broker(model, hosts):
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "client.toml")
        with site(folder) as pid:
            figures = load.measure(lambda: BrokerClient(config), pid, model, hosts)
        stopped = time.perf_counter()
        with site(folder), Client(config) as client:
            assert client.status().ads >= hosts
            return figures | {"start with these ads, s": time.perf_counter() - stopped}


def measure_htcondor(prefix, model, hosts):
    command = [*prefix, "python3", "-", json.dumps(model), str(hosts)]
    done = subprocess.run(command, input=Path(load.__file__).read_bytes(), stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def job_needs(number):
    """No two are alike, so no answer is reused."""
    require = (
        'TARGET.OpSys == "LINUX" && TARGET.Arch == "X86_64" && TARGET.Memory >= RequestMemory '
        "&& TARGET.Cpus >= RequestCpus && TARGET.Disk >= RequestDisk"
    )
    return Needs(1 + number % 8, 1000 + 500 * number, assets=(("disk", 10**6 + number),), require=require)


def measure_matching(model):
    """Pairs a second for us and for classad2, which must find the same hosts."""
    fleet, numbers = load.Fleet(model), {}
    ads = [fleet.ad(host, 0) | {"Name": f"n{host}"} for host in range(MATCHED_HOSTS)]
    service = AdService(CollectorSettings(), lambda name, *_: service.matcher.set_host(numbers[name], name))
    for number, ad in enumerate(ads):
        numbers[ad["Name"]] = number
        service.update(Caller(Principal(Kind.HOST, ad["Name"])), ad, 0)
    times = [load.seconds(service.matcher.matches, job_needs(number), "alice", 0) for number in range(JOBS)]
    ours = {
        "match, pairs/s": len(ads) / statistics.median(times),
        "first match, pairs/s": len(ads) / times[0],
    }
    if importlib.util.find_spec("htcondor2") is None:
        return ours, {}
    importlib.import_module("htcondor2")  # it sets classad2 up as HTCondor's daemons have it
    slots, rates = [load.as_classad(ad) for ad in ads], []
    for needs in map(job_needs, range(3)):
        job = load.as_classad(classad.ad_to_json(job_ad(needs, "alice", {})))
        started = time.perf_counter()
        verdicts = [job.symmetricMatch(slot) for slot in slots]
        rates.append(len(slots) / (time.perf_counter() - started))
        found = sum(match.hosts for match in service.matcher.matches(needs, "alice", 0))
        assert found and found == sum(1 << number for number, passed in enumerate(verdicts) if passed)
    return ours, dict.fromkeys(ours, statistics.median(rates))


def report(title, ours, theirs):
    print(f"\n{title:<40}{'broker':>14}{'HTCondor':>14}{'ratio':>8}")
    for name, value in ours.items():
        other = f"{theirs[name]:>14,.1f}{value / theirs[name]:>8.2f}" if name in theirs else ""
        print(f"  {name:<38}{value:>14,.1f}{other}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--ad", type=Path, help="a real slot ad, from condor_status -long; else only small ads"
    )
    parser.add_argument("--hosts", type=int, nargs="*", default=[10_000, 100_000], help="sizes of fleet")
    parser.add_argument("--only", choices=["small", "real"], help="just this size of ad")
    parser.add_argument(
        "--htcondor-prefix",
        type=shlex.split,
        default=[],
        help="a command that runs its arguments where condor_collector and its Python bindings are",
    )
    options = parser.parse_args()
    models = {"small": load.SMALL_AD}
    if options.ad:
        models["real"] = classad.ad_to_json(classad.read_ads(options.ad.read_text("utf-8-sig"))[0])
    has_peer = options.htcondor_prefix or shutil.which("condor_collector")
    for size, model in models.items():
        if options.only not in (None, size):
            continue
        for hosts in options.hosts:
            theirs = measure_htcondor(options.htcondor_prefix, model, hosts) if has_peer else {}
            report(f"{hosts:,} ads of {len(model)} attributes", measure_broker(model, hosts), theirs)
        report(f"One job, {MATCHED_HOSTS:,} {size} hosts", *measure_matching(model))


if __name__ == "__main__":
    main()
