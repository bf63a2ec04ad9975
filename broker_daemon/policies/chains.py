"""Policies in the order that the configuration names them."""

from collections.abc import Sequence
from dataclasses import dataclass

from broker_daemon.policies.acceptance import Fits, QueueLimit, Standard
from broker_daemon.policies.distribution import ByTransfer, DistributionPolicy
from broker_daemon.policies.location import FreeCapacity, LocationPolicy
from broker_daemon.policies.transfer import Chain, StartsNow, first_rejection
from broker_daemon.policies.verdicts import ALLOW, Candidate, Peer, Reject, SiteView, Verdict

_TRANSFER = (("starts_now", StartsNow()),)


@dataclass(frozen=True)
class Chains:
    acceptance: Chain = (("fits", Fits()), ("queue_limit", QueueLimit()))
    foreign_acceptance: Chain = (("standard", Standard(_TRANSFER)),)  # after `acceptance`
    location: Sequence[tuple[str, LocationPolicy]] = (("free_capacity", FreeCapacity()),)
    distribution: Sequence[tuple[str, DistributionPolicy]] = (("standard", ByTransfer(_TRANSFER)),)

    def accept(self, job: Candidate, site: SiteView) -> Verdict:
        """The first rejection wins, and names its policy."""
        rejection = first_rejection(self.acceptance, job, site)
        if rejection is None and job.origin:
            rejection = first_rejection(self.foreign_acceptance, job, site)
        return Reject(f"Refused by policy {rejection[0]}: {rejection[1].reason}") if rejection else ALLOW

    def locate(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        """Each policy works on what the one before it left."""
        for _, policy in self.location:
            peers = policy.order(job, peers, site)
        return peers

    def keeper(self, job: Candidate, peer: Peer, site: SiteView) -> str | None:
        """The name of the first policy that keeps the job from this peer."""
        return next((name for name, policy in self.distribution if policy.keeps(job, peer, site)), None)
