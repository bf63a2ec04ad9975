"""Distribution: given this peer, is the job kept here? If not, it is offered."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from broker_daemon.policies.transfer import Chain, first_rejection
from broker_daemon.policies.verdicts import Candidate, Peer, SiteView


class DistributionPolicy(Protocol):
    def keeps(self, job: Candidate, peer: Peer, site: SiteView) -> bool: ...


@dataclass(frozen=True)
class ByTransfer:
    transfer: Chain

    def keeps(self, job: Candidate, peer: Peer, site: SiteView) -> bool:
        return first_rejection(self.transfer, job, site) is None


class OfferAll(Struct, frozen=True, forbid_unknown_fields=True):
    """Run a job here only if no peer takes it."""

    def keeps(self, job: Candidate, peer: Peer, site: SiteView) -> bool:
        return False


DISTRIBUTION_POLICIES: Mapping[str, type] = {"standard": ByTransfer, "offer_all": OfferAll}
