"""What a host's way of running jobs costs. From the repository: `python -m benchmarks.host_speed`.

Drains an array of /bin/true beside a bare loop that starts the same processes, and says where the CPU time
goes. With four times the slots no slot ever waits for the daemon, so that row is the most that sending jobs
to a host ahead of time could give. As root, it also drains on a cluster whose agent changes to another user,
and times a keystroke's echo and a large output through `broker run`.
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.pipelines import OUTPUT_BYTES, foreground, report_keystrokes
from tests.support.sites import ClusterSite, PersonalSite, keepers_of, unix_user

JOBS, SLOTS, ROUNDS = 2000, 16, 5
PARTS = ("The process", "Its shepherd", "Keeper", "Daemon and agent")


def bare_rate():
    began, running = time.perf_counter(), {}
    for _ in range(JOBS):
        if len(running) == SLOTS:
            running.pop(os.wait()[0]).returncode = 0
        process = subprocess.Popen(["/bin/true"])
        running[process.pid] = process
    for process in running.values():
        process.wait()
    return JOBS / (time.perf_counter() - began)


def cpu_s(process_ids):
    """To the nanosecond, where psutil counts in hundredths of a second."""
    threads = [path for pid in process_ids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def spent_s(site, services):
    [keeper] = [each for each in keepers_of(site.folder) if each.name() == "broker-keeper"]
    shepherds = keeper.children()
    in_jobs = sum(sum(shepherd.cpu_times()[2:4]) for shepherd in shepherds)
    return in_jobs, cpu_s(each.pid for each in shepherds), cpu_s([keeper.pid]), cpu_s(services)


def drain(client, site, services):
    """Jobs a second, and each part's microseconds of CPU for a job."""
    before, began = spent_s(site, services), time.perf_counter()
    job = client.wait(client.submit(["/bin/true"], array=f"1-{JOBS}", directory=site.work, stdout=os.devnull))
    assert job.state == "succeeded", job
    rate = JOBS / (time.perf_counter() - began)
    return rate, *(
        1e6 * (now - then) / JOBS for then, now in zip(before, spent_s(site, services), strict=True)
    )


def report_drain(label, site, *services):
    process_ids = [service.process.pid for service in services]
    with site.client() as client:
        rounds = [(bare_rate(), *drain(client, site, process_ids)) for _ in range(ROUNDS)]
        limits = client.hosts()[0].limits
    bare, rate, *parts = map(statistics.median, zip(*rounds, strict=True))
    busy = sum(parts) / 1e6 * rate / psutil.cpu_count()
    cells = [f"{rate:,.0f}", f"{rate / bare:.2f}", *(f"{part:.0f}" for part in parts), f"{busy:.0%}"]
    print(f"| {label}, limits by {limits} | {' | '.join(cells)} |")


def report_output(site):
    began = time.perf_counter()
    with foreground(site, "head", "-c", str(OUTPUT_BYTES), "/dev/zero") as process:
        assert sum(map(len, iter(lambda: process.stdout.read(2**20), b""))) == OUTPUT_BYTES
    print(f"output: {OUTPUT_BYTES / 1e6 / (time.perf_counter() - began):.0f} MB/s")


def main():
    print(f"| | Jobs/s | Of the bare loop | {' | '.join(PARTS)} | Cores busy |\n|{'---|' * (len(PARTS) + 4)}")
    for slots, cgroups in ((SLOTS, "true"), (SLOTS, "false"), (4 * SLOTS, "true")):
        with (
            tempfile.TemporaryDirectory() as folder,
            PersonalSite(folder, slots, agent_toml=f"cgroups = {cgroups}") as site,
        ):
            report_drain(f"{slots} slots", site, site.daemon)
    if os.geteuid() != 0:
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        unix_user() as user,
        ClusterSite(folder, user, hosts=("n1",), cpus=SLOTS) as site,
    ):
        report_drain("Mosquitto and a root agent", site, site.daemon, *site.agents.values())
        report_keystrokes(site)
        report_output(site)


if __name__ == "__main__":
    main()
