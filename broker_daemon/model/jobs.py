"""The records of a job: what was asked, and how far each task has come.

Every job is a set of tasks; one that is not an array has the single task 0. A task
gets a record of its own only when something happens to it alone.
"""

from enum import StrEnum

from msgspec import Struct

from broker_daemon.model.ids import task_id
from broker_daemon.model.indices import ONLY_TASK, Indices
from broker_daemon.model.needs import Grant, Needs, Resources

DEFAULT_OUTPUT = "broker-%j.out"


class State(StrEnum):
    HELD = "held"
    PENDING = "pending"
    DELEGATED = "delegated"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ENDED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})
UNFINISHED = tuple(state for state in State if state not in ENDED)


class Reason(StrEnum):
    """Why a task ended."""

    EXIT = "exit"
    SIGNAL = "signal"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    HOST_LOST = "host_lost"
    LAUNCH_FAILED = "launch_failed"
    DEPENDENCY = "dependency"


class Condition(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"
    ANY = "any"
    EACH = "each"  # each task waits for the success of the task with its own index


class Dependency(Struct, frozen=True, array_like=True, gc=False):
    condition: Condition
    job_id: int
    index: int | None = None

    def __str__(self) -> str:
        return f"{self.condition}:{task_id(self.job_id, self.index)}"


class EarlySignal(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """A signal sent ahead of the time limit, so that the job can save its work."""

    number: int
    before_s: int
    to_steps: bool = False  # to the processes that `exec` started, in place of the job's first process


class Launch(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """How to start a task. Strings are in the form of `ostext`; paths and `variables` are templates."""

    command: tuple[str, ...] = ()  # with a script, its arguments
    script: str | None = None  # the digest of an attachment, as are `environment` and `items`
    environment: str | None = None  # none gives a login's basic variables
    items: str | None = None
    variables: tuple[tuple[str, str], ...] = ()
    directory: str | None = None  # none is the user's home
    stdout: str = DEFAULT_OUTPUT
    stderr: str | None = None  # none joins stdout
    stdin: str | None = None
    append: bool = False
    umask: int = 0o022
    early_signal: EarlySignal | None = None
    interactive: bool = False  # only holds resources for the steps of a client, and ends with that client


class Item(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What sets one task of an array apart from the others."""

    arguments: tuple[str, ...] = ()  # added to the command
    variables: dict[str, str] = {}
    stdout: str | None = None
    stderr: str | None = None
    stdin: str | None = None


class JobSpec(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    name: str
    needs: Needs
    launch: Launch
    array: Indices | None = None
    max_running: int | None = None
    priority: int = 0
    after: tuple[Dependency, ...] = ()
    retries: int = 0
    retry_memory_factor: float = 1.0  # growth after each attempt that ran out of memory
    sites: tuple[str, ...] = ()  # peers that may run it, or "any"
    notify: bool = False


class Outcome(Struct, frozen=True, omit_defaults=True, gc=False):
    reason: Reason | None = None  # none for a task that was cancelled before it started
    exit_code: int | None = None
    signal: int | None = None
    message: str | None = None
    cpu_ms: int = 0
    peak_memory_kb: int = 0


class Stopping(StrEnum):
    """What becomes of a task once the attempt that is being stopped has gone."""

    CANCEL = "cancel"
    REQUEUE = "requeue"


class Attempt(Struct, omit_defaults=True):
    id: int  # unique in the site; a report on any other id is fenced off
    number: int  # counts from 1 within the task
    grants: tuple[Grant, ...]  # the command runs on the first
    started_ms: int
    time_limit_s: int | None = None
    weight: float = 0.0  # what the match cost, for accounting
    hosts_left: tuple[str, ...] = ()  # those that have not yet reported the attempt gone
    stopping: Stopping | None = None
    outcome: Outcome | None = None
    excused: bool = False  # it failed through no fault of the job, so another attempt is free
    unconfirmed: bool = False  # known only from a backup, so it must never be ordered again
    ended_ms: int | None = None


class Loan(Struct, omit_defaults=True):
    """A task as its origin knows it once it is granted to a peer."""

    site: str
    number: int  # of the grant; unique in the origin
    granted_ms: int
    history: int = 0  # of the peer's records when it accepted
    stopping: Stopping | None = None
    job_id: int | None = None  # the peer's own, once it has confirmed the grant
    is_held: bool = False  # there
    started_ms: int | None = None  # this and the rest are of its latest attempt there
    account: str = ""
    hosts: tuple[str, ...] = ()
    held: Resources = {}


class Origin(Struct, frozen=True, gc=False):
    """Where a foreign job came from."""

    site: str
    user: str  # as that site names them
    job_id: int
    number: int  # of the grant


class Task(Struct, omit_defaults=True):
    job_id: int
    index: int
    state: State
    attempt: Attempt | None = None  # the latest
    earlier: tuple[Attempt, ...] = ()  # the few before it
    loan: Loan | None = None  # if it last went to a peer
    outcome: Outcome | None = None
    ended_ms: int | None = None
    retries_used: int = 0
    not_before_ms: int = 0  # back-off after a failure
    memory_mb: int | None = None  # replaces the job's after running out of memory


class Job(Struct, omit_defaults=True, gc=False):
    id: int
    owner: str
    spec: JobSpec
    submitted_ms: int
    groups: tuple[str, ...] = ()  # the owner's
    priority_by_admin: bool = False  # then it ranks against everyone's jobs, not only the owner's
    state: State = State.PENDING
    held: bool = False  # of `unstarted`; a task with a record has its own state
    note: str | None = None  # why it is held, when nobody asked for that
    unstarted: Indices = ONLY_TASK  # tasks that wait and have no record
    skipped: Indices = ()  # tasks that were cancelled and have no record
    awaited: tuple[Dependency, ...] = ()  # what `spec.after` still lacked at submission
    origin: Origin | None = None  # of a foreign job
    running: int = 0
    delegated: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    cpu_ms: int = 0  # of an array: the sum over its ended tasks
    peak_memory_kb: int = 0  # of an array: the most that any task has used
    started_ms: int | None = None
    ended_ms: int | None = None
    outcome: Outcome | None = None  # of the first task that did not succeed, or else of the last task

    @property
    def indices(self) -> Indices:
        return self.spec.array or ONLY_TASK

    def id_of(self, index: int) -> str:
        return task_id(self.id, index if self.spec.array else None)
