"""Between the daemon and a host: orders one way, reports the other.

Either may be lost, repeated or late. Four rules make an attempt start at most once, and at least once:

- A host obeys only orders that name its journal and are newer than all it has obeyed. After a gap
  in their sequence, or a new epoch, it sends a full report.
- It journals an attempt before starting it, and repeats the exit until the daemon says to forget it.
  The daemon never orders an attempt again once it has said so.
- From a full report the daemon orders again what is missing, and stops what should not be running.
- A journal's name changes whenever it may have lost entries: at a reboot, or when its folder is new.
  Attempts that were sent to the old name and have no exit are lost, and never sent again.
"""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from broker_daemon.model.jobs import Item, Launch, Outcome
from broker_daemon.model.needs import Grant, Resources
from broker_daemon.model.principals import Kind
from broker_daemon.protocol.envelope import HOSTS, Answer, Empty, Message, Operation, Problem

ORDERS_CHANNEL = "orders"
CALLS_CHANNEL = "calls"
HEARTBEAT_S = 10  # a host sends a full report at least this often, and the daemon answers each

Int63 = Annotated[int, Meta(ge=0, le=2**62)]


class Start(Struct, omit_defaults=True, gc=False):
    attempt: int
    number: int  # after the first attempt, output is appended
    job_id: int
    index: int | None  # none unless the job is an array
    name: str
    user: str
    launch: Launch
    grants: tuple[Grant, ...]  # the first host runs the command; the others hold their part for steps
    time_limit_s: int | None = None
    enforce_memory: bool = True
    leased: bool = False  # must be gone before the lease runs out, for it is then run elsewhere
    item: Item | None = None
    origin_job_id: int | None = None  # of a job that another site delegated

    @property
    def users_job_id(self) -> int:
        """The id that the job's owner knows, for its variables and file names."""
        return self.job_id if self.origin_job_id is None else self.origin_job_id


class Stop(Struct, array_like=True):
    """TERM, then KILL. An attempt that the host does not know is reported as an exit with no reason."""

    attempt: int
    why: str | None  # for the job's output


class Signal(Struct, array_like=True):
    attempt: int
    number: int
    to_steps: bool


class Orders(Struct, omit_defaults=True):
    epoch: int
    sequence: int  # counts from 1 within an epoch, for each host
    journal: str  # empty while the daemon asks who is there
    lease_from_ms: int = 0  # `clock_ms` of the latest report that the daemon has had
    lease_s: int = 0
    kill_after_s: int = 0  # between TERM and KILL
    report_fully: bool = False  # honoured whichever journal is named
    start: list[Start] = []
    stop: list[Stop] = []
    signal: list[Signal] = []
    limits: list[tuple[int, int]] = []  # attempt and its whole time limit in seconds, where that changed
    forget: list[int] = []
    attachments: dict[str, Raw] = {}  # by digest: an environment is an object, a script a string
    refusal: str | None = None  # why this host is given no work


class Exit(Struct, omit_defaults=True, gc=False):
    """Every process of the attempt has gone from this host."""

    attempt: Int63
    outcome: Outcome
    ago_ms: Int63 = 0  # an age, since clocks differ between hosts
    lease_ended: bool = False  # stopped, or never started, for want of a lease
    host_fault: bool = False  # it failed to launch for a reason of the host's own
    stopped: bool = False  # on a `Stop`, so whatever its exit code it did not finish its work


class Running(Struct, array_like=True):
    attempt: Int63
    job_id: Int63
    index: Int63 | None
    number: Int63
    resources: Resources
    time_limit_s: Int63 | None


class Report(Message):
    journal: Annotated[str, Meta(min_length=1, max_length=128)]
    clock_ms: Int63  # the host's time since boot
    heard: tuple[Int63, Int63] = (0, 0)  # epoch and sequence of the newest orders, whoever they were for
    exits: list[Exit] = []  # in a full report, all that are not yet forgotten
    running: list[Running] | None = None  # present in a full report
    unhealthy: Annotated[str, Meta(max_length=1000)] | None = None  # what the health script said
    leaving: bool = False  # the agent stops; its jobs run on


class JobCall(Message):
    """Something that only a job's host can do, such as reading its output. The daemon relays it.

    The owner and admins may call, and so may a host for an attempt that it holds part of.
    """

    id: str | int
    call: dict[str, Any]
    host: str | None = None  # by default the job's first


class RelayedCall(Answer):
    token: str
    attempt: int
    user: str
    host: str
    ended: bool
    directory: str | None
    stdout: str  # with placeholders filled in
    stderr: str | None
    call: dict[str, Any]


class CallResult(Message):
    token: str
    result: dict[str, Any] | None = None
    error: Problem | None = None


REPORT = Operation(
    "hosts/report",
    "Tell the daemon what runs and what has ended. It is answered by orders, not by a reply.",
    Report,
    Empty,
    {"journal": "3f2a", "clock_ms": 81000, "running": []},
    HOSTS,
)
CALL: Operation[JobCall, dict[str, Any]] = Operation(
    "jobs/call",
    "Ask a job's host for something, such as the job's output.",
    JobCall,
    dict[str, Any],
    {"id": "12", "call": {"type": "read_output", "offset": 0}},
    frozenset({Kind.USER, Kind.HOST}),
)
CALL_RESULT = Operation(
    "hosts/result", "Answer a relayed call.", CallResult, Empty, {"token": "9c1e", "result": {}}, HOSTS
)

OPERATIONS: tuple[Operation[Any, Any], ...] = (REPORT, CALL, CALL_RESULT)
