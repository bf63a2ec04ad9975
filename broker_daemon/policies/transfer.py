"""Transfer: one rule for both sides of delegation. Allow means "run it here".

A peer's job is then taken, and a local job is kept.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from broker_daemon import classad
from broker_daemon.policies.verdicts import ALLOW, Candidate, Reject, SiteView, Verdict


class Rule(Protocol):
    """An acceptance or a transfer policy."""

    def check(self, job: Candidate, site: SiteView) -> Verdict: ...


Chain = Sequence[tuple[str, Rule]]


def first_rejection(chain: Chain, job: Candidate, site: SiteView) -> tuple[str, Reject] | None:
    for name, policy in chain:
        verdict = policy.check(job, site)
        if isinstance(verdict, Reject):
            return name, verdict
    return None


class Always(Struct, frozen=True, forbid_unknown_fields=True):
    """Take everything, and offer nothing."""

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        return ALLOW


class Fitting(Struct, frozen=True, forbid_unknown_fields=True):
    """Its cores fit beside those of all running and waiting jobs."""

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        fits = site.cores(job) <= site.free_cores - site.queued_cores
        return ALLOW if fits else Reject("Its cores do not fit beside the running and waiting jobs.")


class StartsNow(Struct, frozen=True, forbid_unknown_fields=True):
    def check(self, job: Candidate, site: SiteView) -> Verdict:
        return ALLOW if site.starts_now(job) else Reject("It cannot start now without delaying another job.")


class Expression(Struct, frozen=True, forbid_unknown_fields=True):
    """A ClassAd expression over the job's shape and the site's load."""

    allow: str
    reason: str = "The site's rule is not true for it."

    def __post_init__(self) -> None:
        classad.parse(self.allow)

    def check(self, job: Candidate, site: SiteView) -> Verdict:
        value = classad.evaluate(classad.parse(self.allow), _attributes(job, site), now_s=site.now_s)
        return ALLOW if classad.is_true(value) else Reject(self.reason)


def _attributes(job: Candidate, site: SiteView) -> dict[str, Any]:
    cores, size, limit_s = site.cores(job), site.size, site.longest_limit_s(job)
    # The job's own come first, so that they cannot stand in for the others.
    return {name.lower(): classad.parse_value(text) for name, text in job.needs.attributes} | {
        "owner": job.owner,
        "groups": list(job.groups),
        "origin": job.origin,
        "queue": job.needs.queue,
        "tasks": job.tasks,
        "requestcpus": cores,
        "requestmemory": job.needs.memory_mb or (job.needs.memory_per_cpu_mb or 0) * cores or None,
        "requestgpus": job.needs.gpus,
        "timelimit": limit_s,
        "size": size,
        "freecpus": site.free_cores,
        "rwp": site.queued_cores / size if size else None,
        "rjp": 100 * cores / size if size else None,
        "jsa": None if limit_s is None else limit_s * cores,
    }


TRANSFER_POLICIES: Mapping[str, type] = {
    "starts_now": StartsNow,
    "fitting": Fitting,
    "expression": Expression,
    "dummy": Always,
}
