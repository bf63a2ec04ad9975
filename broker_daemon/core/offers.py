"""Taking a job in: defaults, the acceptance chain, the location chain, an id."""

from typing import NamedTuple

from msgspec.structs import replace

from broker_daemon.core.dependencies import Dependencies, parse_dependency, recall_for
from broker_daemon.core.descriptions import needs_from, shared, spec_from
from broker_daemon.core.events import Handlers
from broker_daemon.core.records import Recall
from broker_daemon.core.roster import Roster
from broker_daemon.core.scheduling import Scheduler
from broker_daemon.core.state import SiteState
from broker_daemon.model import indices
from broker_daemon.model.attachments import owner_of
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.indices import ONLY_TASK
from broker_daemon.model.jobs import Job
from broker_daemon.model.needs import Needs
from broker_daemon.model.principals import Caller
from broker_daemon.model.units import format_duration, parse_duration_s
from broker_daemon.planner.planner import Planner
from broker_daemon.planner.requests import time_limits_s
from broker_daemon.policies.acceptance import TimeLimit
from broker_daemon.policies.verdicts import Candidate, Reject
from broker_daemon.protocol.jobs import OFFER, Accepted, Offer

_NOTHING_NAMED = Needs()


class Draft(NamedTuple):
    """A job that has passed every check, and is not yet in the ledger."""

    job: Job
    notes: tuple[str, ...]
    attachments: dict[str, bytes]


def recalls(offer: Offer) -> list[Recall]:
    return [recall_for(parse_dependency(text)) for text in offer.after]


class Offers:
    def __init__(
        self,
        state: SiteState,
        planner: Planner,
        roster: Roster,
        scheduler: Scheduler,
        dependencies: Dependencies,
    ) -> None:
        self._planner = planner
        self._roster = roster
        self._state = state
        self._scheduler = scheduler
        self._dependencies = dependencies

    def handlers(self) -> Handlers:
        return {OFFER: self._accept}

    def draft(self, caller: Caller, offer: Offer, now_ms: int) -> Draft:
        owner, state = caller.principal.name, self._state
        if isinstance(offer.environment, str):
            self._check_digest(owner, offer.environment)
        attachments: dict[str, bytes] = {}
        needs, notes = self._with_defaults(needs_from(offer, _NOTHING_NAMED))
        spec = spec_from(offer, needs, owner, attachments)
        job = Job(
            state.counters.next_job_id,
            owner,
            shared(spec),
            now_ms,
            groups=caller.groups,
            priority_by_admin=caller.is_admin and spec.priority != 0,
            held=offer.hold,
            unstarted=spec.array or ONLY_TASK,
        )
        self.judge(job, needs)
        self._dependencies.check(spec)
        return Draft(job, notes, attachments)

    def judge(self, job: Job, needs: Needs) -> None:
        """Raise unless the site would take the job with these needs."""
        settings = self._state.settings
        candidate = Candidate(job.owner, job.groups, needs, indices.count(job.indices))
        if candidate.tasks > settings.jobs.max_array_tasks:
            raise BrokerError(
                f"The array has {candidate.tasks:,} tasks, and this site allows "
                f"{settings.jobs.max_array_tasks:,}. Split it.",
                Code.TOO_LARGE,
            )
        self._scheduler.check(candidate)
        view = _View(self._state, self._roster, self._scheduler, job)
        verdict = settings.chains.accept(candidate, view)
        if isinstance(verdict, Reject):
            raise BrokerError(verdict.reason, Code.REFUSED)
        if not settings.chains.locate(candidate, [settings.name], view):
            raise BrokerError("The location policies leave no site to run this job.", Code.REFUSED)

    def _accept(self, caller: Caller, offer: Offer, now_ms: int) -> Accepted:
        job, notes, attachments = self.draft(caller, offer, now_ms)
        self._state.take_job_id()
        self._state.changes.attachments.update(attachments)
        self._state.ledger.add(job)
        if job.spec.after:
            self._dependencies.admit(job, now_ms)
        digest = job.spec.launch.environment if isinstance(offer.environment, dict) else None
        return Accepted(str(job.id), notes, digest)

    def _check_digest(self, owner: str, digest: str) -> None:
        known = digest in self._state.ledger.history.attachments or digest in self._state.changes.attachments
        if not known or owner_of(digest) != owner:
            raise BrokerError("No environment has that digest. Send it whole.", Code.UNKNOWN_ENVIRONMENT)

    def _with_defaults(self, needs: Needs) -> tuple[Needs, tuple[str, ...]]:
        settings, notes = self._state.settings.jobs, []
        if settings.impose_limits and None in time_limits_s(needs) and needs.reservation is None:
            limit_s = self._default_limit_s(needs)
            needs = replace(needs, time_limit_s=limit_s)
            notes.append(f"No time limit was given, so it is {format_duration(limit_s)}.")
        if settings.impose_limits and needs.memory_mb is None and needs.memory_per_cpu_mb is None:
            notes.append("No memory size was given, so it is the cores' share of the host's memory.")
        return shared(needs), tuple(notes)

    def _default_limit_s(self, needs: Needs) -> int:
        """Never so long that the site would refuse the job for a limit that its owner did not choose."""
        settings = self._state.settings
        limits = [policy.longest for _, policy in settings.chains.acceptance if isinstance(policy, TimeLimit)]
        return min(
            parse_duration_s(limit)
            for limit in (settings.jobs.default_time, self._planner.longest_time_s(needs), *limits)
            if limit is not None
        )


class _View:
    """The site as policies see it while they judge one job."""

    def __init__(self, state: SiteState, roster: Roster, scheduler: Scheduler, judged: Job) -> None:
        self._roster = roster
        self._state = state
        self._scheduler = scheduler
        self._judged = judged

    @property
    def name(self) -> str:
        return self._state.settings.name

    def unfinished_jobs(self, owner: str) -> int:
        ledger, judged = self._state.ledger, self._judged
        return ledger.unfinished_by_owner[owner] - (judged.id in ledger.jobs and judged.owner == owner)

    def never_fits(self, job: Candidate) -> str | None:
        has_hosts = any(host.record.capacity for host in self._roster.hosts.values())
        return self._scheduler.never_fits(job) if has_hosts else None

    def longest_limit_s(self, job: Candidate) -> int | None:
        limits = time_limits_s(job.needs)
        return None if None in limits else max(limit or 0 for limit in limits)
