"""Offering, following and steering jobs."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from broker_daemon.model.jobs import DEFAULT_OUTPUT, EarlySignal, Item, Reason, State
from broker_daemon.model.needs import Grant
from broker_daemon.protocol.envelope import Answer, Message, Operation

MAX_IDS = 1000
MAX_PAGE = 5000
MAX_WAIT_S = 60
MAX_SCRIPT_BYTES = 4 * 2**20
ENDED_CHANNEL = "jobs/ended"  # an array of `JobStatus`, to the owner of jobs that asked to be notified

Count = Annotated[int, Meta(ge=0, le=10**9)]
Positive = Annotated[int, Meta(ge=1, le=10**9)]
ReservationId = Annotated[int, Meta(ge=1, le=2**53)]  # a restore can skip billions
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Path = Annotated[str, Meta(min_length=1, max_length=4096)]
Priority = Annotated[int, Meta(ge=-(10**9), le=10**9)]
Ids = Annotated[tuple[str | int, ...], Meta(max_length=MAX_IDS)]  # 123, "123_4" or "123_[1-9]"


class Wants(Message):
    """The resources of a request. A size is MiB or text such as "4G"; a time is seconds or such as "90m"."""

    cpus: Positive | None = None
    memory: Positive | str | None = None
    memory_per_cpu: Positive | str | None = None
    gpus: Count | None = None
    assets: Annotated[dict[Name, Count], Meta(max_length=64)] | None = None
    time: Positive | str | None = None
    resources: Annotated[tuple[Path, ...], Meta(max_length=16)] | None = None
    queue: Name | None = None
    parallel_environment: Name | None = None
    exclusive: bool | None = None
    require: str | None = None
    rank: str | None = None
    attributes: Annotated[dict[Name, Any], Meta(max_length=256)] | None = None  # values as in an ad
    reservation: ReservationId | None = None


class Offer(Wants):
    """A job. It needs a `command`, a `script`, or both: the command is then the script's arguments."""

    command: tuple[str, ...] = ()
    script: str | None = None  # the text itself
    name: Name | None = None
    directory: Path | None = None
    environment: dict[str, str] | str | None = None  # whole, or the digest from an earlier answer
    variables: dict[str, str] | None = None  # set on top of it, with placeholders filled in
    stdout: Path = DEFAULT_OUTPUT
    stderr: Path | None = None
    stdin: Path | None = None
    append: bool = False
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    array: str | None = None  # such as "1-100:2%10"
    items: tuple[Item, ...] | None = None  # one task each, by position in the array
    priority: Priority = 0
    after: Annotated[tuple[str | int, ...], Meta(max_length=100_000)] = ()  # 12, "failure:12", "each:12"
    retries: Annotated[int, Meta(ge=0, le=1000)] = 0
    retry_memory_factor: Annotated[float, Meta(ge=1, le=16)] = 1.0
    early_signal: EarlySignal | None = None
    sites: Annotated[tuple[Name, ...], Meta(max_length=100)] = ()
    hold: bool = False
    interactive: bool = False
    notify: bool = True  # publish the end state on `jobs/ended`


class Accepted(Answer, omit_defaults=True):
    id: str
    notes: tuple[str, ...] = ()  # defaults that the site applied
    environment: str | None = None  # the digest of an environment that was sent whole


class JobStatus(Answer, gc=False):
    """A job, or one task of an array, or the range of its tasks that have not started."""

    id: str
    name: str
    owner: str
    state: State
    reason: Reason | None
    exit_code: int | None
    signal: int | None
    message: str | None  # what went wrong, or what it waits for; only for the owner and admins
    hosts: tuple[str, ...]
    queue: str | None
    cpus: int
    memory_mb: int | None
    gpus: int
    time_limit_s: int | None
    submitted_ms: int
    started_ms: int | None
    ended_ms: int | None
    cpu_ms: int = 0
    peak_memory_kb: int = 0
    tasks: dict[State, int] | None = None  # for an array
    out_of_contact: bool = False
    site: str | None = None  # the peer that it was delegated to
    origin: str | None = None  # the site that a foreign job came from


class AttemptView(Answer):
    number: int
    grants: tuple[Grant, ...]
    started_ms: int
    ended_ms: int | None
    reason: Reason | None
    exit_code: int | None
    message: str | None


class JobDetail(JobStatus):
    """From `command` on, the fields are filled only for the owner and admins."""

    array: str | None = None
    priority: int = 0
    after: tuple[str, ...] = ()
    retries: int = 0
    resources: tuple[str, ...] = ()
    reservation: int | None = None
    provenance: tuple[str, ...] = ()  # the sites that have owned it, in order
    origin_id: int | None = None  # of a foreign job, at its origin
    origin_user: str | None = None
    attempts: tuple[AttemptView, ...] = ()
    command: tuple[str, ...] | None = None
    script: str | None = None
    directory: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    require: str | None = None
    rank: str | None = None
    attributes: dict[str, str] | None = None


class JobFilter(Message):
    """Jobs that meet every condition given."""

    ids: Ids = ()
    owner: Name | None = None
    name: Name | None = None  # may hold * and ?
    states: tuple[State, ...] = ()
    queue: Name | None = None


class ListJobs(JobFilter):
    ended_since_ms: Annotated[int, Meta(ge=0, le=2**62)] | None = None  # leave out what ended earlier
    ended_before_ms: Annotated[int, Meta(ge=0, le=2**62)] | None = None  # of whole jobs and arrays
    submitted_before_ms: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    tasks: bool = False  # an array as its tasks, with those not started folded into one row
    ignore_case: bool = False  # in `name`
    newest_first: bool = False
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = MAX_PAGE
    page: str | None = None  # `next_page` of the answer before
    outlines: bool = False


class JobOutline(Answer, omit_defaults=True, gc=False):
    """What a listing can add to a job's status."""

    priority: int = 0
    max_running: int | None = None
    fewest_hosts: int = 1
    account: str | None = None  # the attribute Account; only for the owner and admins


class JobPage(Answer):
    jobs: list[JobStatus]
    next_page: str | None = None
    outlines: dict[str, JobOutline] = {}  # by the id of a job or whole array; none that has only defaults


class OneJob(Message):
    id: str | int


class Wait(Message):
    """Answered when all have ended, or else after `patience_s`."""

    ids: Ids
    patience_s: Annotated[float, Meta(ge=0, le=MAX_WAIT_S)] = 2.0


class Progress(Answer):
    done: bool
    tasks: int
    tasks_ended: int
    jobs: list[JobStatus]  # once done, one for each id


class Steer(JobFilter):
    """Without `ids`, acts on the caller's unfinished jobs that match, or for an admin on those of `owner`."""

    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] | None = None  # without `ids`: look at only so many jobs
    page: Annotated[int, Meta(ge=0, le=2**62)] | None = None  # `next_page` of the answer before


class Requeue(Message):
    ids: Ids
    only: Literal["failed"] | None = None  # of an array, rerun only the tasks that did not succeed


class SendSignal(Message):
    ids: Ids
    signal: Annotated[int, Meta(ge=1, le=64)]
    to_steps: bool = False


class Steered(Answer, omit_defaults=True):
    changed: int  # jobs
    problems: list[str]  # one for each id that could not be changed
    next_page: int | None = None  # where a request with a `limit` stopped


class Update(Wants, kw_only=True):
    """Changes the fields given. Of a running job only an admin can change anything, and only `time`."""

    id: str | int
    name: Name | None = None
    priority: Priority | None = None


class UsageQuery(Message):
    since_ms: Annotated[int, Meta(ge=0, le=2**62)] = 0
    until_ms: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    owner: Name | None = None


class UserUsage(Answer):
    """Totals over the attempts that ended in the period."""

    owner: str
    tasks: int
    failed: int
    cpu_s_held: float
    cpu_s_used: float
    memory_mb_s_held: float
    memory_mb_s_peak: float
    gpu_s_held: float


class Usage(Answer):
    users: list[UserUsage]


_IDS: dict[str, Any] = {"ids": ["12", "13_4"]}
OFFER = Operation(
    "jobs/offer", "Submit a job.", Offer, Accepted, {"command": ["echo", "hello"], "memory": "1G"}, once=True
)
LIST_JOBS = Operation("jobs/list", "List jobs, a page at a time.", ListJobs, JobPage, {"states": ["running"]})
SHOW_JOB = Operation("jobs/show", "Describe one job or task.", OneJob, JobDetail, {"id": "12"})
WAIT = Operation("jobs/wait", "Wait a while for jobs to end.", Wait, Progress, _IDS)
CANCEL = Operation("jobs/cancel", "Cancel jobs.", Steer, Steered, _IDS, once=True)
HOLD = Operation("jobs/hold", "Keep waiting jobs from starting.", Steer, Steered, _IDS, once=True)
RELEASE = Operation("jobs/release", "Let held jobs start.", Steer, Steered, _IDS, once=True)
REQUEUE = Operation("jobs/requeue", "Run jobs again under the same id.", Requeue, Steered, _IDS, once=True)
SIGNAL = Operation(
    "jobs/signal", "Send running jobs a signal.", SendSignal, Steered, {**_IDS, "signal": 10}, once=True
)
UPDATE = Operation(
    "jobs/update", "Change a job's request.", Update, Steered, {"id": "12", "time": "2h"}, once=True
)
USAGE = Operation("jobs/usage", "Sum up what each user held and used.", UsageQuery, Usage, {"since_ms": 0})

OPERATIONS: tuple[Operation[Any, Any], ...] = (
    *(OFFER, LIST_JOBS, SHOW_JOB, WAIT, USAGE),
    *(CANCEL, HOLD, RELEASE, REQUEUE, SIGNAL, UPDATE),
)
