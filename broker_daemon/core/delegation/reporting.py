"""Delegation in words: the list of peers, and their part in why a job waits."""

from broker_daemon.core.delegation.borrowing import Borrowing, Lane
from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.delegation.loans import Loans
from broker_daemon.core.events import Handler
from broker_daemon.core.state import SiteState
from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import Loan, State
from broker_daemon.model.principals import Caller
from broker_daemon.protocol.peers import Peers, PeerState, PeerStatus
from broker_daemon.protocol.why import Explanation


class Reporting:
    def __init__(self, state: SiteState, links: Links, loans: Loans, borrowing: Borrowing) -> None:
        self._state = state
        self._links = links
        self._loans = loans
        self._borrowing = borrowing

    def peers(self) -> Peers:
        delegated, rows = self._loans.counts(), []
        for link in self._links.by_name.values():
            ad, tally, state = link.peer.ad, link.peer.tally, self._state_of(link)
            free_cpus = ad.free_cpus if state is PeerState.UP else None
            rows.append(
                PeerStatus(
                    *(
                        link.name,
                        state,
                        link.refusal,
                        ad.size,
                        free_cpus,
                        delegated[link.name],
                        link.foreign_now,
                    ),
                    *(tally.delegated, tally.foreign, tally.lent_core_s, tally.borrowed_core_s),
                )
            )
        return Peers(self._state.settings.name, self._state.counters.local_jobs, rows)

    def extending(self, why: Handler) -> Handler:
        """Add what the peers have to do with it."""
        return lambda caller, request, now_ms: self._extend(why(caller, request, now_ms), caller)

    def _extend(self, answer: Explanation, caller: Caller) -> Explanation:
        selector, ledger = Selector.parse(answer.id or 0), self._state.ledger
        job = ledger.jobs.get(selector.job_id)
        if job is None or not (job.delegated or self._links.sites_of(job)):
            return answer
        tasks = ledger.live_among(job, selector.tasks)
        loans = [task.loan for task in tasks if task.loan and task.state is State.DELEGATED]
        lane = self._borrowing.lane_of.get(job.id)
        if loans and answer.state is State.DELEGATED and (selector.tasks or not lane):
            answer.reasons = []
        if lane and not (selector.tasks and answer.state is not State.PENDING):
            is_own = caller.may_steer(job.owner)
            answer.reasons += [
                self._prospect(lane, link, is_own) for link in self._links.allowed(lane.candidate.sites)
            ]
        if len(loans) == 1:
            answer.reasons.append(self._whereabouts(loans[0]))
        elif loans:
            answer.reasons.append(
                f"{len(loans):,} of its tasks are at {', '.join(sorted({loan.site for loan in loans}))}."
            )
        return answer

    def _state_of(self, link: Link) -> PeerState:
        if link.settings.login is None:
            return PeerState.INBOUND
        if not self._links.is_up(link):
            return PeerState.UNREACHABLE
        return PeerState.REFUSING if link.refusal else PeerState.UP

    def _prospect(self, lane: Lane, link: Link, is_own: bool) -> str:
        state, declined = self._state_of(link), lane.declined.get(link.name)
        if state is PeerState.UNREACHABLE:
            return f"Site {link.name} is unreachable."
        if state is PeerState.REFUSING:
            return f"Site {link.name} takes no jobs from this site. {link.refusal}"
        if declined:
            verdict = "could never fit it" if declined.never_fits else "declined it"
            return f"Site {link.name} {verdict}." + (f" {declined.reason}" if is_own else "")
        if lane.kept_by:
            return f"It is not offered to site {link.name}: the distribution policy {lane.kept_by} keeps it here."
        return f"Site {link.name} has not answered an offer of it yet."

    def _whereabouts(self, loan: Loan) -> str:
        link = self._links.by_name.get(loan.site)
        if link is None or not self._links.is_up(link):
            return f"It was granted to site {loan.site}, which is unreachable. It stays there until that site answers."
        if loan.started_ms is not None:
            return f"It does not wait: it runs at site {loan.site}, on {', '.join(grant.host for grant in loan.grants)}."
        if loan.job_id is None:
            return f"It was granted to site {loan.site}, which has yet to confirm that."
        return f"It waits in the queue of site {loan.site}, as job {loan.job_id} there."
