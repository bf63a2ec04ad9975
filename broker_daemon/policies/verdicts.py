"""What a policy is shown, and what it may answer."""

from dataclasses import dataclass
from typing import Protocol

from broker_daemon.model.needs import Needs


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

    owner: str
    groups: tuple[str, ...]
    needs: Needs
    tasks: int


class SiteView(Protocol):
    """What a policy may ask of its site. Nothing here changes the site."""

    @property
    def name(self) -> str: ...

    def unfinished_jobs(self, owner: str) -> int:
        """An array counts once."""

    def never_fits(self, job: Candidate) -> str | None:
        """Why no hosts ever seen, up or down, could hold the job. None also while there are no hosts."""

    def longest_limit_s(self, job: Candidate) -> int | None:
        """The time limit, or the longest of them for a job with alternatives."""
