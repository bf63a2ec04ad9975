"""No scheduler at all: a Python loop that keeps the same processes running, and the bare imports."""

import os
import subprocess
import sys

from measuring import DRAINED_JOBS, SLOTS, median_ms, report, run, seconds


def drain():
    running = {}
    for number in range(DRAINED_JOBS + SLOTS):
        if number >= SLOTS:
            process_id, status = os.wait()
            running.pop(process_id).returncode = status
            assert status == 0
        if number < DRAINED_JOBS:
            process = subprocess.Popen(["/bin/true"])
            running[process.pid] = process


rate = DRAINED_JOBS / seconds(drain)
imports_ms = median_ms(run, sys.executable, "-c", "import typer, aiomqtt, orjson, msgspec", times=15)
report({"drain_array": rate, "drain_separate": rate, "command": imports_ms})
