"""A policy of each kind. The fields of each are its parameters in the daemon's settings."""

from collections.abc import Sequence

from msgspec import Struct

from broker_daemon.policies.verdicts import ALLOW, Candidate, Peer, Reject, SiteView, Verdict


class KeepFree(Struct, frozen=True, forbid_unknown_fields=True):
    """Acceptance or transfer: run a job here only if it leaves this many cores free."""

    cores: int

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        if site.free_cores - site.cores(job) >= self.cores:
            return ALLOW
        return Reject(f"This site keeps {self.cores} cores free.")


class Prefer(Struct, frozen=True, forbid_unknown_fields=True):
    """Location: ask these peers first, and leave the others in their order."""

    sites: tuple[str, ...]

    def order(self, job: Candidate, peers: Sequence[Peer], site: SiteView) -> Sequence[Peer]:
        return sorted(peers, key=lambda peer: peer.name not in self.sites)


class KeepNarrow(Struct, frozen=True, forbid_unknown_fields=True):
    """Distribution: offer only jobs that are wider than this."""

    cores: int = 1

    def keeps(self, job: Candidate, peer: Peer, site: SiteView) -> bool:
        return site.cores(job) <= self.cores
