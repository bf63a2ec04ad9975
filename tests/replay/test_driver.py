import csv
import gzip
from dataclasses import replace

import pytest

from broker_daemon.core.settings import SiteSettings
from broker_daemon.formats.swf import read_swf
from broker_daemon.model.errors import BrokerError
from broker_daemon.policies.order import ORDERS
from broker_daemon.simulation.replay.driver import replay
from broker_daemon.simulation.replay.workloads import aligned
from tests.support.needs import shared_data
from tests.support.workloads import DAY, HOUR, job, starts, workload


def replayed(*workloads, order="fcfs", **options):
    return replay([(each, SiteSettings(order=ORDERS[order]())) for each in workloads], **options)


@pytest.mark.parametrize("name", ["KTH-SP2", "CTC-SP2", "SDSC-SP2"])
def test_fcfs_gives_the_published_waits_of_easy(name):
    folder = shared_data("traces")
    trace = read_swf(folder / f"{name}.swf.gz")
    [result] = replayed(replace(trace, jobs=trace.jobs[:4000]))
    with gzip.open(folder / f"{name}.easy-wait.csv.gz", "rt") as file:
        published = {row["job_id"]: int(row["wait"]) for row in csv.DictReader(file)}
    # What started later might have met jobs from beyond the cut.
    waits = {run.job.id: run.wait_s for run in result.runs if run.started_ms < trace.jobs[4000].submitted_ms}
    assert len(waits) > 3800
    assert waits == {each: published[each] for each in waits}


def test_the_default_order_beats_easy_on_a_real_trace():
    trace = read_swf(shared_data("traces") / "KTH-SP2.swf.gz")
    part = replace(trace, jobs=trace.jobs[:10_000])
    easy, fair = (replayed(part, order=order)[0].figures() for order in ("fcfs", "fair"))
    assert fair.bounded_slowdown <= 0.7 * easy.bounded_slowdown
    assert fair.mean_wait <= easy.mean_wait
    assert fair.max_wait <= 1.5 * easy.max_wait
    assert fair.awrt <= 1.2 * easy.awrt


def test_the_figures_follow_their_definitions():
    jobs = [job(1, run=100, cpus=4), job(2, at=10, run=2, cpus=4), job(3, at=12, run=30, cpus=2)]
    [result] = replayed(workload(jobs))
    awrt = (400 * 100 + 8 * 92 + 60 * 120) / 468
    assert result.figures() == pytest.approx(("lab", 3, (1 + 9.2 + 4) / 3, 60, 90, awrt))


@pytest.mark.parametrize("order", ORDERS)
def test_the_scheduler_does_not_see_a_run_time_before_the_end(order):
    def start_of_the_filler(run, limit):
        jobs = [job("long", cpus=3), job("wide", at=1, cpus=4), job("filler", at=2, run=run, limit=limit)]
        return starts(jobs, order)["filler"]

    assert start_of_the_filler(run=10, limit=HOUR // 2) == 2
    assert start_of_the_filler(run=10, limit=DAY) == start_of_the_filler(run=DAY, limit=DAY) == 2 * HOUR


def test_a_job_on_several_hosts_holds_and_frees_them_all():
    hosts = {name: {"cpus": 2, "memory": 4096, "gpus": 1} for name in ("n1", "n2")}
    jobs = [
        job("even", cpus=4, hosts=2, memory_mb=2048, gpus=2),
        job("uneven", at=1, cpus=3, hosts=2),
        job("large", at=2, memory_mb=4096, gpus=1),
    ]
    assert starts(jobs, "fcfs", hosts=hosts) == {"even": 0, "uneven": HOUR, "large": 2 * HOUR}


def test_a_job_that_the_site_refuses_is_reported_and_not_counted():
    [result] = replayed(workload([job("small"), job("huge", cpus=5)]))
    assert [run.job.id for run in result.runs] == ["small"]
    assert [refusal.partition(":")[0] for refusal in result.refusals] == ["job huge"]
    with pytest.raises(BrokerError, match="refused every job"):
        replayed(workload([job("huge", cpus=5)]))


def test_sites_on_one_clock_give_what_each_gives_alone():
    first = workload([job(n, at=100 * n, cpus=1 + n % 4) for n in range(150)], name="first")
    second = workload([job(n, at=50 * n, run=60 + n, cpus=2) for n in range(300)], name="second")
    progress = []
    assert replayed(first, second, on_progress=progress.append, alone=True) == replayed(first) + replayed(
        second
    )
    assert sum(progress) == 450
    assert len(progress) > 1


def test_traces_are_aligned_cut_to_the_shortest_and_named_apart():
    short = workload([job(1, at=1000), job(2, at=1050)])
    long = workload([job(1, at=7), job(2, at=57), job(3, at=58)])
    first, second = aligned([short, long])
    assert (first.name, second.name) == ("lab", "lab-2")
    assert [each.submitted_ms for each in first.jobs + second.jobs] == [0, 50_000, 0, 50_000]
    assert (first.omissions, second.omissions) == ("", "1 after the period that all traces cover")
