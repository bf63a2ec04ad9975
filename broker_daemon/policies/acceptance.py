"""Acceptance: does this site take the job at all?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from broker_daemon.model.units import format_duration, parse_duration_s
from broker_daemon.policies.transfer import Always, Chain, Expression, StartsNow, first_rejection
from broker_daemon.policies.verdicts import ALLOW, Candidate, Reject, SiteView, Verdict


class Fits(Struct, frozen=True, forbid_unknown_fields=True):
    """Refuse a job that would wait for ever."""

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        reason = site.never_fits(job)
        return Reject(reason) if reason else ALLOW


class QueueLimit(Struct, frozen=True, forbid_unknown_fields=True):
    """Keep one user's runaway loop from filling the daemon's memory."""

    max_jobs: Annotated[int, Meta(ge=0)] = 250_000
    users: dict[str, int] = {}

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        limit = self.users.get(job.owner, self.max_jobs)
        if site.unfinished_jobs(job.owner) < limit:
            return ALLOW
        return Reject(
            f"{job.owner} has reached the limit of {limit:,} unfinished jobs. "
            "Wait for some to end, or submit an array, which counts once."
        )


class TimeLimit(Struct, frozen=True, forbid_unknown_fields=True):
    longest: str

    def __post_init__(self) -> None:
        parse_duration_s(self.longest)

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        asked_s, longest_s = site.longest_limit_s(job), parse_duration_s(self.longest)
        if asked_s is not None and asked_s <= longest_s:
            return ALLOW
        asked = "no time limit" if asked_s is None else f"a time limit of {format_duration(asked_s)}"
        return Reject(
            f"The job has {asked}, and this site allows {format_duration(longest_s)}. Lower --time."
        )


class NoForeignJobs(Struct, frozen=True, forbid_unknown_fields=True):
    def check(self, job: Candidate, site: SiteView) -> Verdict:
        return Reject("This site takes no foreign jobs.") if job.origin else ALLOW


@dataclass(frozen=True)
class Standard:
    """Take every local job, and a foreign one if the transfer rule would run it here."""

    transfer: Chain

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        rejection = first_rejection(self.transfer, job, site) if job.origin else None
        return rejection[1] if rejection else ALLOW


class ForeignShare(Struct, frozen=True, forbid_unknown_fields=True):
    percent: Annotated[float, Meta(ge=0, le=100)]

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        if job.origin and 100 * (site.foreign_cores + site.cores(job)) > self.percent * site.size:
            return Reject(f"Foreign jobs may hold {self.percent:g}% of the site's cores.")
        return ALLOW


ACCEPTANCE_POLICIES: Mapping[str, type] = {
    "fits": Fits,
    "queue_limit": QueueLimit,
    "time_limit": TimeLimit,
    "expression": Expression,
    "standard": Standard,
    "starts_now": StartsNow,
    "foreign_share": ForeignShare,
    "all": Always,
    "no_jobs": NoForeignJobs,
}
