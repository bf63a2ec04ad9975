"""Taking a job in: defaults, the acceptance chain, an id."""

from typing import NamedTuple

from msgspec.structs import replace

from broker_daemon.collector.job_ads import at_best
from broker_daemon.core.bulk import Bulk
from broker_daemon.core.delegation.links import Links
from broker_daemon.core.dependencies import Dependencies, parse_dependency, recall_for
from broker_daemon.core.descriptions import needs_from, spec_from
from broker_daemon.core.events import Handlers
from broker_daemon.core.records import Recall
from broker_daemon.core.scheduling import Scheduler
from broker_daemon.core.sharing import shared
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model import indices
from broker_daemon.model.attachments import owner_of
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.indices import ONLY_TASK
from broker_daemon.model.jobs import Job
from broker_daemon.model.needs import Needs
from broker_daemon.model.principals import Caller
from broker_daemon.model.reservations import ReservationState, degraded_note
from broker_daemon.model.units import format_duration, parse_duration_s
from broker_daemon.planner.requests import time_limits_s
from broker_daemon.planner.reservations.planner import ReservingPlanner
from broker_daemon.policies.acceptance import TimeLimit
from broker_daemon.policies.verdicts import Candidate, Reject
from broker_daemon.protocol.jobs import OFFER, Accepted, Offer

_NOTHING_NAMED = Needs()


class Draft(NamedTuple):
    """A job that is not yet in the ledger."""

    job: Job
    notes: tuple[str, ...]
    attachments: dict[str, bytes]


def recalls(offer: Offer) -> list[Recall]:
    return [recall_for(parse_dependency(text)) for text in offer.after]


class Offers:
    def __init__(
        self,
        state: SiteState,
        planner: ReservingPlanner,
        view: PolicyView,
        links: Links,
        scheduler: Scheduler,
        dependencies: Dependencies,
    ) -> None:
        self._planner = planner
        self._view = view
        self._links = links
        self._state = state
        self._scheduler = scheduler
        self._dependencies = dependencies
        self._bulk = Bulk(state.ledger)

    def handlers(self) -> Handlers:
        return {OFFER: self._accept}

    def draft(self, caller: Caller, offer: Offer, now_ms: int) -> Draft:
        """A local user's job that has passed every check."""
        draft = self.describe(caller, offer)
        if unmatched := self.judge(draft.job, draft.job.spec.needs):
            note = f"No host matches the job now, so it waits until one does. {unmatched}"
            draft = draft._replace(notes=(*draft.notes, note))
        reservation = self._planner.registry.live.get(offer.reservation or 0)
        if reservation and reservation.state(now_ms) is ReservationState.DEGRADED:
            draft = draft._replace(notes=(*draft.notes, degraded_note(reservation.id)))
        self._dependencies.check(draft.job.spec)
        return draft

    def describe(self, caller: Caller, offer: Offer) -> Draft:
        owner, state = caller.principal.name, self._state
        if isinstance(offer.environment, str):
            self._check_digest(owner, offer.environment)
        if offer.sites:
            self._links.check_names(offer.sites)
        attachments: dict[str, bytes] = {}
        needs, notes = self.with_defaults(needs_from(offer, _NOTHING_NAMED))
        spec = spec_from(offer, needs, owner, attachments)
        job = Job(
            state.counters.next_job_id,
            owner,
            shared(spec),
            state.now_ms,
            groups=caller.groups,
            priority_by_admin=caller.is_admin and spec.priority != 0,
            held=offer.hold,
            unstarted=spec.array or ONLY_TASK,
        )
        return Draft(job, notes, attachments)

    def judge(self, job: Job, needs: Needs) -> str | None:
        """Raise unless the site would take the job with these needs. Returns why no host matches yet."""
        if job.origin:
            raise BrokerError(
                f"Job {job.id} is steered from its origin, site {job.origin.site}.", Code.CONFLICT
            )
        most_tasks = self._state.settings.jobs.max_array_tasks
        candidate = Candidate(
            job.owner, job.groups, needs, indices.count(job.indices), self._links.sites_of(job)
        )
        if candidate.tasks > most_tasks:
            raise BrokerError(
                f"The array has {candidate.tasks:,} tasks, and this site allows {most_tasks:,}. Split it.",
                Code.TOO_LARGE,
            )
        self._scheduler.check(candidate)
        if unmatched := self._view.never_fits(candidate):
            candidate.needs = at_best(needs)  # the clock or a host's state may be all that is in the way
        self.apply_policies(candidate, is_counted=job.id in self._state.ledger.jobs)
        spec = job.spec if needs is job.spec.needs else replace(job.spec, needs=needs)
        self._bulk.add(job.owner, spec, self._state.now_ms)
        return unmatched

    def never_runs(self, job: Candidate) -> str | None:
        """The check that no foreign job is spared."""
        self._scheduler.check(job)
        return self._view.never_fits_here(job)

    def apply_policies(self, job: Candidate, *, is_counted: bool = False) -> None:
        if job.origin and self._links.by_name[job.origin].settings.skip_acceptance:
            return
        with self._view.leaving_out(job.owner if is_counted else None):
            verdict = self._state.settings.chains.accept(job, self._view)
        if isinstance(verdict, Reject):
            raise BrokerError(verdict.reason, Code.REFUSED)

    def admit(self, draft: Draft) -> None:
        self._state.take_job_id()
        self._state.changes.attachments.update(draft.attachments)
        self._state.ledger.add(draft.job)
        if draft.job.spec.after:
            self._dependencies.admit(draft.job, self._state.now_ms)

    def _accept(self, caller: Caller, offer: Offer, now_ms: int) -> Accepted:
        draft = self.draft(caller, offer, now_ms)
        self.admit(draft)
        self._state.counters.local_jobs += 1
        digest = draft.job.spec.launch.environment if isinstance(offer.environment, dict) else None
        return Accepted(str(draft.job.id), draft.notes, digest)

    def _check_digest(self, owner: str, digest: str) -> None:
        known = digest in self._state.ledger.history.attachments or digest in self._state.changes.attachments
        if not known or owner_of(digest) != owner:
            raise BrokerError("No environment has that digest. Send it whole.", Code.UNKNOWN_ENVIRONMENT)

    def with_defaults(self, needs: Needs) -> tuple[Needs, tuple[str, ...]]:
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
