"""What a host's way of running jobs costs. From the repository: `python -m benchmarks.host_speed`.

Drains an array of /bin/true with and without cgroups, beside a bare loop that starts the same
processes; as root, also on a cluster whose agent changes to another user. Then times a keystroke's
echo through `broker run --pty`, and a large output through `broker run`.
"""

import os
import statistics
import subprocess
import tempfile
import time

from benchmarks.pipelines import OUTPUT_BYTES, foreground, report_keystrokes
from tests.support.sites import ClusterSite, PersonalSite, unix_user

JOBS, SLOTS, ROUNDS = 2000, 16, 3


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


def drain_rate(client, site):
    began = time.perf_counter()
    job = client.wait(client.submit(["/bin/true"], array=f"1-{JOBS}", directory=site.work))
    assert job.state == "succeeded", job
    return JOBS / (time.perf_counter() - began)


def one_job_ms(client, site):
    began = time.perf_counter()
    client.wait(client.submit(["/bin/true"], directory=site.work))
    return 1000 * (time.perf_counter() - began)


def report_drain(label, site):
    with site.client() as client:
        rounds = [(drain_rate(client, site), bare_rate()) for _ in range(ROUNDS)]
        rate, bare = map(statistics.median, zip(*rounds, strict=True))
        latency = statistics.median(one_job_ms(client, site) for _ in range(100))
        limits = client.hosts()[0].limits
    print(f"{label}, {limits}: {rate:.0f} jobs/s, {rate / bare:.2f} of {bare:.0f}; one job {latency:.1f} ms")


def report_output(site):
    began = time.perf_counter()
    with foreground(site, "head", "-c", str(OUTPUT_BYTES), "/dev/zero") as process:
        assert sum(map(len, iter(lambda: process.stdout.read(2**20), b""))) == OUTPUT_BYTES
    print(f"output: {OUTPUT_BYTES / 1e6 / (time.perf_counter() - began):.0f} MB/s")


def main():
    for cgroups in ("true", "false"):
        with (
            tempfile.TemporaryDirectory() as folder,
            PersonalSite(folder, SLOTS, agent_toml=f"cgroups = {cgroups}") as site,
        ):
            report_drain("broker up", site)
    if os.geteuid() != 0:
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        unix_user() as user,
        ClusterSite(folder, user, hosts=("n1",), cpus=SLOTS) as site,
    ):
        report_drain("Mosquitto and a root agent", site)
        report_keystrokes(site)
        report_output(site)


if __name__ == "__main__":
    main()
