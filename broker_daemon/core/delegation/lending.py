"""At the peer: judging offers, taking in granted jobs, and telling their origin what becomes of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from broker_daemon.core.attempts import Attempts
from broker_daemon.core.delegation.links import Link, Links
from broker_daemon.core.descriptions import needs_from
from broker_daemon.core.offers import Offers
from broker_daemon.core.records import GrantKey, GrantRecord
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.core.views import held
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import ENDED, Job, Origin, Outcome, State, Stopping, Task
from broker_daemon.model.needs import CPUS, Needs
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.model.spelling import quoted
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.planner import Planner, Promise
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.jobs import Offer
from broker_daemon.protocol.peers import Accept, Decline, Follow, FromOrigin, JobGrant, News, Shape

MAX_ACCEPTED_TASKS = 10_000  # that await their grant, for one origin
_LONGEST_REASON = 2000
_UNKNOWN_GRANT = "The site has no record of this grant."


@dataclass(slots=True)
class _Accepted:
    """Resources are held from the accept to the grant, or every offer would be promised the same cores."""

    job: Candidate
    cores: int  # of each task
    expires_listened_ms: int
    tasks: int = 0
    promises: list[Promise] = field(default_factory=list)


class Lending:
    def __init__(
        self,
        state: SiteState,
        planner: Planner,
        offers: Offers,
        attempts: Attempts,
        view: PolicyView,
        links: Links,
    ) -> None:
        self._state = state
        self._ledger = state.ledger
        self._planner = planner
        self._offers = offers
        self._attempts = attempts
        self._view = view
        self._links = links
        self._session_ms = 1000 * parse_duration_s(state.settings.delegation.session)
        self._accepted: dict[tuple[str, int], _Accepted] = {}  # by origin and session, oldest first
        self._spent: list[Promise] = []  # held until the pass in which their jobs take their place
        self._cores: dict[int, int] = {}  # of each unfinished foreign job
        self.has_taken_jobs = False  # in this turn
        for job in state.ledger.jobs.values():
            if job.origin:
                self._count_in(job, job.origin)

    def on_message(self, site: str, message: FromOrigin) -> None:
        for grant in message.grants:
            key = (site, grant.job_id, grant.number)
            self._report(key, self._recorded(key) or self._take(site, grant, message.attachments))
        for veto in message.vetoes:
            self._give_up((site, veto.session))
        for follow in message.follows:
            self._follow(site, follow)
        for shape in message.offers:
            self._consider(site, shape)

    def before_pass(self) -> None:
        now_ms = self._state.listened_ms
        while self._accepted and next(iter(self._accepted.values())).expires_listened_ms <= now_ms:
            self._give_up(next(iter(self._accepted)))
        while self._spent:
            self._planner.withdraw(self._spent.pop())

    def next_expiry_ms(self) -> int | None:
        oldest = next(iter(self._accepted.values()), None)
        return None if oldest is None else self._state.when_listened(oldest.expires_listened_ms)

    def notice(self, changed: Iterable[Job]) -> None:
        for job in changed:
            if origin := job.origin:
                news = self._news(job, origin)
                self._links.tell(origin.site).news.append(news)
                if news.state in ENDED and job.id in self._cores:
                    self._links.tally(origin.site).lent_core_s += news.core_s
                    self._links.foreign_cores -= self._cores.pop(job.id)
                    if link := self._links.by_name.get(origin.site):
                        link.foreign_now -= 1

    def _caller(self, site: str, user: str) -> Caller:
        link: Link | None = self._links.by_name.get(site)
        account = link and link.settings.account_of(user)
        if not account:
            raise BrokerError(
                f"User {quoted(user)} of site {site} has no account at {self._view.name}. Ask its admin for one.",
                Code.FORBIDDEN,
            )
        return Caller(
            Principal(Kind.USER, account), groups=self._state.settings.account_groups.get(account, ())
        )

    def _consider(self, site: str, shape: Shape) -> None:
        if (site, shape.session) in self._accepted:
            return
        tell, never = self._links.tell(site), None
        try:
            caller = self._caller(site, shape.user)
            needs, _ = self._offers.with_defaults(needs_from(shape.wants, Needs()))
            job = Candidate(caller.principal.name, caller.groups, needs, 1, origin=site)
            if never := self._offers.never_runs(job):
                raise BrokerError(never)
            tell.accepts.append(Accept(shape.session, self._accept(site, shape, job)))
        except BrokerError as error:
            tell.declines.append(Decline(shape.session, str(error)[:_LONGEST_REASON], never is not None))

    def _accept(self, site: str, shape: Shape, job: Candidate) -> int:
        """As many of the tasks as pass, each judged with those before it in place."""
        accepted = _Accepted(job, self._view.cores(job), self._state.listened_ms + self._session_ms)
        awaited = sum(each.tasks for (origin, _), each in self._accepted.items() if origin == site)
        if awaited + shape.tasks > MAX_ACCEPTED_TASKS:
            raise BrokerError("Too many accepted tasks await their grants.", Code.BUSY)
        try:
            while accepted.tasks < shape.tasks:
                self._offers.apply_policies(job)
                accepted.tasks += 1
                self._links.foreign_cores += accepted.cores
                if promise := self._planner.promise(self._view.as_waiting(job), self._state.now_ms):
                    accepted.promises.append(promise)
        except BrokerError:
            if not accepted.tasks:
                raise
        self._accepted[site, shape.session] = accepted
        return accepted.tasks

    def _give_up(self, key: tuple[str, int]) -> None:
        if accepted := self._accepted.pop(key, None):
            self._links.foreign_cores -= accepted.tasks * accepted.cores
            self._spent += accepted.promises

    def _take(self, site: str, grant: JobGrant, attachments: Mapping[str, msgspec.Raw]) -> GrantRecord:
        origin = Origin(site, grant.user, grant.job_id, grant.number)
        try:
            draft = self._offers.describe(self._caller(site, grant.user), _unpacked(grant.offer, attachments))
            job = draft.job
            candidate = Candidate(job.owner, job.groups, job.spec.needs, 1, origin=site)
            if job.spec.array and job.spec.array[0][:2] != (job.spec.array[-1][1],) * 2:
                raise BrokerError("A grant is for one task.")
            if not self._use_accept((site, grant.session), candidate):
                if never := self._offers.never_runs(candidate):
                    raise BrokerError(never)
                self._offers.apply_policies(candidate)
                self._spent += filter(
                    None, [self._planner.promise(self._view.as_waiting(candidate), job.submitted_ms)]
                )
        except BrokerError as error:
            record = GrantRecord(None, str(error)[:_LONGEST_REASON])
        else:
            job.origin = origin
            self._offers.admit(draft)
            self._links.tally(site).foreign += 1
            self._count_in(job, origin)
            self.has_taken_jobs = True
            record = GrantRecord(job.id, None)
        self._state.changes.grants[site, grant.job_id, grant.number] = record
        return record

    def _use_accept(self, key: tuple[str, int], job: Candidate) -> bool:
        accepted = self._accepted.get(key)
        if accepted is None or accepted.job != job:
            return False
        accepted.tasks -= 1
        self._links.foreign_cores -= accepted.cores
        if not accepted.tasks:
            self._give_up(key)
        elif accepted.promises:
            self._spent.append(accepted.promises.pop(0))
        return True

    def _count_in(self, job: Job, origin: Origin) -> None:
        self._cores[job.id] = self._view.cores(Candidate(job.owner, job.groups, job.spec.needs, 1))
        self._links.foreign_cores += self._cores[job.id]
        if link := self._links.by_name.get(origin.site):
            link.foreign_now += 1

    def _recorded(self, key: GrantKey) -> GrantRecord | None:
        return self._state.changes.grants.get(key) or self._ledger.history.grants.get(key)

    def _follow(self, site: str, follow: Follow) -> None:
        key = (site, follow.job_id, follow.number)
        record = self._recorded(key)
        if record is None:
            record = self._state.changes.grants[key] = GrantRecord(None, _UNKNOWN_GRANT)
        if follow.stop and (job := self._ledger.jobs.get(record.job_id or 0)):
            self._stop(job, site)
        self._report(key, record)

    def _stop(self, job: Job, site: str) -> None:
        outcome = Outcome(message=f"Cancelled by its origin, site {site}.")
        for task in self._ledger.live_among(job, None):
            if task.state is not State.RUNNING:
                self._ledger.end(job, task, State.CANCELLED, outcome, self._state.now_ms)
            elif task.attempt and task.attempt.stopping is not Stopping.CANCEL:
                self._attempts.stop(job, task, Stopping.CANCEL)
        self._ledger.skip(job, None, outcome, self._state.now_ms)

    def _report(self, key: GrantKey, record: GrantRecord) -> None:
        site, job_id, number = key
        if record.job_id in self._ledger.changed_jobs:
            return  # `notice` tells of it at the end of the turn
        job = self._ledger.jobs.get(record.job_id or 0) or self._ledger.history.jobs.get(record.job_id or 0)
        if job and job.origin:
            news = self._news(job, job.origin)
        elif record.job_id:
            gone = Outcome(message="It has ended, and the site no longer keeps its record.")
            news = News(job_id, number, peer_job_id=record.job_id, state=State.FAILED, outcome=gone)
        else:
            news = News(job_id, number, refusal=record.refusal)
        self._links.tell(site).news.append(news)

    def _news(self, job: Job, origin: Origin) -> News:
        now_ms, task = self._state.now_ms, self._only_task(job)
        news = News(origin.job_id, origin.number, peer_job_id=job.id)
        if task and task.attempt:
            news.grants, news.started_ago_ms = task.attempt.grants, max(0, now_ms - task.attempt.started_ms)
            news.core_s = sum(
                held(attempt, CPUS) * (attempt.ended_ms - attempt.started_ms) / 1000
                for attempt in (*task.earlier, task.attempt)
                if attempt.ended_ms
            )
        if job.ended_ms is None:
            news.state = self._ledger.state_of(job)
        else:
            news.state, news.outcome, news.ended_ago_ms = (
                job.state,
                job.outcome,
                max(0, now_ms - job.ended_ms),
            )
        return news

    def _only_task(self, job: Job) -> Task | None:
        ledger, index = self._ledger, job.indices[0][0]
        return (
            ledger.live_tasks(job.id).get(index)
            or ledger.changed_tasks.get((job.id, index))
            or ledger.history.tasks.get(job.id, {}).get(index)
        )


def _unpacked(offer: Offer, attachments: Mapping[str, msgspec.Raw]) -> Offer:
    """With its attachments, and without what only means something at the origin or would favour it here."""
    digest = offer.environment
    try:
        return replace(
            offer,
            script=offer.script and msgspec.json.decode(attachments[offer.script], type=str),
            environment=msgspec.json.decode(attachments[digest], type=dict[str, str])
            if isinstance(digest, str)
            else digest,
            after=(),
            sites=(),
            priority=0,
            reservation=None,
            hold=False,
            interactive=False,
            notify=False,
        )
    except (KeyError, ValueError, RecursionError):
        raise BrokerError("The grant lacks its script or environment.") from None
