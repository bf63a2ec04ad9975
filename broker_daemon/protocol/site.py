"""Following and steering the cluster as a whole."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta

from broker_daemon.model.jobs import State
from broker_daemon.protocol.envelope import ANYONE, Answer, Empty, Message, Operation

MAX_HOST_PAGE = 2000

HostNames = Annotated[tuple[str, ...], Meta(min_length=1, max_length=100_000)]


class HostState(StrEnum):
    IDLE = "idle"
    BUSY = "busy"  # runs jobs and has cores left
    FULL = "full"
    DRAINING = "draining"  # takes no jobs, and still runs some
    DRAINED = "drained"
    DOWN = "down"  # no live agent, or no live ad


class ListHosts(Message):
    where: str | None = None  # a ClassAd constraint on the host's ad
    attributes: Annotated[tuple[str, ...], Meta(max_length=32)] = ()  # of the ad, to return
    limit: Annotated[int, Meta(ge=1, le=MAX_HOST_PAGE)] = 500  # more would hold the daemon for long
    page: str | None = None


class HostStatus(Answer):
    name: str
    state: HostState
    reason: str | None  # why it is drained or down
    total: dict[str, int]  # memory is in MiB
    used: dict[str, int]
    jobs: int
    load: float | None
    limits: str | None  # how the host enforces them
    heard_ms: int | None
    attributes: dict[str, Any] = {}


class HostPage(Answer):
    hosts: list[HostStatus]
    next_page: str | None = None


class Drain(Message):
    hosts: HostNames
    reason: Annotated[str, Meta(max_length=1000)] = ""
    lost: bool = False  # they are known to be dead: end their jobs as `host_lost`


class Hosts(Message):
    hosts: HostNames


class QueueScope(Answer):
    hosts: tuple[str, ...]  # names, which may hold * and ?; none means all
    where: str | None  # a ClassAd condition on those hosts
    max_time: int | str | None


class SiteStatus(Answer):
    site: str
    version: str
    you: str  # the caller's login
    is_admin: bool
    now_ms: int
    started_ms: int
    hosts: dict[HostState, int]
    total: dict[str, int]  # of the hosts that are not down
    used: dict[str, int]
    tasks: dict[State, int]  # unfinished ones
    ads: int
    queues: tuple[str, ...] = ()
    queue_scopes: dict[str, QueueScope] = {}
    default_queue: str | None = None
    parallel_environments: tuple[str, ...] = ()


class ListAudit(Message):
    limit: Annotated[int, Meta(ge=1, le=5000)] = 100
    before: Annotated[int, Meta(ge=0, le=2**62)] | None = None  # a `number`


class AuditEntry(Answer):
    number: int
    at_ms: int
    admin: str
    operation: str
    request: str


class Audit(Answer):
    entries: list[AuditEntry]  # newest first


_HOSTS: dict[str, Any] = {"hosts": ["n01"]}
STATUS = Operation("site/status", "Sum up the site.", Empty, SiteStatus, {}, ANYONE)
LIST_HOSTS = Operation("hosts/list", "List hosts, a page at a time.", ListHosts, HostPage, {})
DRAIN = Operation("hosts/drain", "Give hosts no new jobs.", Drain, Empty, _HOSTS, admins_only=True, once=True)
RESUME = Operation("hosts/resume", "Undo a drain.", Hosts, Empty, _HOSTS, admins_only=True, once=True)
FORGET_HOSTS = Operation(
    "hosts/forget", "Forget hosts that are gone for good.", Hosts, Empty, _HOSTS, admins_only=True, once=True
)
AUDIT = Operation("site/audit", "List what admins did.", ListAudit, Audit, {"limit": 20}, admins_only=True)

OPERATIONS: tuple[Operation[Any, Any], ...] = (STATUS, LIST_HOSTS, DRAIN, RESUME, FORGET_HOSTS, AUDIT)
