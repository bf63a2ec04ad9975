"""What a site stores, reads back at start, and recalls from history."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from broker_daemon.collector.pages import Saved
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Attempt, Job, Task
from broker_daemon.model.needs import Resources
from broker_daemon.model.reservations import Reservation
from broker_daemon.policies.verdicts import Tally

ReceiptKey = tuple[str, str]  # login and request id
GrantKey = tuple[str, int, int]  # origin, its job id, and the grant's number


class Counters(Struct):
    database: int = 0  # when it was made: tells a backup's own successor from a fresh start
    epoch: int = 0
    next_job_id: int = 1
    next_attempt_id: int = 0
    next_reservation_id: int = 1
    # Attempt ids in [low, high) may have been issued by a daemon whose records are gone.
    forgotten_attempts: list[tuple[int, int]] = []
    local_jobs: int = 0
    peers: dict[str, Tally] = {}
    first_job_since_restore: int = 0
    # For each peer that has answered since then, the earlier jobs that it has under a forgotten grant.
    strays_at: dict[str, set[int]] = {}


class GrantRecord(NamedTuple):
    """What this site made of a peer's grant: a job, or a refusal. It is never deleted."""

    job_id: int | None = None
    refusal: str | None = None
    end: bytes | None = None  # how the job ended, for an origin that asks after its record has gone


class HostRecord(Struct, omit_defaults=True):
    name: str
    capacity: Resources = {}
    journal: str = ""
    drained: str | None = None  # the reason
    unheard_since_job: int = 0  # after a restore, until it reports, it may be running any job below this id
    stray_jobs: tuple[int, ...] = ()  # those of which it runs an attempt that the ledger lacks


class Receipt(NamedTuple):
    """The answer to a request that must take effect only once."""

    fingerprint: int
    answer: bytes
    at_ms: int


class AdminAction(NamedTuple):
    at_ms: int
    admin: str
    operation: str
    request: str


@dataclass
class Snapshot:
    """All that is unfinished."""

    counters: Counters = field(default_factory=Counters)
    jobs: Sequence[Job] = ()  # by ascending id
    tasks: Sequence[Task] = ()
    hosts: Sequence[HostRecord] = ()
    ads: Iterable[Saved] = ()
    shares: bytes | None = None  # what the queue order remembers
    reservations: Sequence[Reservation] = ()  # with finished ones, while quotas remember them


@dataclass(slots=True)
class Changes:
    """One commit. The records are the core's own, so they must be written before its next turn."""

    counters: Counters | None = None
    new_jobs: list[Job] = field(default_factory=list)  # these are among `jobs` too
    jobs: list[Job] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    ended_attempts: list[tuple[str, Attempt]] = field(default_factory=list)  # with their owners
    borrowed: list[tuple[str, Attempt]] = field(default_factory=list)  # the same, of our tasks at peers
    hosts: dict[str, HostRecord | None] = field(default_factory=dict)
    attachments: dict[str, bytes] = field(default_factory=dict)
    ads: list[Saved] = field(default_factory=list)
    receipts: dict[ReceiptKey, Receipt] = field(default_factory=dict)
    grants: dict[GrantKey, GrantRecord] = field(default_factory=dict)
    reservations: dict[int, Reservation] = field(default_factory=dict)
    admin_actions: list[AdminAction] = field(default_factory=list)


class Which(Enum):
    """Which ended tasks of a job to recall."""

    NONE = "none"
    UNSUCCESSFUL = "unsuccessful"
    ALL = "all"


class Recall(NamedTuple):
    job_id: int
    which: Which = Which.NONE
    among: Indices | None = None


@dataclass(slots=True)
class History:
    """What the driver read from the store for one turn. What is absent does not exist."""

    jobs: dict[int, Job] = field(default_factory=dict)
    tasks: dict[int, dict[int, Task]] = field(default_factory=dict)
    receipts: dict[ReceiptKey, Receipt] = field(default_factory=dict)
    grants: dict[GrantKey, GrantRecord] = field(default_factory=dict)
    attachments: set[str] = field(default_factory=set)
