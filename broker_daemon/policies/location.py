"""Location: which sites should be asked to run the job, and in what order?"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from broker_daemon.policies.verdicts import Candidate, SiteView


class LocationPolicy(Protocol):
    def order(self, job: Candidate, sites: Sequence[str], site: SiteView) -> Sequence[str]:
        """Some or all of `sites`, best first."""


class Local(Struct, frozen=True, forbid_unknown_fields=True):
    """Only this site."""

    def order(self, job: Candidate, sites: Sequence[str], site: SiteView) -> Sequence[str]:
        return [site.name]


LOCATION_POLICIES: Mapping[str, type] = {"local": Local}
