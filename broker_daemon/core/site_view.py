"""The site as policies see it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from broker_daemon.core.delegation.links import Links
from broker_daemon.core.roster import Roster
from broker_daemon.core.state import SiteState
from broker_daemon.model.needs import CPUS
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.planner import Planner
from broker_daemon.planner.requests import time_limits_s
from broker_daemon.policies.verdicts import Candidate


class PolicyView:
    def __init__(self, state: SiteState, planner: Planner, roster: Roster, links: Links) -> None:
        self._state = state
        self._planner = planner
        self._roster = roster
        self._links = links
        self._left_out: str | None = None
        self.awaited_jobs: Counter[str] = Counter()  # accepted from peers and not yet granted, by account

    @contextmanager
    def leaving_out(self, owner: str | None) -> Iterator[None]:
        """A job that is judged again must not count against its own owner's limit."""
        self._left_out = owner
        try:
            yield
        finally:
            self._left_out = None

    def known_cores(self) -> int:
        """Of every host, up or down."""
        return sum(host.record.capacity.get(CPUS, 0) for host in self._roster.hosts.values())

    @property
    def name(self) -> str:
        return self._state.settings.name

    @property
    def now_s(self) -> int:
        return self._state.now_ms // 1000

    @property
    def size(self) -> int:
        return self._planner.open_cores()

    @property
    def free_cores(self) -> int:
        return self._planner.free_cores()

    @property
    def queued_cores(self) -> int:
        return self._planner.queued_cores()

    @property
    def foreign_cores(self) -> int:
        return self._links.foreign_cores

    def cores(self, job: Candidate) -> int:
        return self._planner.fewest_cores(job.needs, job.owner, job.groups)

    def unfinished_jobs(self, owner: str) -> int:
        unfinished = self._state.ledger.unfinished_by_owner[owner] + self.awaited_jobs.get(owner, 0)
        return unfinished - (owner == self._left_out)

    def never_fits(self, job: Candidate) -> str | None:
        peers = self._links.allowed(job.sites) if job.sites else ()
        for link in peers:
            if link.peer.ad.size is None or link.peer.ad.size >= self.cores(job):
                return None
        if self._state.settings.delegation.dispatcher:
            return f"No site that the job may go to has {self.cores(job)} cores."
        reason = self.never_fits_here(job)
        if reason is None or not (job.origin or self._roster.sized):  # or it waits for the first host
            return None
        if peers:
            return f"No peer that it may go to has {self.cores(job):,} cores. At this site: {reason}"
        return reason

    def never_fits_here(self, job: Candidate) -> str | None:
        return self._planner.never_fits(job.needs, job.owner, self._state.now_ms, job.groups)

    def starts_now(self, job: Candidate) -> bool:
        if job.needs.reservation is None and self.cores(job) > self.free_cores:
            return False  # as it mostly is, and a search would take far longer to say so
        promise = self._planner.promise(self.as_waiting(job), self._state.now_ms)
        if promise is not None:
            self._planner.withdraw(promise)
        return promise is not None

    def longest_limit_s(self, job: Candidate) -> int | None:
        limits = time_limits_s(job.needs)
        if job.needs.reservation is not None:  # it would get what is left of that
            limits = [limit or self._planner.longest_time_s(job.needs) for limit in limits]
        return None if None in limits else max(limit or 0 for limit in limits)

    def as_waiting(self, job: Candidate) -> Waiting:
        """As the newest in the queue."""
        state = self._state
        return Waiting(
            state.counters.next_job_id, job.owner, job.groups, job.needs, submitted_ms=state.now_ms
        )
