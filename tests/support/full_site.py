"""A reservation's job on a real site that a stream of short jobs keeps full."""

import time
from typing import NamedTuple

from tests.support.mosquitto import wait_until

DAEMON_TOML = "[planner]\nkill_after_s = 1\n"
_STREAM = 5000


class Opening(NamedTuple):
    late_s: float  # from the window's start until the job's command ran
    restarted_in_time: bool  # or the daemon's own start is part of that
    stream_done: int  # short jobs that had ended by then


def open_a_window(site, cpus, ahead_s, restart):
    place = {"directory": site.work, "stdout": "/dev/null"}
    stamp = site.work / f"began-{time.monotonic_ns()}"
    with site.client() as client:
        stream = client.submit(["sleep", "0.1"], array=f"1-{_STREAM}", time=1, **place)
        wait_until(lambda: client.show(stream).tasks.get("succeeded"), "the stream flows")
        held = client.reserve(cpus=cpus, start=f"+{ahead_s}s", duration="1m")
        job = client.submit(["sh", "-c", f"date +%s.%N > {stamp}"], cpus=cpus, reservation=held.id, **place)
    if restart:
        site.daemon.kill()
        site.daemon.start()
    restarted_in_time = time.time() * 1000 < held.start_ms
    with site.client() as client:
        assert client.wait(job, timeout_s=60).state == "succeeded"
        tasks = client.show(stream).tasks
        assert tasks["pending"]
        client.cancel(stream)
        client.remove_reservation(held.id)
        client.wait(stream, timeout_s=60)
    return Opening(float(stamp.read_text()) - held.start_ms / 1000, restarted_in_time, tasks["succeeded"])
