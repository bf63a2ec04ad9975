"""At the origin: walking the peers for each lane, and granting its tasks to whoever accepts."""

from collections.abc import Iterable, Sequence
from itertools import islice

from broker_daemon.core.delegation.lanes import Declined, Lane, Lanes
from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.delegation.loans import Loans
from broker_daemon.core.delegation.sessions import Sessions
from broker_daemon.core.delegation.texts import inert
from broker_daemon.core.scheduling import Scheduler
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model.jobs import Job
from broker_daemon.planner.planner import Planner
from broker_daemon.protocol.peers import MAX_OFFERED_TASKS, Accept, Decline, Shape, Veto

_UNANSWERED = Declined("It did not answer the last offer in time.")


class Borrowing:
    def __init__(
        self,
        state: SiteState,
        planner: Planner,
        scheduler: Scheduler,
        view: PolicyView,
        links: Links,
        loans: Loans,
    ) -> None:
        self._state = state
        self._planner = planner
        self._scheduler = scheduler
        self._view = view
        self._links = links
        self._loans = loans
        self._settings, self._chains = state.settings.delegation, state.settings.chains
        self.lanes = Lanes(scheduler, view, links)
        self.sessions = Sessions(state)
        self._due: dict[Lane, None] = {}  # to be moved on to their next peer
        self._with_room: dict[Link, None] = {}  # the peers that said so in this turn
        self._sweep_for: dict[Link, None] = {}

    def sort(self, jobs: Iterable[Job]) -> None:
        """Take in jobs that changed. Those that have just begun to wait get a round of the peers."""
        for job in jobs:
            lane = self.lanes.place(job)
            if lane and (lane.withheld or self._ask_next(lane, lane.links)):
                lane.fresh[job.id] = lane.withheld[job.id] = None
            if (lane := self.lanes.of_job.get(job.id)) and job.id in lane.withheld:
                self._planner.dequeue(job.id)

    def note_room(self, link: Link) -> None:
        self._with_room[link] = None

    def sweep(self, link: Link) -> None:
        """Offer what waits whatever the peer last said, since its news of room may have been lost."""
        self._sweep_for[link] = None

    def before_pass(self) -> list[Lane]:
        """The site may prefer a peer even for a job that could start. Returns the lanes that are kept."""
        for session in self.sessions.take_expired():
            if session.is_open:
                session.lane.declined.update((link.name, _UNANSWERED) for link in session.unanswered)
                self._close(session.lane)
        moved = self._move_on()
        return [lane for lane in moved if lane.kept_by]

    def after_pass(self, kept: Sequence[Lane]) -> None:
        asked: dict[Lane, list[Link]] = {}
        for lane in kept:  # in the belief that it would start, which may hold for only some of its tasks
            asked[lane] = lane.links
        for lane in self.lanes.oldest() if self._with_room else ():
            asked.setdefault(lane, [link for link in self._with_room if self._could_take(link, lane)])
        for lane in self.lanes.sweep() if self._sweep_for else ():
            asked[lane] = [*asked.get(lane, ()), *self._sweep_for]
        for lane, links in sorted(asked.items(), key=lambda each: next(iter(each[0].jobs), 0)):
            if links and self._offered(lane):
                self._ask_next(lane, links)
        for lane in (*self._move_on(), *kept):
            if lane.session is None:
                lane.fresh.clear()
        self._say_what_is_wanted()
        self._with_room.clear()
        self._sweep_for.clear()

    def on_accept(self, link: Link, accept: Accept) -> None:
        session = self.sessions.answered(link, accept.session)
        if session is None or not session.is_open:
            self._links.ask(link.name).vetoes.append(Veto(accept.session, is_invalid=session is None))
            return
        lane = session.lane
        granted = self._grant(lane, link, accept, min(accept.tasks, session.tasks))
        if granted < accept.tasks:
            self._links.ask(link.name).vetoes.append(Veto(accept.session))
        # The first accept wins. What it left is offered anew to the others, and to it if it took all.
        lane.to_ask.extendleft(each for each in reversed(session.unanswered) if each not in lane.to_ask)
        if not self._has_refused(link, lane):
            lane.declined.pop(link.name, None)
            if accept.no_more:
                lane.declined[link.name] = Declined(inert(accept.no_more))
            elif granted == session.tasks and link not in lane.to_ask:
                lane.to_ask.append(link)
        self._close(lane)

    def on_decline(self, link: Link, decline: Decline) -> None:
        if session := self.sessions.answered(link, decline.session):
            declined = Declined(inert(decline.reason), decline.never_fits, is_lasting=decline.never_fits)
            session.lane.declined[link.name] = declined
            if not session.unanswered and session.is_open:
                self._close(session.lane)

    def on_refusal(self, link: Link, job: Job, reason: str) -> None:
        """The task is back. It gets no first round, or it would go straight to the peer that refused it."""
        self.lanes.place(job)
        if lane := self.lanes.of_job.get(job.id):
            lane.declined[link.name] = Declined(inert(reason), is_lasting=True)

    def located(self, lane: Lane, links: Sequence[Link]) -> list[Link]:
        """Those of the links that answer and that the location chain leaves, best first."""
        peers = [
            link.peer for link in lane.links if link in links and self._links.is_up(link) and not link.refusal
        ]
        located = self._chains.locate(lane.candidate, peers, self._view) if peers else ()
        return [self._links.by_name[peer.name] for peer in located]

    def _has_refused(self, link: Link, lane: Lane) -> bool:
        declined = lane.declined.get(link.name)
        return declined is not None and declined.is_lasting

    def _could_take(self, link: Link, lane: Lane) -> bool:
        free_cpus = link.peer.ad.free_cpus
        return (free_cpus is None or lane.cores <= free_cpus) and not self._has_refused(link, lane)

    def _ask_next(self, lane: Lane, links: Sequence[Link]) -> bool:
        located = self.located(lane, links)
        if located:
            lane.to_ask += [link for link in located if link not in lane.to_ask]
            self._due[lane] = None
        return bool(located)

    def _move_on(self) -> list[Lane]:
        due, self._due = list(self._due), {}
        for lane in due:
            if lane.session is None and (links := self._next_peers(lane)):
                self._offer(lane, links)
            # A job that cannot start here yet loses nothing by waiting in the queue meanwhile.
            if lane.withheld and (lane.session is None or not self._view.starts_now(lane.candidate)):
                jobs, lane.withheld = [self._state.ledger.jobs[job_id] for job_id in lane.withheld], {}
                self._scheduler.update(jobs, ())
            if lane.session is None and not lane.kept_by:
                lane.fresh.clear()
        return due

    def _next_peers(self, lane: Lane) -> list[Link]:
        """Walk the peers in order, and stop at the first for which the job is kept."""
        links: list[Link] = []
        at_once = self._settings.sites_at_once if self._settings.dispatcher else 1
        lane.kept_by = None
        while lane.to_ask and len(links) < at_once and self._offered(lane):
            link = lane.to_ask.popleft()
            lane.kept_by = self._keeper(lane, link)
            if lane.kept_by:
                break
            links.append(link)
        if lane.kept_by or not links:
            lane.to_ask.clear()
        return links

    def _keeper(self, lane: Lane, link: Link) -> str | None:
        keeper = self._chains.keeper(lane.candidate, link.peer, self._view)
        return keeper if keeper and self._view.never_fits_here(lane.candidate) is None else None

    def _offered(self, lane: Lane) -> dict[int, None]:
        if self._settings.offer_again or self._view.never_fits_here(lane.candidate):
            return lane.jobs
        return lane.fresh

    def _offer(self, lane: Lane, links: list[Link]) -> None:
        jobs = (self._state.ledger.jobs[job_id] for job_id in islice(self._offered(lane), MAX_OFFERED_TASKS))
        arrays = (self._scheduler.waiting(job) if job.spec.array else None for job in jobs)
        tasks = min(sum(array.count if array else 1 for array in arrays), MAX_OFFERED_TASKS)
        shape = Shape(self.sessions.open(lane, tasks, links).id, lane.candidate.owner, lane.wants, tasks)
        for link in links:
            self._links.ask(link.name).offers.append(shape)

    def _close(self, lane: Lane) -> None:
        lane.session = None
        self._due[lane] = None

    def _grant(self, lane: Lane, link: Link, accept: Accept, most: int) -> int:
        granted, offered = 0, self._offered(lane)
        while offered and granted < most:
            job = self._state.ledger.jobs[next(iter(offered))]
            self._loans.grant(job, self._scheduler.take_task(job), link.name, accept.session, accept.history)
            self.sort([job])
            granted += 1
        return granted

    def _say_what_is_wanted(self) -> None:
        """Any message says it. One is sent for it alone if a peer would announce too little, or too much."""
        wanted = self._links.wanted_cpus
        for link in self._links.outbound:
            told = link.we_want_cpus
            is_narrower = wanted is not None and (told is None or wanted < told)
            if is_narrower or (wanted != told and link in self._with_room):
                self._links.ask(link.name)
