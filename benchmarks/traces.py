"""How well and how fast the scheduler replays real workloads.

    python benchmarks/traces.py [--scaling] [--perturbed] TRACE.swf.gz...

Where NAME.easy-wait.csv.gz (job_id,wait) lies beside a trace, `fcfs` is compared with those waits.
"""

import argparse
import csv
import gzip
import time
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from msgspec import structs

from broker_daemon.core.settings import SiteSettings
from broker_daemon.formats.swf import read_swf
from broker_daemon.policies.order import DEFAULT_ORDER, ORDERS
from broker_daemon.simulation.replay.driver import replay
from broker_daemon.simulation.replay.results import Run, SiteResult

MEASURES = ("bounded_slowdown", "mean_wait", "max_wait", "awrt")
COARSE_LIMITS_S = (3600, 4 * 3600, 86400, 7 * 86400)


def timed(workload, order):
    began = time.process_time()
    [result] = replay([(workload, SiteSettings(order=ORDERS[order]()))])
    return result, time.process_time() - began


def ratios(result, baseline):
    ours, theirs = result.figures(), baseline.figures()
    return [getattr(ours, measure) / getattr(theirs, measure) for measure in MEASURES]


def show(label, numbers, remark=""):
    print(f"  {label:24}" + "".join(f"{number:18,.3f}" for number in numbers), remark, flush=True)


def compare_with_published(result, path):
    with gzip.open(path, "rt") as file:
        waits = {row["job_id"]: int(row["wait"]) for row in csv.DictReader(file)}
    runs = [Run(run.job, run.job.submitted_ms + 1000 * waits[run.job.id]) for run in result.runs]
    same = sum(ours == theirs for ours, theirs in zip(result.runs, runs, strict=True))
    show("fcfs / published EASY", ratios(result, SiteResult(result.name, runs, [])), f"{same:,} equal waits")


def perturbations(jobs):
    def coarse(job):
        return next((limit for limit in COARSE_LIMITS_S if limit >= job.time_limit_s), job.time_limit_s)

    yield "first half", jobs[: len(jobs) // 2]
    yield "second half", jobs[len(jobs) // 2 :]
    for load in (0.8, 1.05):
        yield (
            f"load x {load}",
            [structs.replace(job, submitted_ms=int(job.submitted_ms / load)) for job in jobs],
        )
    yield "no user ids", [structs.replace(job, user="unknown", group=None) for job in jobs]
    yield "coarse limits", [structs.replace(job, time_limit_s=coarse(job)) for job in jobs]


def show_scaling(workload):
    """A tenth of the trace, and then ten copies of that end to end."""
    part = workload.jobs[: len(workload.jobs) // 10]
    period_ms = max(job.submitted_ms + job.run_ms for job in part) - part[0].submitted_ms
    copies = [
        structs.replace(job, submitted_ms=job.submitted_ms + copy * period_ms)
        for copy in range(10)
        for job in part
    ]
    for order in ORDERS:
        once_s, tenfold_s = (timed(replace(workload, jobs=jobs), order)[1] for jobs in (part, copies))
        print(f"  {order}: ten times the jobs takes {tenfold_s / once_s:.1f} times as long")


def measure(path, options):
    """Returns the default order's slowdown as a part of EASY's."""
    began = time.process_time()
    workload = read_swf(path)
    reading_s = time.process_time() - began
    print(
        f"{f'{workload.name}, {len(workload.jobs):,} jobs':26}" + "".join(f"{name:>18}" for name in MEASURES)
    )
    results = {}
    for order in ("fcfs", DEFAULT_ORDER):
        results[order], replay_s = timed(workload, order)
        show(order, results[order].figures()[2:], f"{reading_s + replay_s:.1f} s of CPU")
    published = path.with_name(f"{workload.name}.easy-wait.csv.gz")
    if published.exists():
        compare_with_published(results["fcfs"], published)
    gains = ratios(results[DEFAULT_ORDER], results["fcfs"])
    show(f"{DEFAULT_ORDER} / fcfs", gains)
    for label, jobs in perturbations(workload.jobs) if options.perturbed else ():
        changed = replace(workload, jobs=jobs)
        show(f"  {label}", ratios(timed(changed, DEFAULT_ORDER)[0], timed(changed, "fcfs")[0]))
    if options.scaling:
        show_scaling(workload)
    return gains[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--scaling", action="store_true", help="time ten times the jobs")
    parser.add_argument("--perturbed", action="store_true", help="compare the orders on altered traces too")
    options = parser.parse_args()
    slowdowns = [measure(path, options) for path in options.traces]
    print(f"Slowdown, {DEFAULT_ORDER} / fcfs, as a geometric mean: {geometric_mean(slowdowns):.3f}")


if __name__ == "__main__":
    main()
