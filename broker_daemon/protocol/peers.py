"""Between a job's origin and a peer that may run it. Both ways use the origin's login at the peer.

Offers and accepts bind nobody and are not stored. A grant does: the origin commits it before sending
it, and repeats it until the peer answers. The peer commits what it made of each grant, a job or a
refusal, and gives that same answer to every repeat. Only a refusal returns a task to its origin.
"""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from broker_daemon.model.jobs import Outcome, State
from broker_daemon.model.needs import Grant
from broker_daemon.model.principals import Kind
from broker_daemon.protocol.agents import Int63
from broker_daemon.protocol.envelope import Answer, Empty, Message, Operation
from broker_daemon.protocol.jobs import Ids, Name, Offer, Steered, Wants

MAX_ENTRIES = 500  # in each list of a message
MAX_OFFERED_TASKS = 256

Text = Annotated[str, Meta(max_length=4000)]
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
    user: Name
    offer: Offer  # its script and environment are digests of `attachments`
    session: Int63 = 0


class Follow(Struct, array_like=True):
    """Asks for news of a grant. One that the peer has never seen is refused for good."""

    job_id: Int63
    number: Int63
    stop: bool = False


class FromOrigin(Message):
    hello: bool = False  # asks for the peer's ad
    wants_room: bool = False  # tasks wait that the peer could take, so it should say when it has room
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


class Decline(Struct, array_like=True):
    session: Int63
    reason: Text
    never_fits: bool = False


class News(Struct, omit_defaults=True):
    """What became of a grant: a refusal, or a job."""

    job_id: Int63
    number: Int63
    refusal: Text | None = None
    peer_job_id: Int63 | None = None
    state: State = State.PENDING
    grants: tuple[Grant, ...] = ()
    started_ago_ms: Int63 | None = None
    ended_ago_ms: Int63 = 0
    outcome: Outcome | None = None
    core_s: Annotated[float, Meta(ge=0, le=1e15)] = 0.0


class FromPeer(Message):
    ad: SiteAd | None = None  # also means that it may have room
    has_restarted: bool = False
    refusal: Text | None = None  # why it takes nothing from this site
    accepts: Annotated[list[Accept], _Entries] = []
    declines: Annotated[list[Decline], _Entries] = []
    news: Annotated[list[News], _Entries] = []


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

OPERATIONS: tuple[Operation[Any, Any], ...] = (ASK, TELL, LIST_PEERS, RECLAIM)
