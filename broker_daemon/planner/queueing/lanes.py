"""Lanes of like jobs, and an index of them that saves a pass from looking at every one."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter

from broker_daemon.model.needs import Needs
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.competition import Competition
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.placement.floors import Floor, floor_of
from broker_daemon.planner.placement.shapes import Shape
from broker_daemon.planner.steps import Steps

MOST_INDEXED_IN_A_PASS = 1000  # or after any change of a host, no job would start until all were done

_job_id = attrgetter("job_id")
LaneKey = tuple[Needs, str, tuple[str, ...], int, bool]
Entry = tuple[int, float, int, "Lane"]  # sorts by an admin's priority, the order's key, the job id


class Lane:
    """Jobs of one user that are alike to the planner. They start in the order of their ids."""

    __slots__ = (
        *("_first", "_jobs", "competition", "entry", "failed_at", "floor"),
        *("head", "key", "owner", "priority", "shape", "tier"),
    )

    def __init__(self, key: LaneKey, shape: Shape, job: Waiting) -> None:
        self.key = key
        self.shape = shape
        self.owner = job.owner
        self.tier = -job.priority if job.by_admin else 0
        self.priority = 0 if job.by_admin else job.priority  # among the owner's lanes
        self.head: Waiting | None = job
        self._jobs = [job]
        self._first = 0  # taking jobs off the front of a long list one at a time would be slow
        self.entry: Entry | None = None
        self.failed_at = -1  # the cluster's count of openings when the lane last did not fit
        self.floor: Floor | None = None  # this and the next are set while it is in the index
        self.competition: Competition | None = None

    def __lt__(self, other: "Lane") -> bool:
        """A job that moves to another lane has an entry in both for a moment. Their order does not matter."""
        return False

    def __iter__(self) -> Iterator[Waiting]:
        return (self._jobs[index] for index in range(self._first, len(self._jobs)))

    def add(self, job: Waiting) -> None:
        if self.head and job.job_id < self._jobs[-1].job_id:
            insort(self._jobs, job, self._first, key=_job_id)
        else:
            self._jobs.append(job)
        self.head = self._jobs[self._first]

    def remove(self, job: Waiting) -> None:
        if job is not self.head:
            del self._jobs[self._first + self.jobs_before(job.job_id)]
            return
        self._first += 1
        if 2 * self._first >= len(self._jobs):
            del self._jobs[: self._first]
            self._first = 0
        self.head = self._jobs[self._first] if self._jobs else None

    def jobs_before(self, job_id: int) -> int:
        return bisect_left(self._jobs, job_id, self._first, key=_job_id) - self._first

    def job_of_task(self, position: int) -> Waiting | None:
        for job in self:
            position -= job.count
            if position < 0:
                return job
        return None


def lane_key(job: Waiting) -> LaneKey:
    return job.needs, job.owner, job.groups, job.priority, job.by_admin and job.priority != 0


class LaneIndex:
    """The lanes by floor and by competition. Both depend on the hosts, and are worked out when needed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.by_floor: dict[Floor, dict[Lane, None]] = {}
        self.competitions: Counter[Competition] = Counter()  # how many lanes that are not due
        self.due: dict[Lane, None] = {}  # lanes that are new, or were indexed for other hosts

    def outdate(self, lanes: Iterable[Lane]) -> None:
        """All the lanes, when the hosts have changed. Their old floors serve until they have new ones."""
        self.due.update(dict.fromkeys(lanes))
        self.competitions.clear()

    def catch_up(self) -> Steps[bool]:
        """Returns whether that was all."""
        is_all = len(self.due) <= MOST_INDEXED_IN_A_PASS
        for lane in list(islice(self.due, MOST_INDEXED_IN_A_PASS)):
            self.refresh(lane)
            if self._cluster.work_left < 0:
                yield
        return is_all

    def refresh(self, lane: Lane) -> None:
        if lane in self.due:
            self.remove(lane)
            lane.floor = floor_of(self._cluster, lane.shape)
            lane.competition = lane.shape.competition(self._cluster)
            self.by_floor.setdefault(lane.floor, {})[lane] = None
            self.competitions[lane.competition] += 1
            self._cluster.work_left -= 10

    def remove(self, lane: Lane) -> None:
        if lane.floor:
            del self.by_floor[lane.floor][lane]
            if not self.by_floor[lane.floor]:
                del self.by_floor[lane.floor]
        if lane in self.due:
            del self.due[lane]
        elif lane.competition:
            self.competitions[lane.competition] -= 1
            if not self.competitions[lane.competition]:
                del self.competitions[lane.competition]
        lane.floor = lane.competition = None
