"""Delegation in words: the list of peers, and their part in why a job waits."""

from broker_daemon.core.delegation.borrowing import Borrowing
from broker_daemon.core.delegation.hosting import Hosting
from broker_daemon.core.delegation.lanes import Lane
from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.delegation.loans import Loans
from broker_daemon.core.events import Handler, Handlers
from broker_daemon.core.offers import Offers
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import Job, Loan, State
from broker_daemon.model.principals import Caller
from broker_daemon.model.spelling import listed
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.jobs import Offer, OneJob
from broker_daemon.protocol.peers import Peers, PeerState, PeerStatus
from broker_daemon.protocol.why import DRY_RUN, WHY, Explanation


class Reporting:
    def __init__(
        self,
        state: SiteState,
        offers: Offers,
        view: PolicyView,
        links: Links,
        loans: Loans,
        borrowing: Borrowing,
        hosting: Hosting,
    ) -> None:
        self._state = state
        self._offers = offers
        self._view = view
        self._links = links
        self._loans = loans
        self._borrowing = borrowing
        self._hosting = hosting

    def peers(self) -> Peers:
        rows = [self._status_of(link) for link in self._links.by_name.values()]
        return Peers(self._state.settings.name, self._state.counters.local_jobs, rows)

    def extending(self, why: Handler, dry_run: Handler) -> Handlers:
        """The same two, with what the peers have to do with it."""

        def extended_why(caller: Caller, request: OneJob, now_ms: int) -> Explanation:
            answer: Explanation = why(caller, request, now_ms)
            selector = Selector.parse(request.id)
            if job := self._state.ledger.jobs.get(selector.job_id):
                self._add_prospects(answer, job, selector, caller.may_steer(job.owner))
                self._add_loans(answer, job, selector)
            return answer

        def extended_dry_run(caller: Caller, offer: Offer, now_ms: int) -> Explanation:
            answer: Explanation = dry_run(caller, offer, now_ms)
            if self._links.outbound:
                self._add_offers(answer, self._offers.describe(caller, offer).job)
            return answer

        return {WHY: extended_why, DRY_RUN: extended_dry_run}

    def _status_of(self, link: Link) -> PeerStatus:
        ad, tally, state = link.peer.ad, link.peer.tally, self._state_of(link)
        return PeerStatus(
            name=link.name,
            state=state,
            reason=link.refusal,
            size=ad.size,
            free_cpus=ad.free_cpus if state is PeerState.UP else None,
            delegated_now=len(self._loans.at(link.name)),
            foreign_now=self._hosting.counts[link.name],
            delegated=tally.delegated,
            foreign=tally.foreign,
            lent_core_s=tally.lent_core_s,
            borrowed_core_s=tally.borrowed_core_s,
        )

    def _state_of(self, link: Link) -> PeerState:
        if link.settings.login is None:
            return PeerState.INBOUND
        if not self._links.is_up(link):
            return PeerState.UNREACHABLE
        return PeerState.REFUSING if link.refusal else PeerState.UP

    def _add_offers(self, answer: Explanation, job: Job) -> None:
        links = self._links.allowed(self._links.sites_of(job))
        if links and not answer.starts_now:
            self._excuse_size(answer, Candidate(job.owner, job.groups, job.spec.needs, 1))
            answer.reasons.append(f"It may be offered to {listed([link.name for link in links])}.")

    def _add_prospects(self, answer: Explanation, job: Job, selector: Selector, is_own: bool) -> None:
        lane = self._borrowing.lanes.of_job.get(job.id)
        if lane is None or not lane.links or (selector.tasks and answer.state is not State.PENDING):
            return
        self._excuse_size(answer, lane.candidate)
        if job.id in lane.withheld:
            answer.reasons, answer.starts_now = ["This site offers it to its peers before running it."], False
        answer.reasons += [self._prospect(lane, link, is_own) for link in lane.links]

    def _excuse_size(self, answer: Explanation, job: Candidate) -> None:
        """The planner's advice, to ask for less, is wrong for a job that is meant for a peer."""
        if self._view.never_fits_here(job):
            answer.reasons = ["This site has no hosts that could hold it, so only a peer can run it."]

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
            return f"It is not offered to site {link.name}: distribution policy {lane.kept_by} keeps it here."
        if link not in self._borrowing.located(lane, lane.links):
            return f"It is not offered to site {link.name}: the location policies leave that site out."
        if lane.session is None:
            return f"Site {link.name} has taken no more of it so far."
        return f"Site {link.name} has not answered an offer of it yet."

    def _add_loans(self, answer: Explanation, job: Job, selector: Selector) -> None:
        tasks = self._state.ledger.live_among(job, selector.tasks) if job.delegated else ()
        loans = [task.loan for task in tasks if task.loan and task.state is State.DELEGATED]
        if not loans:
            return
        still_waits = not selector.tasks and job.id in self._borrowing.lanes.of_job
        if answer.state is State.DELEGATED and not still_waits:
            answer.reasons = []
        if not job.spec.array or selector.only_index is not None:
            answer.reasons.append(self._whereabouts(loans[0]))
        else:
            sites = listed(sorted({loan.site for loan in loans}))
            answer.reasons.append(f"Its tasks at {sites}: {len(loans):,}.")

    def _whereabouts(self, loan: Loan) -> str:
        link = self._links.by_name.get(loan.site)
        if link is None or not self._links.is_up(link):
            return (
                f"It was granted to site {loan.site}, which is unreachable. "
                "It stays there until that site answers, or an admin runs `broker reclaim`."
            )
        if loan.stopping:
            return f"Site {loan.site} has been told to stop it."
        if loan.is_held:
            return f"It is held at site {loan.site}, as job {loan.job_id}. `broker requeue` takes it back."
        if loan.hosts:
            return f"It does not wait: it runs at site {loan.site}, on {listed(list(loan.hosts))}."
        if loan.job_id is None:
            return f"It was granted to site {loan.site}, which has yet to confirm that."
        return f"It waits in the queue of site {loan.site}, as job {loan.job_id} there."
