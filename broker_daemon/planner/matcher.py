"""What the planner needs to know of the hosts' ads. A set of hosts is an integer with one bit for each."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

from broker_daemon.model.needs import Needs, Resources

Ranking = Callable[[int], int]  # of some hosts, those that a job ranks highest


class Match(NamedTuple):
    """Hosts that accept a job, that it accepts, and on which it consumes the same."""

    hosts: int
    consumed: Resources  # no zeros; holds the cores' share of the memory if the job names no size
    weight: float  # the match cost


class Clause(NamedTuple):
    """One conjunct of a job's requirements."""

    text: str
    hosts: int  # those that pass it
    unknown: tuple[tuple[str, str | None], ...] = ()  # attributes that no host has, and likely spellings


class Analysis(NamedTuple):
    clauses: Sequence[Clause]
    refusing: int  # hosts whose own requirements or consumption policy turn the job away


class Matcher(Protocol):
    """`needs` always describes one host's part: it has no `resources` and no site-wide counters."""

    def version(self, now_ms: int) -> int:
        """Changes whenever an earlier answer may have, and only then. Asked once in every pass."""

    def stale_at_ms(self) -> int | None:
        """When answers that read the clock are next due to be renewed, if there are any."""

    def matches(self, needs: Needs, owner: str, now_ms: int) -> Sequence[Match]:
        """Disjoint groups. They may hold hosts that are too small."""

    def ranking(self, needs: Needs, owner: str, now_ms: int) -> Ranking:
        """Good until an ad changes. Ranks have no bearing on `version`, so ask for each placement."""

    def analyse(self, needs: Needs, owner: str, now_ms: int) -> Analysis: ...

    def passing(self, expression: str, now_ms: int) -> int:
        """The hosts in whose ad a ClassAd expression is true."""

    def partition(self, attribute: str) -> Mapping[Hashable, int]:
        """The hosts for each value of an attribute, whatever its letter case. Empty if no host has it."""
