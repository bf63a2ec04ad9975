"""Delegation as one part of a site: its requests, and its steps around the planner's pass."""

from collections.abc import Sequence

import msgspec

from broker_daemon.core.ads import AdService
from broker_daemon.core.attempts import Attempts
from broker_daemon.core.delegation.borrowing import Borrowing
from broker_daemon.core.delegation.lending import Lending
from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.delegation.loans import Loans
from broker_daemon.core.delegation.reporting import Reporting
from broker_daemon.core.events import Handlers
from broker_daemon.core.offers import Offers
from broker_daemon.core.scheduling import Scheduler
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.model.needs import Needs
from broker_daemon.model.principals import Caller
from broker_daemon.planner.jobs import Booking
from broker_daemon.planner.planner import Planner
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.agents import HEARTBEAT_S
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.jobs import Steered
from broker_daemon.protocol.peers import ASK, LIST_PEERS, RECLAIM, TELL, FromOrigin, FromPeer, Reclaim, SiteAd

_ESTIMATED_LIMIT_S = 3600


class Delegation:
    def __init__(
        self,
        state: SiteState,
        planner: Planner,
        scheduler: Scheduler,
        offers: Offers,
        attempts: Attempts,
        view: PolicyView,
        links: Links,
    ) -> None:
        self._state = state
        self._planner = planner
        self._scheduler = scheduler
        self._view = view
        self._links = links
        self._loans = Loans(state, links)
        self._borrowing = Borrowing(state, planner, scheduler, view, links, self._loans)
        self._lending = Lending(state, planner, offers, attempts, view, links)
        self.reporting = Reporting(state, links, self._loans, self._borrowing)
        self._told: list[tuple[Link, FromPeer]] = []
        self._with_room: dict[Link, int | None] = {}
        self._greeted_by: dict[str, None] = {}
        self._known_cores = 0
        self._free_cores = 0  # after the last pass
        self._greeted_listened_ms: int | None = None
        if links.outbound:
            self._borrowing.sort(state.ledger.jobs.values(), are_new=False)

    def handlers(self) -> Handlers:
        return {
            ASK: self._on_ask,
            TELL: self._on_tell,
            LIST_PEERS: lambda *_: self.reporting.peers(),
            RECLAIM: self._reclaim,
        }

    def greet(self, *, is_return: bool) -> None:
        """On every reconnect, and now and then besides, both sides say again all that matters."""
        last_ms, listened_ms = self._greeted_listened_ms, self._state.listened_ms
        if not is_return and last_ms is not None and listened_ms - last_ms < 1000 * HEARTBEAT_S:
            return
        self._greeted_listened_ms, self._known_cores = listened_ms, self._view.known_cores()
        for link in self._links.outbound:
            self._links.ask(link.name).hello = True
            if self._links.is_up(link):
                self._loans.follow(link.name)
        for name in self._links.by_name if is_return else ():
            self._links.tell(name).has_restarted = True
            self._greeted_by[name] = None

    def publish_ads(self, ads: AdService, now_ms: int) -> None:
        known = {link.name: link.peer.ad for link in self._links.outbound if self._links.is_up(link)}
        for name, ad in (known | {self._view.name: self._own_ad()}).items() if self._links.by_name else ():
            facts = {key.title().replace("_", ""): value for key, value in msgspec.to_builtins(ad).items()}
            attributes = msgspec.json.decode(msgspec.json.encode(facts))
            ads.publish_own(
                {"MyType": "Site", "Name": name, "ClassAdLifetime": HEARTBEAT_S, **attributes}, now_ms
            )

    def hear_peers(self) -> bool:
        """Once the queue is up to date with this turn's requests, so that only what waits is granted."""
        told, self._told = self._told, []
        if told:
            self._borrowing.sort(self._state.ledger.changed_jobs.values())
        for link, message in told:
            self._hear(link, message)
        return bool(told)

    def before_pass(self) -> None:
        ledger = self._state.ledger
        self._lending.before_pass()
        self._loans.notice(ledger.changed_tasks.values())
        if self._links.outbound:
            self._borrowing.sort(ledger.changed_jobs.values())
            self._borrowing.offer_fresh()

    def after_pass(self, started: Sequence[Booking]) -> None:
        ledger = self._state.ledger
        self._lending.notice(ledger.changed_jobs.values())
        if self._links.outbound:
            self._borrowing.sort(ledger.jobs[booking.job_id] for booking in started)
            self._borrowing.offer_waiting(list(self._with_room.items()))
            self._with_room.clear()
        if self._links.by_name:
            self._announce_room()
        self._links.flush()

    def timers_ms(self) -> tuple[int | None, ...]:
        return self._borrowing.next_expiry_ms(), self._lending.next_expiry_ms()

    def _on_ask(self, caller: Caller, message: FromOrigin, now_ms: int) -> Empty:
        site = caller.principal.name
        link = self._links.by_name.get(site)
        if link is None:
            self._links.tell(site).refusal = f"Its settings have no table [peers.{site}]."
        else:
            link.wants_room = message.wants_room
            if message.hello:
                self._greeted_by[site] = None
        self._lending.on_message(site, message)
        return Empty()

    def _on_tell(self, caller: Caller, message: FromPeer, now_ms: int) -> Empty:
        link = self._links.by_name.get(caller.principal.name)
        if link is not None and link.settings.login is not None:
            self._told.append((link, message))
        return Empty()

    def _hear(self, link: Link, message: FromPeer) -> None:
        is_back = message.has_restarted or not self._links.is_up(link)
        link.heard_listened_ms = self._state.listened_ms
        if message.ad or message.refusal:
            link.peer.ad, link.refusal = message.ad or SiteAd(), message.refusal
            self._with_room[link] = None if is_back else link.peer.ad.free_cpus
        for news in message.news:
            reason = self._loans.hear(link.name, news)
            if reason and (job := self._state.ledger.jobs.get(news.job_id)):
                self._scheduler.update([job], self._state.ledger.live_among(job, None))
                self._borrowing.on_refusal(link, job, reason)
        if is_back:
            self._loans.follow(link.name)
        for decline in message.declines:
            self._borrowing.on_decline(link, decline)
        for accept in message.accepts:
            self._borrowing.on_accept(link, accept)

    def _announce_room(self) -> None:
        free_cores = self._planner.free_cores()
        has_changed = free_cores > self._free_cores or bool(self._state.changes.ended_attempts)
        has_room = free_cores > 0 and (has_changed or self._lending.has_taken_jobs)
        self._free_cores, self._lending.has_taken_jobs = free_cores, False
        names = [name for name, link in self._links.by_name.items() if has_room and link.wants_room]
        if names or self._greeted_by:
            ad = self._own_ad()
            for name in (*names, *self._greeted_by):
                self._links.tell(name).ad = ad
        self._greeted_by.clear()

    def _own_ad(self) -> SiteAd:
        view, disclosed = self._view, self._state.settings.delegation.disclose
        return SiteAd(
            size=max(self._known_cores, view.size) if "size" in disclosed else None,
            free_cpus=max(0, view.free_cores) if "free_cpus" in disclosed else None,
            queued_cpus=view.queued_cores if "queued_cpus" in disclosed else None,
            waits=self._waits() if "waits" in disclosed else None,
        )

    def _waits(self) -> tuple[tuple[int, int], ...]:
        """For a job of an hour on 1, 4, 16... cores, and on all."""
        size, now_ms, waits = self._view.size, self._state.now_ms, []
        for cores in sorted({min(4**power, size) for power in range(12)} - {0}):
            needs = Needs(resources=(f"/core={cores}",), time_limit_s=_ESTIMATED_LIMIT_S)
            start_ms = self._planner.estimated_start_ms(
                self._view.as_waiting(Candidate("", (), needs, 1)), now_ms
            )
            if start_ms is not None:
                waits.append((cores, max(0, start_ms - now_ms) // 1000))
        return tuple(waits)

    def _reclaim(self, caller: Caller, request: Reclaim, now_ms: int) -> Steered:
        link = self._links.by_name.get(request.site)
        if link and self._links.is_up(link):
            raise BrokerError(
                f"Site {link.name} answers, so its jobs can be stopped safely. Use `broker requeue`.",
                Code.CONFLICT,
            )
        selectors = [Selector.parse(text) for text in request.ids]
        tasks = [
            task
            for task in self._loans.at(request.site)
            if not selectors
            or any(
                job_id == task.job_id and (not chosen or indices.contains(chosen, task.index))
                for job_id, chosen in selectors
            )
        ]
        for task in tasks:
            self._loans.reclaim(task)
        return Steered(len(tasks), [] if tasks else [f"No such job is delegated to site {request.site}."])
