"""Small workloads, written in seconds, and their replay."""

from broker_daemon.core.settings import SiteSettings
from broker_daemon.formats.workload import RecordedJob, Workload
from broker_daemon.policies.order import ORDERS
from broker_daemon.simulation.replay.driver import replay

HOUR = 3600
DAY = 24 * HOUR


def job(name, at=0, run=HOUR, limit=None, cpus=1, user="ann", **more):
    return RecordedJob(str(name), at * 1000, run * 1000, limit or run, cpus, user, **more)


def workload(jobs, cpus=4, name="lab", hosts=None):
    return Workload(name, hosts or {"n1": {"cpus": cpus}}, sorted(jobs, key=lambda each: each.submitted_ms))


def starts(jobs, order="fair", cpus=4, hosts=None, **parameters):
    """The second at which each job starts."""
    [result] = replay([(workload(jobs, cpus, hosts=hosts), SiteSettings(order=ORDERS[order](**parameters)))])
    return {run.job.id: run.started_ms / 1000 for run in result.runs}


def swf_line(number, at=0, run=100, limit=200, cpus=1, allocated=None, user=1, group=-1):
    known = f"{number} {at} -1 {run} {allocated or cpus} -1 -1 {cpus} {limit} -1 1 {user} {group}"
    return known + " -1" * 5 + "\n"
