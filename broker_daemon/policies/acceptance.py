"""Acceptance: does this site take the job at all?"""

from collections.abc import Mapping
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from broker_daemon.model.units import format_duration, parse_duration_s
from broker_daemon.policies.verdicts import ALLOW, Candidate, Reject, SiteView, Verdict


class AcceptancePolicy(Protocol):
    def check(self, job: Candidate, site: SiteView) -> Verdict: ...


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


ACCEPTANCE_POLICIES: Mapping[str, type] = {"fits": Fits, "queue_limit": QueueLimit, "time_limit": TimeLimit}
