"""A running Slurm with 16 free CPUs and nothing else to do. It saves its state after it has answered."""

import re

from measuring import DRAINED_JOBS, LISTED_JOBS, median_ms, poll, report, run, seconds


def submit(*options):
    return run("sbatch", "--parsable", "--output=/dev/null", *options, input="#!/bin/true\n").strip()


def completed():
    return int(re.search(r"Jobs completed:\s*(\d+)", run("sdiag"))[1])


def drain():
    submit(f"--array=1-{DRAINED_JOBS}")
    poll(lambda: not run("squeue", "--noheader"), 0.1)


before = completed()
figures = {"drain_array": DRAINED_JOBS / seconds(drain)}
assert completed() - before == DRAINED_JOBS
figures["one_command"] = median_ms(run, "srun", "/bin/true", times=5, pause_s=0.3)
figures["command"] = median_ms(run, "scontrol", "ping", times=15)
held = submit("--hold", f"--array=1-{LISTED_JOBS}")  # one record to Slurm, which flatters its listing
figures["listing"] = median_ms(run, "squeue", "--array", times=5)
run("scancel", held)
report(figures)
