"""The broker with its default settings, which commit with `synchronous=FULL` before every answer."""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measuring import (
    DRAINED_JOBS,
    LISTED_JOBS,
    SLOTS,
    WAITING_JOBS,
    median_ms,
    report,
    resident_mb,
    run,
    seconds,
)

from broker_daemon.client import AsyncClient
from tests.support.sites import ME, ClusterSite, PersonalSite, unix_user

BROKER = str(Path(sys.executable).with_name("broker"))
NO_OP = ["/bin/true"]
CALLERS = 1000
SLOW_SYNC = """
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) { usleep(5000); return syscall(SYS_fsync, file); }
int fdatasync(int file) { usleep(5000); return syscall(SYS_fdatasync, file); }
"""


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def running_figures(client, options):
    async def run_jobs(commands, **more):
        jobs = await client.wait_all(await client.submit_many(commands, **options, **more))
        assert all(job.state == "succeeded" for job in jobs)

    async def run_one():
        assert (await client.wait(await client.submit(NO_OP, **options))).state == "succeeded"

    async def one_job_ms(times, pause_s):
        samples = []
        for _ in range(times):
            await asyncio.sleep(pause_s)
            samples.append(await timed(run_one()))
        return 1000 * statistics.median(samples)

    await run_jobs([NO_OP] * 4 * SLOTS)
    return {
        "one_idle": await one_job_ms(7, 0.4),
        "one_back_to_back": await one_job_ms(100, 0),
        "drain_array": DRAINED_JOBS / await timed(run_jobs([NO_OP], array=f"1-{DRAINED_JOBS}")),
        "drain_separate": DRAINED_JOBS / await timed(run_jobs([NO_OP] * DRAINED_JOBS)),
    }


async def submission_rate(client, options, first, last, callers):
    """Each job differs. They wait, as an endless job holds every slot."""

    async def submit(numbers):
        for number in numbers:
            await client.submit(["/bin/echo", f"sample-{number}"], **options)

    shares = [submit(range(first + caller, last, callers)) for caller in range(callers)]
    return (last - first) / await timed(asyncio.gather(*shares))


def restart(site):
    site.daemon.stop()
    site.daemon.start()
    with site.client() as client:
        assert client.status().tasks["pending"] == WAITING_JOBS


async def measure(site):
    def command(*words):
        run(BROKER, *words, env=site.environment(), cwd=site.work)

    options = {"stdout": "/dev/null", "directory": site.work}
    async with AsyncClient(site.config(), patience_s=60) as client:
        figures = await running_figures(client, options)
        figures["one_command"] = median_ms(
            command, "submit", "--wait", "-o", "/dev/null", "--", *NO_OP, times=7
        )
        figures["command"] = median_ms(command, "status", times=15)
        await client.submit(["sleep", "3600"], cpus=SLOTS, **options)
        figures["submit_serial"] = await submission_rate(client, options, 0, 1000, 1)
        await submission_rate(client, options, 1000, LISTED_JOBS, CALLERS)
        figures["listing"] = median_ms(command, "jobs", "--state", "pending", times=5)
        figures["submit_concurrent"] = await submission_rate(
            client, options, LISTED_JOBS, WAITING_JOBS, CALLERS
        )
    figures["memory"] = resident_mb(site.daemon.process.pid)
    figures["restart"] = seconds(restart, site)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--mosquitto", action="store_true", help="daemon and agent apart, over Mosquitto with TLS"
    )
    parser.add_argument(
        "--slow-disk", action="store_true", help="add 5 ms to every fsync; needs a C compiler"
    )
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if arguments.slow_disk:
            shim = folder / "slow_sync.so"
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=SLOW_SYNC.encode(), check=True
            )
            os.environ["LD_PRELOAD"] = str(shim)
        if arguments.mosquitto:
            user = ME if os.geteuid() else stack.enter_context(unix_user())
            site = stack.enter_context(ClusterSite(folder, user, hosts=["n1"], cpus=SLOTS, tls=True))
        else:
            site = stack.enter_context(PersonalSite(folder, cpus=SLOTS))
        os.environ.pop("LD_PRELOAD", None)  # the services keep it; jobs would inherit it from here
        report(asyncio.run(measure(site)))


main()
