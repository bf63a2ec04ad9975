"""Location: which peers are asked to run the job, and in what order? Every sort is stable."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from broker_daemon.policies.verdicts import Candidate, Peer, SiteView


class LocationPolicy(Protocol):
    def order(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        """Some or all of `peers`, best first."""


class Local(Struct, frozen=True, forbid_unknown_fields=True):
    """Only this site."""

    def order(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        return ()


class AsListed(Struct, frozen=True, forbid_unknown_fields=True):
    def order(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        return peers


class ResponseTime(Struct, frozen=True, forbid_unknown_fields=True):
    """By the mean response time of our jobs there, weighted by their work. Unmeasured peers come first."""

    def order(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        return sorted(
            peers, key=lambda peer: peer.tally.weighted_response_s / (peer.tally.measured_core_s or 1)
        )


class FreeCapacity(Struct, frozen=True, forbid_unknown_fields=True):
    """Most free cores first. A peer that does not say comes before one that has none."""

    def order(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        return sorted(peers, key=lambda peer: -0.5 if peer.ad.free_cpus is None else -peer.ad.free_cpus)


class EstimatedStart(Struct, frozen=True, forbid_unknown_fields=True):
    """By the wait that each peer foresees for a job of this width. Those that do not say come last."""

    def order(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        cores = site.cores(job)

        def wait_s(peer: Peer) -> float:
            return next((seconds for width, seconds in peer.ad.waits or () if width >= cores), math.inf)

        return sorted(peers, key=wait_s)


class Balance(Struct, frozen=True, forbid_unknown_fields=True):
    """Whoever owes us the most work first."""

    def order(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        return sorted(peers, key=lambda peer: peer.tally.borrowed_core_s - peer.tally.lent_core_s)


LOCATION_POLICIES: Mapping[str, type] = {
    "free_capacity": FreeCapacity,
    "estimated_start": EstimatedStart,
    "balance": Balance,
    "metric": ResponseTime,
    "dummy": AsListed,
    "local": Local,
}
