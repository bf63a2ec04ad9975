"""At the origin: offering waiting tasks to peers, and granting them to whoever accepts.

Like jobs of one user form a lane and are offered together, so a burst costs one offer, not one each.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NamedTuple

from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.delegation.loans import Loans
from broker_daemon.core.descriptions import wants_of
from broker_daemon.core.scheduling import Scheduler
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import ATTEMPT_IDS_PER_MS, SiteState
from broker_daemon.model.jobs import Job
from broker_daemon.model.needs import Needs
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.planner import Planner
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.peers import MAX_OFFERED_TASKS, Accept, Decline, Shape, Veto

LANES_OFFERED_AT_ONCE = 200
_UNANSWERED = "It did not answer the last offer in time."

LaneKey = tuple[Needs, str, tuple[str, ...], tuple[str, ...]]


class Declined(NamedTuple):
    reason: str
    never_fits: bool = False


@dataclass(slots=True, eq=False)
class Lane:
    key: LaneKey
    candidate: Candidate
    cores: int
    jobs: dict[int, None] = field(default_factory=dict)
    fresh: dict[int, None] = field(default_factory=dict)  # kept from the planner during their first offers
    to_ask: deque[Link] = field(default_factory=deque)
    session: "Session | None" = None
    declined: dict[str, Declined] = field(default_factory=dict)
    kept_by: str | None = None


@dataclass(slots=True, eq=False)
class Session:
    lane: Lane
    unanswered: set[str]
    expires_listened_ms: int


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
        self._settings = state.settings.delegation
        self._session_ms = 1000 * parse_duration_s(self._settings.session)
        self._lanes: dict[LaneKey, Lane] = {}
        self.lane_of: dict[int, Lane] = {}  # by job
        self._sessions: dict[int, Session] = {}  # oldest first
        self._session_ids = count(state.counters.epoch * ATTEMPT_IDS_PER_MS)
        self._due: dict[Lane, None] = {}  # to be moved on to their next peer
        self._kept: dict[Lane, None] = {}  # in this turn, in the belief that they would start here

    def sort(self, jobs: Iterable[Job], *, are_new: bool = True) -> None:
        """Bring the lanes up to date with jobs that changed."""
        for job in jobs:
            sites = self._links.sites_of(job)
            waiting = self._scheduler.waiting(job) if sites else None
            key = waiting and (waiting.needs, job.owner, job.groups, sites)
            lane = self.lane_of.get(job.id)
            if lane and lane.key != key:
                self._leave(lane, job.id)
            if key and job.id not in self.lane_of:
                self._join(key, job.id, are_new)
            if key and job.id in self.lane_of[job.id].fresh:
                self._planner.dequeue(job.id)

    def offer_fresh(self) -> None:
        """Before the planner's pass, since the site may prefer a peer even for a job that could start."""
        self._expire_sessions()
        self._move_on(keep_for_later=True)

    def offer_waiting(self, with_room: Sequence[tuple[Link, int | None]]) -> None:
        """After the pass. Each peer comes with its free cores, if those are known."""
        for lane in self._kept:
            if self._may_offer_again(lane):
                self._ask_next(lane, self._ordered(lane, self._links.allowed(lane.candidate.sites)))
        self._kept.clear()
        asked: dict[Lane, list[Link]] = {}
        for link, room in with_room:
            lanes = (lane for lane in self._lanes.values() if self._could_go(lane, link, room))
            for lane in heapq.nsmallest(LANES_OFFERED_AT_ONCE, lanes, key=lambda lane: next(iter(lane.jobs))):
                asked.setdefault(lane, []).append(link)
        for lane, links in asked.items():
            self._ask_next(lane, self._ordered(lane, links))
        self._move_on(keep_for_later=False)
        for link in self._links.outbound:
            if link.we_want_room != bool(self._lanes):
                link.we_want_room = bool(self._lanes)
                self._links.ask(link.name).hello |= link.we_want_room

    def next_expiry_ms(self) -> int | None:
        oldest = next(iter(self._sessions.values()), None)
        return None if oldest is None else self._state.when_listened(oldest.expires_listened_ms)

    def on_accept(self, link: Link, accept: Accept) -> None:
        session = self._answered(link, accept.session)
        if session is None or session.lane.session is not session:
            self._links.ask(link.name).vetoes.append(Veto(accept.session, is_invalid=session is None))
            return
        lane = session.lane
        lane.declined.pop(link.name, None)
        if self._grant(lane, link, accept) < accept.tasks:
            self._links.ask(link.name).vetoes.append(Veto(accept.session))
        # The first accept wins. What it left is offered to the others anew.
        lane.to_ask.extendleft(self._links.by_name[name] for name in sorted(session.unanswered))
        self._close(lane)

    def on_decline(self, link: Link, decline: Decline) -> None:
        if session := self._answered(link, decline.session):
            session.lane.declined[link.name] = Declined(decline.reason, decline.never_fits)
            if not session.unanswered and session.lane.session is session:
                self._close(session.lane)

    def on_refusal(self, link: Link, job: Job, reason: str) -> None:
        """The task is back. It is not fresh, or it would go straight to the peer that refused it."""
        self.sort([job], are_new=False)
        if lane := self.lane_of.get(job.id):
            lane.declined[link.name] = Declined(reason)

    def _join(self, key: LaneKey, job_id: int, is_new: bool) -> None:
        if key not in self._lanes:
            needs, owner, groups, sites = key
            candidate = Candidate(owner, groups, needs, 1, sites)
            self._lanes[key] = Lane(key, candidate, self._view.cores(candidate))
        lane = self.lane_of[job_id] = self._lanes[key]
        lane.jobs[job_id] = None
        if is_new:
            if not lane.fresh:
                self._ask_next(lane, self._ordered(lane, self._links.allowed(lane.candidate.sites)))
            lane.fresh[job_id] = None

    def _leave(self, lane: Lane, job_id: int) -> None:
        del self.lane_of[job_id], lane.jobs[job_id]
        lane.fresh.pop(job_id, None)
        if not lane.jobs:
            del self._lanes[lane.key]

    def _may_offer_again(self, lane: Lane) -> bool:
        if not lane.jobs:
            return False
        return self._settings.offer_again or self._view.never_fits_here(lane.candidate) is not None

    def _could_go(self, lane: Lane, link: Link, room: int | None) -> bool:
        fits = room is None or lane.cores <= room
        return fits and link in self._links.allowed(lane.candidate.sites) and self._may_offer_again(lane)

    def _ordered(self, lane: Lane, links: Sequence[Link]) -> list[Link]:
        peers = [link.peer for link in links if self._links.is_up(link) and link.refusal is None]
        located = self._state.settings.chains.locate(lane.candidate, peers, self._view)
        return [self._links.by_name[peer.name] for peer in located if peer in peers]

    def _ask_next(self, lane: Lane, links: Sequence[Link]) -> None:
        lane.to_ask += [link for link in links if link not in lane.to_ask]
        self._due[lane] = None

    def _move_on(self, keep_for_later: bool) -> None:
        due, self._due = self._due, {}
        for lane in due:
            if lane.session is not None:
                continue
            if links := self._next_peers(lane):
                self._open(lane, links)
                continue
            if lane.kept_by and keep_for_later:
                self._kept[lane] = None
            jobs, lane.fresh = [self._state.ledger.jobs[job_id] for job_id in lane.fresh], {}
            self._scheduler.update(jobs, ())

    def _next_peers(self, lane: Lane) -> list[Link]:
        """Walk the peers in order, and stop at the first for which the job is kept."""
        links: list[Link] = []
        at_once = self._settings.sites_at_once if self._settings.dispatcher else 1
        lane.kept_by = None
        while self._offered(lane) and lane.to_ask and len(links) < at_once:
            link = lane.to_ask.popleft()
            if self._view.never_fits_here(lane.candidate) is None:
                lane.kept_by = self._state.settings.chains.keeper(lane.candidate, link.peer, self._view)
            if lane.kept_by:
                break
            links.append(link)
        if not links:
            lane.to_ask.clear()
        return links

    def _offered(self, lane: Lane) -> dict[int, None]:
        return lane.jobs if self._may_offer_again(lane) else lane.fresh

    def _open(self, lane: Lane, links: list[Link]) -> None:
        jobs = (self._state.ledger.jobs[job_id] for job_id in islice(self._offered(lane), MAX_OFFERED_TASKS))
        waiting = (self._scheduler.waiting(job) if job.spec.array else None for job in jobs)
        tasks = min(sum(each.count if each else 1 for each in waiting), MAX_OFFERED_TASKS)
        session_id, expiry_ms = next(self._session_ids), self._state.listened_ms + self._session_ms
        lane.session = self._sessions[session_id] = Session(lane, {link.name for link in links}, expiry_ms)
        shape = Shape(session_id, lane.candidate.owner, wants_of(lane.candidate.needs), tasks)
        for link in links:
            self._links.ask(link.name).offers.append(shape)

    def _close(self, lane: Lane) -> None:
        lane.session = None
        self._due[lane] = None

    def _answered(self, link: Link, session_id: int) -> Session | None:
        self._expire_sessions()
        session = self._sessions.get(session_id)
        if session is None or link.name not in session.unanswered:
            return None
        session.unanswered.remove(link.name)
        if not session.unanswered:
            del self._sessions[session_id]
        return session

    def _expire_sessions(self) -> None:
        while self._sessions:
            session_id, session = next(iter(self._sessions.items()))
            if self._state.listened_ms < session.expires_listened_ms:
                return
            del self._sessions[session_id]
            if session.lane.session is session:
                session.lane.declined.update(dict.fromkeys(session.unanswered, Declined(_UNANSWERED)))
                self._close(session.lane)

    def _grant(self, lane: Lane, link: Link, accept: Accept) -> int:
        granted = 0
        while granted < min(accept.tasks, MAX_OFFERED_TASKS) and (offered := self._offered(lane)):
            job = self._state.ledger.jobs[next(iter(offered))]
            self._loans.grant(job, self._scheduler.take_task(job), link.name, accept.session)
            self.sort([job])
            granted += 1
        return granted
