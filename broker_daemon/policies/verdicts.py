"""What a policy is shown, and what it may answer."""

from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from broker_daemon.model.needs import Needs
from broker_daemon.protocol.peers import SiteAd


@dataclass(frozen=True, slots=True)
class Allow:
    reason: str = "no objection"


@dataclass(frozen=True, slots=True)
class Reject:
    reason: str  # shown to the user, so it names the cause and the remedy


Verdict = Allow | Reject
ALLOW = Allow()


@dataclass(slots=True)
class Candidate:
    """A job as policies see it: its shape, without command or environment."""

    owner: str  # for a foreign job, the local account
    groups: tuple[str, ...]
    needs: Needs
    tasks: int
    sites: tuple[str, ...] = ()  # peers that its owner allows
    origin: str | None = None  # the site that a foreign job comes from


class Tally(Struct, omit_defaults=True):
    """All that has passed between this site and one peer. It moves only with a commit."""

    foreign: int = 0  # tasks taken from it
    delegated: int = 0  # tasks that it took
    lent_core_s: float = 0.0
    borrowed_core_s: float = 0.0
    measured_core_s: float = 0.0  # of our tasks whose end we heard of
    weighted_response_s: float = 0.0  # each one's response time, times its core-seconds


@dataclass(slots=True, eq=False)
class Peer:
    name: str
    tally: Tally
    ad: SiteAd = field(default_factory=SiteAd)


class SiteView(Protocol):
    """What a policy may ask of its site. Nothing here changes the site."""

    @property
    def name(self) -> str: ...

    @property
    def now_s(self) -> int: ...

    @property
    def size(self) -> int:
        """The cores of the hosts that take work."""

    @property
    def free_cores(self) -> int: ...

    @property
    def queued_cores(self) -> int: ...

    @property
    def foreign_cores(self) -> int:
        """Held by foreign jobs, asked for by those that wait, or promised to a peer."""

    def cores(self, job: Candidate) -> int:
        """The fewest that one of its tasks takes."""

    def unfinished_jobs(self, owner: str) -> int:
        """An array counts once."""

    def never_fits(self, job: Candidate) -> str | None:
        """Why no hosts ever seen, up or down, could hold the job, nor any peer that it may go to."""

    def starts_now(self, job: Candidate) -> bool:
        """Whether a task could start here at once, and delay no planned start."""

    def longest_limit_s(self, job: Candidate) -> int | None:
        """The time limit, or the longest of them for a job with alternatives."""
