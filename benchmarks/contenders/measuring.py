"""What the contenders share. Only the standard library, since each runs in its scheduler's own environment.

A contender measures one round, and prints its figures as a JSON object.
"""

import json
import re
import statistics
import subprocess
import time
from pathlib import Path

SLOTS = 16
DRAINED_JOBS = 2000
WAITING_JOBS = 100_000
LISTED_JOBS = 10_000


def seconds(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def median_ms(work, *arguments, times, pause_s=0.0):
    samples = []
    for number in range(times):
        time.sleep(pause_s * (1 + number / times))  # uneven, so as not to fall in step with a timer
        samples.append(seconds(work, *arguments))
    return 1000 * statistics.median(samples)


def run(*command, **options):
    return subprocess.run(command, check=True, text=True, capture_output=True, **options).stdout


def poll(is_done, every_s, patience_s=600):
    deadline = time.monotonic() + patience_s
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not done after {patience_s} s")
        time.sleep(every_s)


def resident_mb(process_id):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())[1]) / 1024


def report(figures):
    print(json.dumps(figures))
