"""The load that benchmarks/collector.py puts on a collector, and HTCondor's side of it.

It is piped to the Python of HTCondor's environment, so it imports nothing from the broker.
"""

import itertools
import json
import multiprocessing
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BATCH = 1000
CHUNK = 10_000  # ads prepared at a time, off the clock
QUERIES = 30
FLOW_PER_S, FLOW_BATCH = 1000, 20
SHOWN = ["Name", "Memory", "Cpus"]

SMALL_AD = {
    **dict.fromkeys(["Name", "Machine", "MyAddress", "OpSys", "State", "Activity"], ""),
    **dict.fromkeys(["Cpus", "Memory", "Disk", "LoadAvg", "TotalCpus", "TotalMemory", "KeyboardIdle"], 0),
    "MyType": "Machine",
    "Arch": "X86_64",
    "SlotID": 1,
    "UidDomain": "example.org",
    "FileSystemDomain": "example.org",
    "Start": "/Expr(KeyboardIdle > 15 * 60)/",
    "Requirements": "/Expr(Start)/",
}
HARDWARE = [(4, 8), (8, 16), (8, 32), (16, 32), (16, 48), (24, 48), (32, 60), (64, 60)]  # cores, GiB
LARGE_HARDWARE = [(32, 128), (64, 256), (128, 512)]  # one host in a hundred
# Of a real ad, these differ from host to host, and the second kind also from update to update.
FIXED = re.compile(
    r"Entered|DaemonStartTime|Mips|KFlops|LastBenchmark|VirtualMemory|Total(Slot)?Disk|JobStarts"
)
MOVING = re.compile(r"MonitorSelf[ACIRT]|Idle$|DutyCycle|LoadAvg|MyCurrentTime|ClockMin|ExpectedMachine")


class Fleet:
    """Hosts that differ from each other, and from one round of updates to the next, as real ones do."""

    def __init__(self, model):
        self.model = model
        numbers = [name for name, value in model.items() if type(value) in (int, float)]
        self._fixed = [name for name in numbers if FIXED.search(name)]
        self._moving = [name for name in numbers if MOVING.search(name)]

    def ad(self, host, generation):
        rng = random.Random(host)
        cores, gib = rng.choice(LARGE_HARDWARE if host % 100 == 99 else HARDWARE)
        memory = gib * 1024 - 300 - rng.randrange(12)  # firmware keeps a little, and not always the same
        machine = f"node{host}.example.org"
        address = f"<10.{host >> 16}.{host >> 8 & 255}.{host & 255}:9618?alias={machine}>"
        own = {
            **dict.fromkeys(["Machine", "UtsnameNodename"], machine),
            **dict.fromkeys(["MyAddress", "StartdIpAddr"], address),
            **dict.fromkeys(["Cpus", "TotalCpus", "DetectedCpus", "TotalSlotCpus"], cores),
            **dict.fromkeys(["Memory", "TotalMemory", "DetectedMemory", "TotalSlotMemory"], memory),
            "Name": f"slot1@{machine}",
            "HardwareAddress": rng.randbytes(6).hex(":"),
            "OpSys": "WINDOWS" if host % 20 == 3 else "LINUX",
            **{name: self._near(name, rng) for name in self._fixed},
        }
        rng.seed(host * 1000 + generation + 1)
        own |= {name: self._near(name, rng) for name in self._moving}
        own["State"], own["Activity"] = rng.choice([("Claimed", "Busy"), ("Unclaimed", "Idle")])
        own |= {"Disk": rng.randrange(10**8), "UpdateSequenceNumber": generation + 1}
        return (
            self.model
            | {name: value for name, value in own.items() if name in self.model}
            | {"Round": generation}
        )

    def _near(self, name, rng):
        value = self.model[name]
        is_real = type(value) is float or "LoadAvg" in name
        return round(rng.random() * 8, 2) if is_real else value + rng.randrange(100_000)


def constraint(rng):
    """About one host in a hundred passes, and no two are alike."""
    return f'Memory >= {65536 + rng.randrange(30_000)} && OpSys == "LINUX" && Cpus >= {rng.randrange(8, 32)}'


def seconds(call, *args):
    started = time.perf_counter()
    call(*args)
    return time.perf_counter() - started


def send_round(collector, fleet, hosts, generation, batch):
    """The time from the first ad sent until a query sees the last."""

    def send(ads, last):
        collector.send(ads, batch)
        while not collector.query(f'Name == "{last}" && Round == {generation}', ["Name"]):
            time.sleep(0.001)

    total = 0.0
    for first in range(0, hosts, CHUNK):
        ads = [fleet.ad(host, generation) for host in range(first, min(first + CHUNK, hosts))]
        total += seconds(send, collector.prepare(ads), ads[-1]["Name"])
    return total


def flow(connect, ads, started):
    collector = connect()
    prepared = collector.prepare(ads)
    started.set()
    begin = time.perf_counter()
    for sent in itertools.count(0, FLOW_BATCH):
        time.sleep(max(0, begin + sent / FLOW_PER_S - time.perf_counter()))
        first = sent % len(prepared)
        collector.send(prepared[first : first + FLOW_BATCH], FLOW_BATCH)


def time_queries(connect, collector, fleet, hosts, generation):
    """While another process sends updates."""
    processes = multiprocessing.get_context("fork")
    started, rng = processes.Event(), random.Random(1)
    ads = [fleet.ad(host, generation + turn) for turn in (0, 1) for host in range(min(hosts, CHUNK))]
    for ad in ads:
        ad.pop("UpdateSequenceNumber", None)  # they are sent over and over, and must never count as late
    sender = processes.Process(target=flow, args=(connect, ads, started), daemon=True)
    sender.start()
    started.wait()

    def median_ms(constraints):
        times = []
        for where in constraints:
            time.sleep(0.02 + rng.random() * 0.02)
            times.append(1000 * seconds(collector.query, where, SHOWN))
        return statistics.median(times)

    figures = {
        "first query, ms": median_ms([constraint(rng)]),
        "query, ms": median_ms([constraint(rng) for _ in range(QUERIES)]),
        "query on a changing attribute, ms": median_ms([f"Disk < {10**6 + n}" for n in range(QUERIES)]),
    }
    assert sender.is_alive(), "the updates stopped before the queries did"
    sender.kill()
    sender.join()
    return figures


def measure(connect, pid, model, hosts):
    """`connect()` gives a client of the collector whose process is `pid`."""
    collector, fleet = connect(), Fleet(model)
    figures = {
        "new ads/s": hosts / send_round(collector, fleet, hosts, 0, BATCH),
        "updates/s": hosts / send_round(collector, fleet, hosts, 1, BATCH),
        **time_queries(connect, collector, fleet, hosts, 2),
    }
    assert len(collector.query(f"{constraint(random.Random(2))} && Round >= 0", SHOWN)) == hosts // 100
    resident_kib = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    figures["memory, MiB"] = int(resident_kib) / 1024
    singles, last_round = min(hosts, 2000), 999
    figures["updates/s, one a message"] = singles / send_round(collector, fleet, singles, last_round, 1)
    assert len(collector.query(f"Round == {last_round}", ["Name"])) == singles
    collector.close()
    return figures


def as_classad(ad):
    import classad2

    def shown(value):
        is_expression = type(value) is str and value.startswith("/Expr(")
        return value[6:-2] if is_expression else "undefined" if value is None else json.dumps(value)

    return classad2.ClassAd(f"[{'; '.join(f'{name} = {shown(value)}' for name, value in ad.items())}]")


class HTCondorClient:
    def __init__(self, address):
        import htcondor2

        self._collector, self._machines = htcondor2.Collector(address), htcondor2.AdType.Startd

    def prepare(self, ads):
        return [as_classad(ad) for ad in ads]

    def send(self, ads, batch):
        for first in range(0, len(ads), batch):
            self._collector.advertise(ads[first : first + batch], "UPDATE_STARTD_AD", True)

    def query(self, where, attributes):
        return self._collector.query(self._machines, where, attributes)

    def close(self):
        """It keeps no connection."""


def measure_htcondor(model, hosts):
    """On a collector of its own, on loopback, with authentication and encryption off."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            **dict.fromkeys(["LOCAL_DIR", "LOG", "LOCK", "RUN", "SPOOL"], folder),
            **dict.fromkeys(["ALLOW_READ", "ALLOW_WRITE", "ALLOW_DAEMON"], "*"),
            **dict.fromkeys(["USE_SHARED_PORT", "BIND_ALL_INTERFACES", "ENABLE_IPV6"], "False"),
            **{f"SEC_DEFAULT_{what}": "NEVER" for what in ("AUTHENTICATION", "ENCRYPTION", "INTEGRITY")},
            "NETWORK_INTERFACE": "127.0.0.1",
            "COLLECTOR_HOST": address,
            "CONDOR_DEVELOPERS_COLLECTOR": "NONE",
            "CONDOR_IDS": f"{os.getuid() or 65534}.{os.getgid() or 65534}",
        }
        os.chmod(folder, 0o1777 if os.getuid() == 0 else 0o700)  # as root, it writes its log as nobody
        config = Path(folder, "condor_config")
        config.write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        os.environ["CONDOR_CONFIG"] = str(config)
        process = subprocess.Popen(["condor_collector", "-f", "-p", str(port)], stdout=sys.stderr)
        try:
            wait_for_port(port, process)
            return measure(lambda: HTCondorClient(address), process.pid, model, hosts)
        finally:
            process.kill()
            process.wait()


def wait_for_port(port, process):
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit(f"condor_collector ended with code {process.returncode}")


if __name__ == "__main__":
    print(json.dumps(measure_htcondor(json.loads(sys.argv[1]), int(sys.argv[2]))))
