"""At the origin: tasks that were granted to a peer, until the peer says how they ended."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable

from broker_daemon.core.attempts import RESTORED
from broker_daemon.core.delegation.links import Links
from broker_daemon.core.delegation.news import core_s_of
from broker_daemon.core.delegation.texts import inert
from broker_daemon.core.descriptions import offer_of
from broker_daemon.core.roster import Roster
from broker_daemon.core.scheduling import needs_of
from broker_daemon.core.state import SiteState
from broker_daemon.model.jobs import Attempt, Job, Loan, Outcome, Reason, State, Stopping, Task
from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Grant
from broker_daemon.protocol.peers import MAX_ENTRIES, End, Follow, JobGrant, News, Roll, Run, Totals

FOLLOWED_AT_ONCE = MAX_ENTRIES  # at each peer


def loan_of(task: Task) -> Loan:
    assert task.loan is not None
    return task.loan


class Loans:
    def __init__(self, state: SiteState, roster: Roster, links: Links) -> None:
        self._state = state
        self._ledger = state.ledger
        self._roster = roster
        self._links = links
        self._tasks: defaultdict[str, dict[int, Task]] = defaultdict(dict)  # by site and grant
        self._to_follow: dict[str, deque[int]] = {}
        for task in state.ledger.all_live_tasks() if state.counters.peers else ():
            if task.loan and task.state is State.DELEGATED:
                self._tasks[task.loan.site][task.loan.number] = task

    def at(self, site: str) -> Collection[Task]:
        return self._tasks.get(site, {}).values()

    def grant(self, job: Job, task: Task, site: str, session: int, history: int) -> None:
        self._open(job, task, Loan(site, self._state.take_attempt_id(), self._state.now_ms, history))
        self._send(task, session)

    def follow(self, site: str) -> None:
        """Say again all that the peer may have missed, and ask for all that we may have."""
        self._to_follow[site] = deque(self._tasks[site])

    def follow_some(self) -> bool:
        """A dispatcher has too many to follow in one turn. False while more are left."""
        for site, numbers in self._to_follow.items():
            for _ in range(min(len(numbers), FOLLOWED_AT_ONCE)):
                if task := self._tasks[site].get(numbers.popleft()):
                    self._send(task)
        return not any(self._to_follow.values())

    def notice(self, changed: Iterable[Task]) -> None:
        for task in changed:
            if task.loan is None:
                continue
            if task.state is State.DELEGATED and task.loan.stopping:
                self._send(task)
            elif task.state in (State.PENDING, State.HELD):
                task.loan = None  # requeued

    def hear_totals(self, site: str, totals: Totals) -> None:
        known = self._state.counters.peers[site]
        if totals != Totals(known.delegated, known.borrowed_core_s):
            tally = self._links.tally(site)
            tally.delegated, tally.borrowed_core_s = totals.tasks, totals.core_s

    def hear(self, site: str, news: News) -> Task | None:
        """Returns the task if the peer has refused its grant, so that it is back."""
        task = self._tasks[site].get(news.number) or self._adopt(site, news)
        if task is None or task.job_id != news.job_id:
            if news.peer_job_id is not None and not news.end and self._is_unwanted(news):
                self._links.ask(site).follows.append(Follow(news.job_id, news.number, 0, stop=True))
            return None
        job = self._ledger.jobs[task.job_id]
        if news.peer_job_id is not None:
            self._take_news(job, task, news)
        elif news.refusal is not None and loan_of(task).job_id is None:
            self.take_back(task)
            return task
        else:
            cause = f"Site {site} has lost its record of the job, which may have run there."
            self._close(job, task, State.FAILED, Outcome(Reason.HOST_LOST, message=cause), self._state.now_ms)
        return None

    def strays_in(self, site: str, roll: Roll) -> set[int]:
        """The jobs that went to the peer after the backup, and that the ledger does not have there."""
        return {
            job_id
            for job_id, number in roll.grants
            if number not in self._tasks[site] and self._is_after_backup(number)
        }

    def take_back(self, task: Task) -> None:
        job, loan = self._ledger.jobs[task.job_id], loan_of(task)
        del self._tasks[loan.site][loan.number]
        task.loan = None
        if loan.stopping is Stopping.CANCEL:
            self._ledger.end(job, task, State.CANCELLED, Outcome(), self._state.now_ms)
        else:
            self._ledger.move(job, task, State.HELD if job.held else State.PENDING)

    def _open(self, job: Job, task: Task, loan: Loan) -> None:
        task.loan, self._tasks[loan.site][loan.number] = loan, task
        self._ledger.move(job, task, State.DELEGATED)

    def _close(self, job: Job, task: Task, state: State, outcome: Outcome, at_ms: int) -> None:
        loan = loan_of(task)
        del self._tasks[loan.site][loan.number]
        self._ledger.end(job, task, state, outcome, at_ms)

    def _send(self, task: Task, session: int = 0) -> None:
        job, loan = self._ledger.jobs[task.job_id], loan_of(task)
        message = self._links.ask(loan.site)
        if loan.job_id is not None or loan.stopping:
            message.follows.append(Follow(job.id, loan.number, loan.history, stop=loan.stopping is not None))
        else:
            offer = offer_of(job, needs_of(job, task), task.index)
            offer.retries -= task.retries_used
            message.grants.append(JobGrant(job.id, loan.number, loan.history, job.owner, offer, session))

    def _is_after_backup(self, number: int) -> bool:
        """The first gap in the records is all that came before this database, with other jobs' ids."""
        return any(low <= number < high for low, high in self._state.counters.forgotten_attempts[1:])

    def _adopt(self, site: str, news: News) -> Task | None:
        """A task that a restore has held turns out to be at a peer."""
        job = self._ledger.jobs.get(news.job_id)
        if job is None or job.note != RESTORED or news.peer_job_id is None or news.end:
            return None
        may_be_there = any(link.name == site for link in self._links.allowed(self._links.sites_of(job)))
        if not may_be_there or not self._is_after_backup(news.number):
            return None
        self._ledger.record(job, ((news.index, news.index, 1),))
        task = self._ledger.live_tasks(job.id).get(news.index)
        if task is None or task.state is not State.HELD:
            return None
        self._open(job, task, Loan(site, news.number, job.submitted_ms))
        return task

    def _is_unwanted(self, news: News) -> bool:
        """A job that was lost with our records is left to finish, since nothing else will run it."""
        if not self._state.is_forgotten(news.number):
            return True
        is_known = news.job_id in self._ledger.jobs or news.job_id in self._roster.cancelled_unseen
        return is_known and self._is_after_backup(news.number)

    def _take_news(self, job: Job, task: Task, news: News) -> None:
        loan = loan_of(task)
        if (loan.job_id, loan.is_held) != (news.peer_job_id, news.is_held):
            loan.job_id, loan.is_held = news.peer_job_id, news.is_held
            self._ledger.touch(job, task)
        if news.run:
            self._take_run(job, task, news.run)
        if news.end:
            self._take_end(job, task, news.end, core_s_of(news))

    def _take_run(self, job: Job, task: Task, run: Run) -> None:
        loan, hosts = loan_of(task), tuple(map(inert, run.hosts))
        if hosts != loan.hosts:
            loan.account, loan.hosts = inert(run.account), hosts
            loan.held = {CPUS: run.cpus, MEMORY: run.memory_mb, GPUS: run.gpus}
            loan.started_ms = max(self._state.now_ms - run.started_ago_ms, loan.granted_ms)
            job.started_ms = job.started_ms or loan.started_ms
            self._ledger.touch(job, task)

    def _take_end(self, job: Job, task: Task, end: End, core_s: float) -> None:
        loan = loan_of(task)
        ended_ms = max(self._state.now_ms - end.ago_ms, loan.started_ms or loan.granted_ms)
        message = f"At site {loan.site}: {inert(end.message)}" if end.message else None
        outcome = Outcome(end.reason, end.exit_code, end.signal, message, end.cpu_ms, end.peak_memory_kb)
        if loan.hosts:
            tally = self._links.tally(loan.site)
            tally.measured_core_s += core_s
            tally.weighted_response_s += core_s * max(0, ended_ms - job.submitted_ms) / 1000
            started_ms = max(ended_ms - end.ran_ms, loan.granted_ms)
            grants = (Grant(loan.site, loan.held),)
            attempt = Attempt(loan.number, 1, grants, started_ms, outcome=outcome, ended_ms=ended_ms)
            self._state.changes.borrowed.append((job.owner, attempt))
        if loan.stopping is Stopping.REQUEUE:
            self.take_back(task)
        else:
            self._close(job, task, State(end.state), outcome, ended_ms)
