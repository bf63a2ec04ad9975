"""Delegation as one part of a site: its requests, and its steps around the planner's pass."""

from collections.abc import Sequence

from broker_daemon.core.ads import AdService
from broker_daemon.core.attempts import Attempts
from broker_daemon.core.delegation.accepting import Accepting
from broker_daemon.core.delegation.advertising import Advertising
from broker_daemon.core.delegation.borrowing import Borrowing
from broker_daemon.core.delegation.hosting import Hosting
from broker_daemon.core.delegation.lanes import Lane
from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.delegation.loans import Loans
from broker_daemon.core.delegation.reporting import Reporting
from broker_daemon.core.delegation.roll_calls import RollCalls
from broker_daemon.core.delegation.texts import inert
from broker_daemon.core.events import Handlers
from broker_daemon.core.offers import Offers
from broker_daemon.core.roster import Roster
from broker_daemon.core.scheduling import Scheduler
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import Task
from broker_daemon.model.principals import Caller
from broker_daemon.model.spelling import quoted
from broker_daemon.planner.jobs import Booking
from broker_daemon.planner.planner import Planner
from broker_daemon.protocol.agents import HEARTBEAT_S
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.jobs import Steered
from broker_daemon.protocol.peers import ASK, LIST_PEERS, RECLAIM, TELL, FromOrigin, FromPeer, Reclaim, SiteAd


class Delegation:
    def __init__(
        self,
        state: SiteState,
        planner: Planner,
        scheduler: Scheduler,
        offers: Offers,
        attempts: Attempts,
        roster: Roster,
        view: PolicyView,
        links: Links,
    ) -> None:
        self._state = state
        self._scheduler = scheduler
        self._links = links
        self._loans = Loans(state, roster, links)
        self._roll_calls = RollCalls(state, links)
        self._borrowing = Borrowing(state, planner, scheduler, view, links, self._loans)
        self._accepting = Accepting(state, planner, offers, view, links)
        self._hosting = Hosting(state, offers, attempts, roster, view, links, self._accepting)
        self._advertising = Advertising(state, planner, view, links)
        self.reporting = Reporting(state, offers, view, links, self._loans, self._borrowing, self._hosting)
        self._told: list[tuple[Link, FromPeer]] = []
        self._kept: Sequence[Lane] = ()
        self._greeted_listened_ms = 0
        # A site that has never had a peer skips every step.
        self._is_used = bool(state.counters.peers)
        for job in state.ledger.jobs.values() if links.outbound else ():
            self._borrowing.lanes.place(job)

    def handlers(self) -> Handlers:
        return {
            ASK: self._on_ask,
            TELL: self._on_tell,
            LIST_PEERS: lambda *_: self.reporting.peers(),
            RECLAIM: self._reclaim,
        }

    def on_return(self) -> None:
        """After a start or a reconnect, both sides say again all that matters."""
        self._greet()
        for link in self._links.by_name.values():
            self._links.tell(link.name).has_restarted = True
            self._advertising.greeted_by[link] = None

    def keep_house(self, ads: AdService, now_ms: int) -> None:
        if not self._links.by_name:
            return
        if self._state.listened_ms - self._greeted_listened_ms >= 1000 * HEARTBEAT_S:
            self._greet()
        self._advertising.is_due = True
        self._advertising.publish(ads, now_ms)

    def hear_peers(self) -> bool:
        """Once the queue is up to date with this turn's requests, so that only what waits is granted."""
        if not self._told:
            return False
        told, self._told, ledger = self._told, [], self._state.ledger
        returned = {
            link: None for link, message in told if message.has_restarted or not self._links.is_up(link)
        }
        for link, message in told:
            self._hear_news(link, message)
        for link in returned:
            self._catch_up(link)
        self._scheduler.update(ledger.changed_jobs.values(), ledger.changed_tasks.values())
        self._borrowing.sort(ledger.changed_jobs.values())
        for link, message in told:
            for decline in message.declines:
                self._borrowing.on_decline(link, decline)
            for accept in message.accepts:
                self._borrowing.on_accept(link, accept)
        return bool(ledger.changed_jobs)

    def before_pass(self) -> None:
        if not self._is_used:
            return
        ledger = self._state.ledger
        self._accepting.before_pass()
        self._loans.notice(ledger.changed_tasks.values())
        if self._links.outbound:
            self._borrowing.sort(ledger.changed_jobs.values())
            self._kept = self._borrowing.before_pass()

    def after_pass(self, started: Sequence[Booking]) -> int | None:
        """Returns when it next needs a turn."""
        if not self._is_used:
            return None
        ledger = self._state.ledger
        self._hosting.notice(ledger.changed_jobs.values())
        if self._links.outbound:
            for booking in started:
                self._borrowing.lanes.place(ledger.jobs[booking.job_id])
            self._borrowing.after_pass(self._kept)
        self._advertising.after_pass()
        has_followed_all = self._loans.follow_some()
        self._links.flush()
        if not has_followed_all:
            return self._state.now_ms
        timers = (self._borrowing.sessions.next_expiry_ms(), self._accepting.next_expiry_ms())
        return min(filter(None, timers), default=None)

    def _greet(self) -> None:
        self._greeted_listened_ms = self._state.listened_ms
        for link in self._links.outbound:
            self._links.ask(link.name).hello = True
            if self._links.is_up(link):
                self._catch_up(link)

    def _catch_up(self, link: Link) -> None:
        self._roll_calls.call(link.name)
        self._loans.follow(link.name)
        self._borrowing.sweep(link)

    def _on_ask(self, caller: Caller, message: FromOrigin, now_ms: int) -> Empty:
        site, self._is_used = caller.principal.name, True
        link = self._links.by_name.get(site)
        if link is None:
            self._links.tell(site).refusal = f"Its settings have no table [peers.{site}]."
        else:
            link.wants_cpus = message.wanted_cpus
            if message.hello:
                self._advertising.greeted_by[link] = None
        for grant in message.grants:
            self._hosting.on_grant(site, grant, message.attachments)
        for veto in message.vetoes:
            self._accepting.give_up(site, veto.session)
        for follow in message.follows:
            self._hosting.on_follow(site, follow)
        for shape in message.offers:
            self._accepting.consider(site, shape)
        if message.roll_call is not None:
            self._hosting.on_roll_call(site, message.roll_call)
        if message.hello or message.has_restarted:
            self._hosting.on_hello(site, message.has_restarted)
        return Empty()

    def _on_tell(self, caller: Caller, message: FromPeer, now_ms: int) -> Empty:
        link = self._links.by_name.get(caller.principal.name)
        if link is not None and link.settings.login is not None:
            self._told.append((link, message))
        return Empty()

    def _hear_news(self, link: Link, message: FromPeer) -> None:
        if link.heard_listened_ms is None:
            self._links.ask(link.name).has_restarted = True
        link.heard_listened_ms = self._state.listened_ms
        if message.ad or message.refusal:
            link.peer.ad, link.refusal = message.ad or SiteAd(), message.refusal and inert(message.refusal)
        if message.totals:
            self._loans.hear_totals(link.name, message.totals)
        if message.has_room:
            self._borrowing.note_room(link)
        for news in message.news:
            refused = self._loans.hear(link.name, news)
            if refused and (job := self._state.ledger.jobs.get(refused.job_id)):
                self._scheduler.update([job], [refused])
                self._borrowing.on_refusal(link, job, news.refusal or "")
        if message.roll and message.roll.call == self._state.counters.epoch:
            self._roll_calls.note_strays(link.name, self._loans.strays_in(link.name, message.roll))

    def _reclaim(self, caller: Caller, request: Reclaim, now_ms: int) -> Steered:
        """On an admin's word that the peer is gone. Should it return, it is told to stop them."""
        link = self._links.by_name.get(request.site)
        if link and self._links.is_up(link):
            raise BrokerError(
                f"Site {link.name} answers, so its jobs can be stopped safely. Use `broker requeue`.",
                Code.CONFLICT,
            )
        if link and self._state.listened_ms < self._state.settings.delegation.session_ms:
            raise BrokerError(
                f"The daemon has only just started, and site {link.name} may yet answer. Try again shortly.",
                Code.CONFLICT,
            )
        selectors = [Selector.parse(text) for text in request.ids]
        tasks = [task for task in self._loans.at(request.site) if not selectors or _is_among(task, selectors)]
        for task in tasks:
            self._loans.take_back(task)
        ends_doubt = link and not selectors and self._roll_calls.is_in_doubt(link.name)
        if ends_doubt:
            self._roll_calls.note_strays(request.site, set())
        problems = (
            [] if tasks or ends_doubt else [f"No such job is delegated to site {quoted(request.site)}."]
        )
        return Steered(len(tasks), problems)


def _is_among(task: Task, selectors: Sequence[Selector]) -> bool:
    return any(
        job_id == task.job_id and (not chosen or indices.contains(chosen, task.index))
        for job_id, chosen in selectors
    )
