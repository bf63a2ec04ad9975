"""What became of each job in a replay, and the figures that sum that up."""

from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from broker_daemon.formats.workload import RecordedJob

SHORTEST_COUNTED_RUN_S = 10  # bounds the slowdown of jobs that end at once


class Run(Struct, frozen=True, gc=False):
    job: RecordedJob
    started_ms: int

    @property
    def wait_s(self) -> float:
        return (self.started_ms - self.job.submitted_ms) / 1000

    @property
    def run_s(self) -> float:
        return self.job.run_ms / 1000

    @property
    def bounded_slowdown(self) -> float:
        return max(1.0, (self.wait_s + self.run_s) / max(self.run_s, SHORTEST_COUNTED_RUN_S))


class Figures(NamedTuple):
    """Times are in seconds."""

    name: str
    jobs: int
    bounded_slowdown: float
    mean_wait: float
    max_wait: float
    awrt: float  # the mean time from submission to end, each job weighing its cores times its run time


class SiteResult(NamedTuple):
    """The jobs that were submitted at one site, in the order of submission."""

    name: str
    runs: list[Run]
    refusals: list[str]  # one for each job that the site would not take

    def figures(self) -> Figures:
        runs = self.runs
        return Figures(
            self.name,
            len(runs),
            bounded_slowdown=fmean(run.bounded_slowdown for run in runs),
            mean_wait=fmean(run.wait_s for run in runs),
            max_wait=max(run.wait_s for run in runs),
            awrt=fmean([run.wait_s + run.run_s for run in runs], [run.job.cpus * run.run_s for run in runs]),
        )
