"""At a restored origin: learning which of its jobs the peers have, before any of them starts again."""

from broker_daemon.core.delegation.links import Links
from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import Job


class RollCalls:
    """What is learnt is stored, since a restart must not forget a danger."""

    def __init__(self, state: SiteState, links: Links) -> None:
        self._state = state
        self._counters = state.counters
        self._links = links

    def call(self, site: str) -> None:
        if self.is_in_doubt(site):
            self._links.ask(site).roll_call = self._counters.epoch

    def is_in_doubt(self, site: str) -> bool:
        return bool(self._counters.first_job_since_restore) and self._counters.strays_at.get(site) != set()

    def note_strays(self, site: str, job_ids: set[int]) -> None:
        strays = {job_id for job_id in job_ids if job_id < self._counters.first_job_since_restore}
        if self._counters.strays_at.get(site) != strays:
            self._counters.strays_at[site] = strays
            self._state.changes.counters = self._counters

    def check(self, job: Job) -> None:
        """Raise if a peer may have the job without the ledger's knowledge."""
        if job.id >= self._counters.first_job_since_restore:
            return
        for link in self._links.allowed(self._links.sites_of(job)):
            strays = self._counters.strays_at.get(link.name)
            if strays is None:
                danger = f"Job {job.id} may be at site {link.name}, which has not answered since the restore."
            elif job.id in strays:
                danger = f"An earlier attempt of job {job.id} is still at site {link.name}."
            else:
                continue
            remedy = (
                f"Try again later, or if that site is gone have an admin run `broker reclaim {link.name}`."
            )
            raise BrokerError(f"{danger} {remedy}", Code.CONFLICT)
