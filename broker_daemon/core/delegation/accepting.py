"""At the peer: judging offers, and keeping room from an accept until its grants come."""

from collections import Counter, deque
from dataclasses import dataclass, field

from broker_daemon.core.delegation.links import Links
from broker_daemon.core.delegation.texts import reason_of
from broker_daemon.core.descriptions import needs_from
from broker_daemon.core.offers import Offers
from broker_daemon.core.site_view import PolicyView
from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs
from broker_daemon.planner.planner import Planner, Promise
from broker_daemon.policies.verdicts import Candidate
from broker_daemon.protocol.peers import LONGEST_TEXT, Accept, Decline, Shape

MAX_ACCEPTED_TASKS = 10_000  # that await their grant, for one origin
_NOTHING_NAMED = Needs()


def history_of(state: SiteState) -> int:
    """Where the last gap in the site's records ends."""
    return state.counters.forgotten_attempts[-1][1]


@dataclass(slots=True)
class _Accepted:
    """Without the promises, every offer would be accepted for the same cores."""

    job: Candidate
    cores: int  # of each task
    expires_listened_ms: int
    tasks: int = 0
    promises: deque[Promise] = field(default_factory=deque)


class Accepting:
    def __init__(
        self, state: SiteState, planner: Planner, offers: Offers, view: PolicyView, links: Links
    ) -> None:
        self._state = state
        self._planner = planner
        self._offers = offers
        self._view = view
        self._links = links
        self._session_ms = state.settings.delegation.session_ms
        self._accepted: dict[tuple[str, int], _Accepted] = {}  # by origin and session, oldest first
        self._awaited: Counter[str] = Counter()  # tasks, by origin
        self._spent: list[Promise] = []  # kept until the pass in which their jobs take their place

    def consider(self, site: str, shape: Shape) -> None:
        if (site, shape.session) in self._accepted:
            return
        tell = self._links.tell(site)
        try:
            caller = self._links.account_of(site, shape.user)
            needs, _ = self._offers.with_defaults(needs_from(shape.wants, _NOTHING_NAMED))
            job = Candidate(caller.principal.name, caller.groups, needs, 1, origin=site)
            if never := self._never_runs(job):
                tell.declines.append(Decline(shape.session, never[:LONGEST_TEXT], never_fits=True))
            else:
                tell.accepts.append(self._accept(site, shape, job))
        except Exception as error:
            tell.declines.append(Decline(shape.session, reason_of(error, self._state)))

    def admit(self, site: str, session: int, job: Candidate) -> None:
        """Raise unless a granted job is taken. One that no standing accept covers is judged afresh."""
        accepted = self._accepted.get((site, session))
        if accepted is None or accepted.job != job:
            if never := self._never_runs(job):
                raise BrokerError(never)
            self._offers.apply_policies(job)
            if promise := self._promise(job):
                self._spent.append(promise)
            return
        self._count(site, accepted, -1)
        if accepted.promises:
            self._spent.append(accepted.promises.popleft())
        if not accepted.tasks:
            self.give_up(site, session)

    def give_up(self, site: str, session: int) -> None:
        if accepted := self._accepted.pop((site, session), None):
            self._count(site, accepted, -accepted.tasks)
            self._spent += accepted.promises

    def before_pass(self) -> None:
        while (oldest := self._oldest()) and oldest.expires_listened_ms <= self._state.listened_ms:
            self.give_up(*next(iter(self._accepted)))
        while self._spent:
            self._planner.withdraw(self._spent.pop())

    def next_expiry_ms(self) -> int | None:
        oldest = self._oldest()
        return self._state.when_listened(oldest.expires_listened_ms) if oldest else None

    def _oldest(self) -> _Accepted | None:
        return next(iter(self._accepted.values()), None)

    def _never_runs(self, job: Candidate) -> str | None:
        if job.needs.reservation is not None:
            return "A foreign job cannot use a reservation."
        try:
            return self._offers.never_runs(job)
        except BrokerError as error:  # such as a queue that this site lacks
            return str(error)

    def _accept(self, site: str, shape: Shape, job: Candidate) -> Accept:
        """As many of the tasks as pass, each judged with those before it in place."""
        most = min(shape.tasks, MAX_ACCEPTED_TASKS - self._awaited[site])
        if most <= 0:
            raise BrokerError("Too many accepted tasks await their grants.", Code.BUSY)
        self._offers.apply_policies(job)
        accepted = _Accepted(job, self._view.cores(job), self._state.listened_ms + self._session_ms)
        self._accepted[site, shape.session] = accepted
        objection = None
        while accepted.tasks < most and objection is None:
            self._count(site, accepted, 1)
            if promise := self._promise(job):
                accepted.promises.append(promise)
            objection = self._objection(job) if accepted.tasks < most else None
        return Accept(shape.session, accepted.tasks, history_of(self._state), objection)

    def _objection(self, job: Candidate) -> str | None:
        try:
            self._offers.apply_policies(job)
        except Exception as error:
            return reason_of(error, self._state)
        return None

    def _promise(self, job: Candidate) -> Promise | None:
        return self._planner.promise(self._view.as_waiting(job), self._state.now_ms)

    def _count(self, site: str, accepted: _Accepted, tasks: int) -> None:
        accepted.tasks += tasks
        self._awaited[site] += tasks
        self._links.foreign_cores += tasks * accepted.cores
        self._view.awaited_jobs[accepted.job.owner] += tasks
