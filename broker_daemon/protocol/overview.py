"""Summaries for a dashboard. No answer grows with the number of jobs."""

from typing import Annotated, Any

from msgspec import Meta

from broker_daemon.model.jobs import State
from broker_daemon.protocol.envelope import Answer, Empty, Message, Operation
from broker_daemon.protocol.peers import PeerStatus
from broker_daemon.protocol.site import HostState, HostStatus

KEPT_S = 8 * 86400  # how far back trends and charts reach
MAX_ROWS = 100
MAX_LEVELS = 8

Time = Annotated[int, Meta(ge=0, le=2**53)]
Attribute = Annotated[str, Meta(min_length=1, max_length=256)]


class LongestWait(Answer):
    id: str
    name: str
    owner: str
    submitted_ms: int


class Overview(Answer):
    site: str
    you: str
    now_ms: int
    hosts: dict[HostState, int]
    total: dict[str, int]  # of the hosts that are not down
    used: dict[str, int]
    tasks: dict[State, int]  # unfinished ones
    users: dict[str, dict[State, int]]  # those with the most tasks
    unavailable: list[HostStatus]  # the first few hosts that are down, then those that are drained
    out_of_contact: int  # tasks that run on such hosts as cannot be heard
    longest_wait: LongestWait | None
    degraded_reservations: int
    closed_peers: list[PeerStatus]  # unreachable, or refusing our jobs


class Period(Message):
    period_s: Annotated[int, Meta(ge=60, le=KEPT_S)] = 3600  # up to now


class Point(Answer):
    """The steps from `at_ms` on. Amounts are means, and events are totals."""

    at_ms: int
    cpus: float
    cpus_used: float
    memory_mb: float
    memory_mb_used: float
    gpus: float
    gpus_used: float
    running: float
    pending: float
    held: float
    started: int  # first attempts
    waited_s: float  # by all of them together, from submission
    longest_wait_s: float
    succeeded: int
    failed: int


class Trend(Answer):
    step_ms: int
    points: list[Point]  # none for the times when the daemon was down
    since_ms: int | None  # the oldest sample that the site has


class HostChoice(Message):
    """A page of the hosts that meet every condition, in the order of their hierarchy."""

    where: Annotated[str, Meta(max_length=4096)] | None = None  # a ClassAd constraint
    states: tuple[HostState, ...] = ()
    # The attributes to group by, outermost first; by default the planner's topology.
    levels: Annotated[tuple[Attribute, ...], Meta(max_length=MAX_LEVELS)] = ()
    within: Annotated[tuple[str, ...], Meta(max_length=MAX_LEVELS)] = ()  # a value for each outer level
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_ROWS)] = 50


class HostRow(Answer):
    host: HostStatus
    path: tuple[str, ...]  # its value at each level, or "" where it has none


class HostGroup(Answer):
    value: str
    hosts: dict[HostState, int]
    cpus: int
    cpus_used: int
    tiles: str  # for each host: x if down, d if drained or draining, else 0 (idle) to 4 (full)


class HostMap(Answer):
    levels: tuple[str, ...]
    matching: int
    rows: list[HostRow]
    groups: list[HostGroup]  # at the first level that `within` leaves open, or else one for all
    groups_left_out: int


class ChartWindow(HostChoice, kw_only=True):
    from_ms: Time
    until_ms: Time


class Bar(Answer, omit_defaults=True, gc=False):
    """Tasks on one host. Those that a chart could not tell apart are one bar."""

    host: str
    state: State  # `pending` is a planned start
    start_ms: int
    end_ms: int | None  # by its time limit, unless it has ended; none is endless
    cpus: float  # on average over the bar
    tasks: int = 1
    id: str | None = None  # none when they are of several jobs
    name: str | None = None
    owner: str | None = None
    reservation: int | None = None  # that it runs in


class Reserved(Answer, gc=False):
    """One window of a reservation, on one host."""

    host: str
    start_ms: int
    end_ms: int
    cpus: int
    id: int
    name: str | None
    owner: str
    is_maintenance: bool
    is_degraded: bool


class Chart(Answer):
    levels: tuple[str, ...]
    matching: int
    rows: list[HostRow]
    bars: list[Bar]
    reserved: list[Reserved]
    is_partial: bool  # the window holds too much, so some ended jobs or reservations are missing


OVERVIEW = Operation("site/overview", "Sum up the site, and what needs attention.", Empty, Overview, {})
TREND = Operation(
    "site/trend", "Give use, queue depth and waits over time.", Period, Trend, {"period_s": 3600}
)
HOST_MAP = Operation("hosts/map", "Group hosts by hierarchy.", HostChoice, HostMap, {"levels": ["rack"]})
CHART = Operation(
    "hosts/chart",
    "Give what ran, runs and is planned on a page of hosts.",
    ChartWindow,
    Chart,
    {"from_ms": 1_800_000_000_000, "until_ms": 1_800_003_600_000},
)

OPERATIONS: tuple[Operation[Any, Any], ...] = (OVERVIEW, TREND, HOST_MAP, CHART)
