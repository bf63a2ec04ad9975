"""Policies in the order that the configuration names them."""

from collections.abc import Sequence
from dataclasses import dataclass

from broker_daemon.policies.acceptance import AcceptancePolicy, Fits, QueueLimit
from broker_daemon.policies.location import Local, LocationPolicy
from broker_daemon.policies.verdicts import ALLOW, Candidate, Reject, SiteView, Verdict


@dataclass(frozen=True)
class Chains:
    acceptance: Sequence[tuple[str, AcceptancePolicy]] = (("fits", Fits()), ("queue_limit", QueueLimit()))
    location: Sequence[tuple[str, LocationPolicy]] = (("local", Local()),)

    def accept(self, job: Candidate, site: SiteView) -> Verdict:
        """The first rejection wins, and names its policy."""
        for name, policy in self.acceptance:
            verdict = policy.check(job, site)
            if isinstance(verdict, Reject):
                return Reject(f"Refused by policy {name}: {verdict.reason}")
        return ALLOW

    def locate(self, job: Candidate, sites: Sequence[str], site: SiteView) -> Sequence[str]:
        """Each policy works on what the one before it left."""
        for _, policy in self.location:
            sites = policy.order(job, sites, site)
        return sites
