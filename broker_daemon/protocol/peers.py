"""Between a job's origin and a peer that may run it. Both ways use the origin's login at the peer.

Offers and accepts bind nobody and are not stored. A grant does: the origin commits it before sending
it, and repeats it until the peer answers. The peer commits what it made of each grant, a job or a
refusal, and gives that same answer to every repeat. Only a refusal returns a task to its origin.
"""

from enum import StrEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from broker_daemon.model.jobs import Reason
from broker_daemon.model.principals import Kind
from broker_daemon.protocol.agents import Int63, JobCall
from broker_daemon.protocol.envelope import Answer, Empty, Message, Operation
from broker_daemon.protocol.jobs import Ids, Name, Offer, Steered, Wants

MAX_ENTRIES = 500  # in each list of a message
MAX_OFFERED_TASKS = 256
MAX_HOSTS_NAMED = 1000
MAX_ROLL = 100_000
LONGEST_TEXT = 2000

Text = Annotated[str, Meta(max_length=LONGEST_TEXT)]
Seconds = Annotated[float, Meta(ge=0, le=1e18)]
_Entries = Meta(max_length=MAX_ENTRIES)


class Shape(Struct):
    """An offer of like tasks of one user. It holds no command and no environment."""

    session: Int63
    user: Name
    wants: Wants
    tasks: Annotated[int, Meta(ge=1, le=MAX_OFFERED_TASKS)]


class Veto(Struct, array_like=True):
    """No more grants will come of this accept."""

    session: Int63
    is_invalid: bool = False  # the origin knows no such session, as after its expiry


class JobGrant(Struct, omit_defaults=True):
    job_id: Int63
    number: Int63
    history: Int63  # of the accept
    user: Name
    offer: Offer  # its script and environment are digests of `attachments`
    session: Int63 = 0


class Follow(Struct, array_like=True):
    """Asks for news of a grant. One that the peer has never seen is refused for good."""

    job_id: Int63
    number: Int63
    history: Int63
    stop: bool = False


class FromOrigin(Message):
    hello: bool = False  # asks for the peer's ad and totals, and for news of jobs that nobody follows
    has_restarted: bool = False  # asks for news of every unfinished job
    roll_call: Int63 | None = None  # after a restore: asks for a roll, which is to bear this number
    wanted_cpus: Int63 | None = None  # a task this narrow waits, so the peer should say when it has room
    offers: Annotated[list[Shape], _Entries] = []
    vetoes: Annotated[list[Veto], _Entries] = []
    grants: Annotated[list[JobGrant], _Entries] = []
    follows: Annotated[list[Follow], _Entries] = []
    attachments: dict[str, Raw] = {}


class SiteAd(Struct, omit_defaults=True):
    """Only what the site chose to disclose."""

    size: Int63 | None = None  # cores
    free_cpus: Int63 | None = None
    queued_cpus: Int63 | None = None
    waits: Annotated[tuple[tuple[Int63, Int63], ...], Meta(max_length=32)] | None = None  # cores, seconds


class Accept(Struct, array_like=True):
    session: Int63
    tasks: Int63
    # Names the peer's unbroken records, and changes when they are restored or made anew. Under
    # another history the peer cannot know whether it ran a grant, so it neither takes nor refuses it.
    history: Int63
    no_more: Text | None = None  # why it takes fewer than were offered


class Decline(Struct, array_like=True):
    session: Int63
    reason: Text
    never_fits: bool = False


class Run(Struct, array_like=True):
    """The latest attempt."""

    account: Name
    hosts: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=MAX_HOSTS_NAMED)]
    cpus: Int63
    memory_mb: Int63
    gpus: Int63
    started_ago_ms: Int63


class End(Struct, omit_defaults=True):
    state: Literal["succeeded", "failed", "cancelled"]
    reason: Reason | None = None
    exit_code: Annotated[int, Meta(ge=-(2**31), le=2**31)] | None = None
    signal: Annotated[int, Meta(ge=0, le=255)] | None = None
    message: Text | None = None
    cpu_ms: Int63 = 0
    peak_memory_kb: Int63 = 0
    ran_ms: Int63 = 0  # in all its attempts
    ago_ms: Int63 = 0


class News(Struct, omit_defaults=True):
    """What became of a grant: a job of the peer's, a refusal, or with neither, nobody knows."""

    job_id: Int63
    number: Int63
    refusal: Text | None = None
    peer_job_id: Int63 | None = None
    index: Int63 = 0
    is_held: bool = False
    run: Run | None = None
    end: End | None = None


class Totals(Struct, array_like=True):
    """All that the peer has taken from this origin. The origin adopts them, so the two cannot drift apart."""

    tasks: Int63
    core_s: Seconds


class Roll(Struct, array_like=True):
    """Every unfinished grant of the origin's. Unlike news it comes whole, so what it lacks is not there."""

    call: Int63
    grants: Annotated[list[tuple[Int63, Int63]], Meta(max_length=MAX_ROLL)]  # job id and number


class FromPeer(Message):
    has_restarted: bool = False
    has_room: bool = False
    refusal: Text | None = None  # why it takes nothing from this site
    ad: SiteAd | None = None
    totals: Totals | None = None
    roll: Roll | None = None
    accepts: Annotated[list[Accept], _Entries] = []
    declines: Annotated[list[Decline], _Entries] = []
    news: Annotated[list[News], _Entries] = []


class GrantCall(JobCall, kw_only=True):
    """`id` is the peer's. A peer that has lost its records gives ids out again, so the grant must match."""

    number: Int63


class PeerState(StrEnum):
    UP = "up"
    UNREACHABLE = "unreachable"
    REFUSING = "refusing"
    INBOUND = "inbound"  # it may send us jobs, and we have no login there


class PeerStatus(Answer):
    name: str
    state: PeerState
    reason: str | None
    size: int | None
    free_cpus: int | None
    delegated_now: int  # our tasks that are there
    foreign_now: int  # its tasks that are here
    delegated: int  # ever
    foreign: int
    lent_core_s: float  # what its tasks held here
    borrowed_core_s: float


class Peers(Answer):
    site: str
    local: int  # jobs ever submitted here
    peers: list[PeerStatus]


class Reclaim(Message):
    site: Name
    ids: Ids = ()  # none is every task that is there


_SITES = frozenset({Kind.SITE})
ASK = Operation(
    "peers/ask",
    "Offer, grant and follow jobs. It is answered on peers/tell, not by a reply.",
    FromOrigin,
    Empty,
    {"hello": True},
    _SITES,
)
TELL = Operation(
    "peers/tell",
    "A peer's answers and news. It is sent to the origin's login, whose daemon takes it as this request.",
    FromPeer,
    Empty,
    {"ad": {"size": 128}},
    _SITES,
)
CALL_GRANTED: Operation[GrantCall, dict[str, Any]] = Operation(
    "peers/call",
    "As jobs/call, for a job that the caller granted to this site.",
    GrantCall,
    dict[str, Any],
    {"id": "12", "number": 7, "call": {"type": "read_output"}},
    _SITES,
)
LIST_PEERS = Operation("peers/list", "List peer sites, with work lent and borrowed.", Empty, Peers, {})
RECLAIM = Operation(
    "peers/reclaim",
    "Take jobs back from a peer that is gone for good.",
    Reclaim,
    Steered,
    {"site": "lyon"},
    admins_only=True,
    once=True,
)

OPERATIONS: tuple[Operation[Any, Any], ...] = (ASK, TELL, CALL_GRANTED, LIST_PEERS, RECLAIM)
