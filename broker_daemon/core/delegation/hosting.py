"""At the peer: taking in granted jobs, and telling their origin what becomes of them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from broker_daemon.core.attempts import RESTORED, Attempts
from broker_daemon.core.delegation.accepting import Accepting, history_of
from broker_daemon.core.delegation.links import Links
from broker_daemon.core.delegation.news import core_s_of, news_of
from broker_daemon.core.delegation.texts import reason_of
from broker_daemon.core.offers import Draft, Offers
from broker_daemon.core.records import GrantKey, GrantRecord
from broker_daemon.core.restoring import Doubts
from broker_daemon.core.roster import Roster
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Job, Origin, Outcome, State, Stopping
from broker_daemon.model.templates import away_from
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.agents import HEARTBEAT_S
from broker_daemon.protocol.jobs import Offer
from broker_daemon.protocol.peers import MAX_ROLL, End, Follow, JobGrant, News, Roll

_UNFOLLOWED_MS = 2500 * HEARTBEAT_S  # an origin follows each of its tasks at every heartbeat


@dataclass(slots=True)
class _Guest:
    """An unfinished foreign job."""

    job: Job
    origin: Origin
    cores: int
    followed_listened_ms: int


class Hosting:
    def __init__(
        self,
        state: SiteState,
        offers: Offers,
        attempts: Attempts,
        roster: Roster,
        view: PolicyView,
        links: Links,
        accepting: Accepting,
    ) -> None:
        self._state = state
        self._ledger = state.ledger
        self._offers = offers
        self._attempts = attempts
        self._roster = roster
        self._view = view
        self._links = links
        self._accepting = accepting
        self._guests: dict[int, _Guest] = {}  # by job
        self._greeted_by: dict[str, bool] = {}  # in this turn, with whether it asks for every job
        self.counts: Counter[str] = Counter()  # of guests, by origin
        for job in state.ledger.jobs.values():
            if job.origin:
                self._count_in(job, job.origin)

    def on_grant(self, site: str, grant: JobGrant, attachments: Mapping[str, msgspec.Raw]) -> None:
        key = (site, grant.job_id, grant.number)
        record = self._recorded(key)
        if record is None and grant.history == history_of(self._state):
            record = self._state.changes.grants[key] = self._take(site, grant, attachments)
        self._answer(key, record)

    def on_follow(self, site: str, follow: Follow) -> None:
        key = (site, follow.job_id, follow.number)
        record = self._recorded(key)
        if record is None and follow.history == history_of(self._state):
            record = self._state.changes.grants[key] = GrantRecord(refusal="The grant never arrived.")
        if follow.stop and record and (job := self._ledger.jobs.get(record.job_id or 0)):
            self._stop(job, site)  # no answer until that changes it, since any would bring the order again
        else:
            self._answer(key, record)

    def on_hello(self, site: str, has_restarted: bool) -> None:
        self._greeted_by[site] = has_restarted or self._greeted_by.get(site, False)

    def on_roll_call(self, site: str, call: int) -> None:
        if self.counts[site] <= MAX_ROLL:  # or else the origin goes on asking
            origins = (guest.origin for guest in self._guests.values() if guest.origin.site == site)
            self._links.tell(site).roll = Roll(call, [(each.job_id, each.number) for each in origins])

    def notice(self, changed: Iterable[Job]) -> None:
        for job in changed if self._guests else ():
            if guest := self._guests.get(job.id):
                news = self._tell(job, guest.origin)
                if news.end:
                    self._count_out(guest, news.end, core_s_of(news))
        while self._greeted_by:
            self._tell_unfollowed(*self._greeted_by.popitem())

    def _tell_unfollowed(self, site: str, every: bool) -> None:
        """So an origin learns of the jobs that it took back, or that its backup does not know."""
        for guest in self._guests.values():
            is_unfollowed = self._state.listened_ms - guest.followed_listened_ms > _UNFOLLOWED_MS
            if guest.origin.site == site and (every or is_unfollowed):
                self._tell(guest.job, guest.origin)

    def _recorded(self, key: GrantKey) -> GrantRecord | None:
        return self._state.changes.grants.get(key) or self._ledger.history.grants.get(key)

    def _take(self, site: str, grant: JobGrant, attachments: Mapping[str, msgspec.Raw]) -> GrantRecord:
        try:
            draft = self._draft(site, grant, attachments)
        except Exception as error:
            return GrantRecord(refusal=reason_of(error, self._state))
        origin = draft.job.origin = Origin(site, grant.user, grant.job_id, grant.number)
        self._offers.admit(draft)
        self._links.tally(site).foreign += 1
        self._count_in(draft.job, origin)
        return GrantRecord(draft.job.id)

    def _draft(self, site: str, grant: JobGrant, attachments: Mapping[str, msgspec.Raw]) -> Draft:
        caller, array = self._links.account_of(site, grant.user), grant.offer.array
        if not (array.isdecimal() if array is not None else grant.offer.items is None):
            raise BrokerError("A grant is for one task.")
        draft = self._offers.describe(caller, _named_for(site, _unpacked(grant.offer, attachments)))
        candidate = Candidate(draft.job.owner, caller.groups, draft.job.spec.needs, 1, origin=site)
        self._accepting.admit(site, grant.session, candidate)
        return draft

    def _count_in(self, job: Job, origin: Origin) -> None:
        cores = self._view.cores(Candidate(job.owner, job.groups, job.spec.needs, 1))
        self._guests[job.id] = _Guest(job, origin, cores, self._state.listened_ms)
        self._links.foreign_cores += cores
        self.counts[origin.site] += 1

    def _count_out(self, guest: _Guest, end: End, core_s: float) -> None:
        job, origin = guest.job, guest.origin
        del self._guests[job.id]
        self._links.foreign_cores -= guest.cores
        self.counts[origin.site] -= 1
        self._links.tally(origin.site).lent_core_s += core_s
        kept = msgspec.json.encode(End(end.state, end.reason, end.exit_code, end.signal))
        self._state.changes.grants[origin.site, origin.job_id, origin.number] = GrantRecord(job.id, end=kept)

    def _stop(self, job: Job, site: str) -> None:
        if job.note == RESTORED and self._may_run_unseen(job):
            return  # the origin would take it for ended, and it asks again
        outcome = Outcome(message=f"Cancelled by its origin, site {site}.")
        for task in self._ledger.live_among(job, None):
            if task.state is not State.RUNNING:
                self._ledger.end(job, task, State.CANCELLED, outcome, self._state.now_ms)
            elif task.attempt and task.attempt.stopping is not Stopping.CANCEL:
                self._attempts.stop(job, task, Stopping.CANCEL)
        self._ledger.skip(job, None, outcome, self._state.now_ms)

    def _may_run_unseen(self, job: Job) -> bool:
        try:
            Doubts(host.record for host in self._roster.hosts.values()).check(job.id)
        except BrokerError:
            return True
        return False

    def _answer(self, key: GrantKey, record: GrantRecord | None) -> None:
        site, job_id, number = key
        if record is None or record.job_id is None:
            self._links.tell(site).news.append(News(job_id, number, record.refusal if record else None))
        elif guest := self._guests.get(record.job_id):
            guest.followed_listened_ms = self._state.listened_ms
            if record.job_id not in self._ledger.changed_jobs:  # else `notice` tells of it
                self._tell(guest.job, guest.origin)
        elif (job := self._ledger.history.jobs.get(record.job_id)) and job.origin:
            self._tell(job, job.origin)
        elif record.end:  # the job is past keeping
            end = msgspec.json.decode(record.end, type=End)
            self._links.tell(site).news.append(News(job_id, number, peer_job_id=record.job_id, end=end))

    def _tell(self, job: Job, origin: Origin) -> News:
        news = news_of(job, origin, self._ledger, self._state.now_ms)
        self._links.tell(origin.site).news.append(news)
        return news


def _named_for(site: str, offer: Offer) -> Offer:
    """Its default output names must differ from those of our own job of that number."""
    paths = tuple(filter(None, (offer.stdout, offer.stderr)))
    return replace(
        offer,
        stdout=away_from(site, offer.stdout),
        stderr=offer.stderr and away_from(site, offer.stderr),
        variables={  # such as SGE_STDOUT_PATH
            name: away_from(site, value) if value.endswith(paths) else value
            for name, value in (offer.variables or {}).items()
        },
    )


def _unpacked(offer: Offer, attachments: Mapping[str, msgspec.Raw]) -> Offer:
    """With its attachments, and without what only means something at the origin or would favour it here."""
    script, environment = offer.script, offer.environment
    try:
        if script is not None:
            script = msgspec.json.decode(attachments[script], type=str)
        if isinstance(environment, str):
            environment = msgspec.json.decode(attachments[environment], type=dict[str, str])
    except (KeyError, ValueError, RecursionError):
        raise BrokerError("The grant lacks its script or environment.") from None
    return replace(
        offer,
        script=script,
        environment=environment,
        after=(),
        sites=(),
        priority=0,
        hold=False,
        interactive=False,
        notify=False,
    )
