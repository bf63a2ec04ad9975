"""Huge arrays, long chains, wide fan-ins and interactive work. Run `python -m benchmarks.pipelines`.

Every figure is the time that a client sees, on a `broker up` with its default settings.
"""

import hashlib
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager

import psutil

from tests.support.sites import BROKER, PersonalSite, keepers_of

SLOTS = 16
ARRAY_TASKS = 1_000_000
CHAIN_JOBS = 1000
FAN_IN_WIDTHS = (1000, 10_000)
KEYSTROKES = 200
OUTPUT_BYTES = 100_000_000
READ_BYTES_PER_S = 20_000_000
NO_OP = ["/bin/true"]


def timed(work, *arguments, **options):
    began = time.perf_counter()
    result = work(*arguments, **options)
    return result, time.perf_counter() - began


def resident_mb(processes):
    return sum(process.memory_info().rss for process in processes) / 2**20


def report_array(site, client, options):
    daemon = [psutil.Process(site.daemon.process.pid)]
    before_mb = resident_mb(daemon)
    job, accept_s = timed(client.submit, ["sleep", "600"], array=f"1-{ARRAY_TASKS}", **options)
    while client.show(job).tasks.get("running", 0) < SLOTS:
        time.sleep(0.01)
    grown_mb = resident_mb(daemon) - before_mb
    ended, cancel_s = timed(lambda: client.cancel(job) and client.wait(job))
    assert ended.tasks["cancelled"] == ARRAY_TASKS, ended
    print(
        f"array of {ARRAY_TASKS:,}: accepted in {1000 * accept_s:.0f} ms, {grown_mb:.1f} MiB more, "
        f"cancelled and ended in {1000 * cancel_s:.0f} ms"
    )


def report_chain(client, options):
    def build():
        jobs = [client.submit(NO_OP, hold=True, **options)]
        while len(jobs) < CHAIN_JOBS:
            jobs.append(client.submit(NO_OP, after=jobs[-1], **options))
        return jobs

    jobs, submit_s = timed(build)
    last, run_s = timed(lambda: client.release(jobs[0]) and client.wait(jobs[-1]))
    assert last.state == "succeeded", last
    print(f"chain of {CHAIN_JOBS:,}: submitted in {submit_s:.1f} s, then run in {run_s:.1f} s")


def report_fan_in(client, options, width):
    def run():
        parts = client.submit_many([NO_OP] * width, hold=True, name="part", **options)
        total = client.submit(NO_OP, after=parts, **options)
        client.release(name="part")
        return client.wait(total)

    total, seconds = timed(run)
    assert total.state == "succeeded", total
    print(f"fan-in of {width:,}: {seconds:.1f} s, {1e6 * seconds / width:.0f} us for each job")


@contextmanager
def foreground(site, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*BROKER, "run", *arguments]
    with subprocess.Popen(command, cwd=site.work, env=site.environment(), **pipes) as process:
        yield process
        process.terminate()


def report_keystrokes(site):
    def echo():
        process.stdin.write(b"x")
        process.stdin.flush()
        assert process.stdout.read(1) == b"x"

    times_ms = []
    with foreground(site, "--pty", "cat") as process:
        echo()  # which waits for the job's start
        for _ in range(KEYSTROKES):
            time.sleep(0.005)
            times_ms.append(1000 * timed(echo)[1])
    print(f"keystroke: median {statistics.median(times_ms):.1f} ms, longest {max(times_ms):.1f} ms")


def report_slow_reader(site, on_the_way):
    """`on_the_way` are the processes, besides the client, that could pile the output up."""
    sent = site.work / "sent"
    digest, sizes_mb = hashlib.sha256(), []
    with foreground(site, "sh", "-c", f"head -c {OUTPUT_BYTES} /dev/urandom | tee {sent}") as process:
        process.stdout.peek(1)
        watched = [psutil.Process(process.pid), *on_the_way, *keepers_of(site.folder)]
        for _ in range(OUTPUT_BYTES // 1_000_000 - 5):  # the client is still there to be measured
            sizes_mb.append(resident_mb(each for each in watched if each.is_running()))
            digest.update(process.stdout.read(1_000_000))
            time.sleep(1_000_000 / READ_BYTES_PER_S)
        digest.update(process.stdout.read())
    assert (
        sent.stat().st_size == OUTPUT_BYTES and digest.digest() == hashlib.sha256(sent.read_bytes()).digest()
    )
    print(
        f"{OUTPUT_BYTES / 1e6:.0f} MB to a reader of {READ_BYTES_PER_S / 1e6:.0f} MB/s: whole, "
        f"and all processes together grew by {max(sizes_mb) - sizes_mb[0]:.1f} MiB"
    )


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        PersonalSite(folder, SLOTS) as site,
        site.client() as client,
    ):
        options = {"directory": site.work, "stdout": "/dev/null"}
        report_keystrokes(site)
        report_slow_reader(site, [psutil.Process(site.daemon.process.pid)])
        client.wait(client.submit(NO_OP, **options))  # so that connecting is not timed
        report_array(site, client, options)
        report_chain(client, options)
        for width in FAN_IN_WIDTHS:
            report_fan_in(client, options, width)


if __name__ == "__main__":
    main()
