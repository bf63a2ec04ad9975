"""A recorded workload: a site's hosts, and the jobs that it was given."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from broker_daemon.model.needs import Resources


class RecordedJob(Struct, frozen=True, gc=False):
    id: str
    submitted_ms: int
    run_ms: int  # known to the simulated host, and to the scheduler only once the job has ended
    time_limit_s: int | None
    cpus: int  # on all its hosts together, as are memory and GPUs
    user: str
    group: str | None = None
    memory_mb: int | None = None
    gpus: int = 0
    hosts: int = 1


@dataclass(frozen=True)
class Workload:
    name: str
    hosts: dict[str, Resources]
    jobs: list[RecordedJob]  # in the order of submission
    left_out: Counter[str] = field(default_factory=Counter)  # by cause, such as "with no run time"

    @property
    def omissions(self) -> str:
        return ", ".join(f"{count:,} {cause}" for cause, count in self.left_out.most_common())
