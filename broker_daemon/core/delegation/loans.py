"""At the origin: tasks that were granted to a peer, until the peer says how they ended."""

from collections import Counter
from collections.abc import Iterable

from broker_daemon.core.delegation.links import Links
from broker_daemon.core.descriptions import offer_of
from broker_daemon.core.scheduling import needs_of
from broker_daemon.core.state import SiteState
from broker_daemon.model.jobs import ENDED, Job, Loan, Outcome, Reason, State, Stopping, Task
from broker_daemon.protocol.peers import Follow, JobGrant, News


def loan_of(task: Task) -> Loan:
    assert task.loan is not None
    return task.loan


class Loans:
    def __init__(self, state: SiteState, links: Links) -> None:
        self._state = state
        self._ledger = state.ledger
        self._links = links
        self._tasks: dict[int, Task] = {
            task.loan.number: task
            for task in state.ledger.all_live_tasks()
            if task.loan and task.state is State.DELEGATED
        }

    def at(self, site: str) -> list[Task]:
        return [task for task in self._tasks.values() if loan_of(task).site == site]

    def counts(self) -> Counter[str]:
        return Counter(loan_of(task).site for task in self._tasks.values())

    def grant(self, job: Job, task: Task, site: str, session: int) -> None:
        task.loan = Loan(site, self._state.take_attempt_id(), self._state.now_ms)
        self._tasks[task.loan.number] = task
        self._ledger.move(job, task, State.DELEGATED)
        self._send(task, session)

    def follow(self, site: str) -> None:
        """Say again all that the peer may have missed, and ask for all that we may have."""
        for task in self.at(site):
            self._send(task)
        self._links.ask(site).follows += [Follow(*grant, stop=True) for grant in self._reclaimed(site)]

    def notice(self, changed: Iterable[Task]) -> None:
        for task in changed:
            if task.loan is None:
                continue
            if task.state is State.DELEGATED and task.loan.stopping:
                self._send(task)
            elif task.state in (State.PENDING, State.HELD):
                task.loan = None  # requeued

    def hear(self, site: str, news: News) -> str | None:
        """Returns the reason if the peer has refused a grant."""
        task = self._tasks.get(news.number)
        if task is None or (task.job_id, loan_of(task).site) != (news.job_id, site):
            if (news.job_id, news.number) in self._reclaimed(site) and (news.refusal or news.state in ENDED):
                self._links.tally(site).reclaimed.remove((news.job_id, news.number))
            return None
        job, loan = self._ledger.jobs[task.job_id], loan_of(task)
        if news.refusal is None:
            self._take_news(job, task, news)
        elif loan.job_id is None:
            self.take_back(task)
            return news.refusal
        else:
            lost = Outcome(
                Reason.HOST_LOST, message=f"Site {site} took the job, and has lost its record of it."
            )
            self._end(job, task, State.FAILED, lost, self._state.now_ms)
        return None

    def reclaim(self, task: Task) -> None:
        """On an admin's word that the peer is gone. Should it return, it is told to stop."""
        loan = loan_of(task)
        self._links.tally(loan.site).reclaimed.append((task.job_id, loan.number))
        self.take_back(task)

    def take_back(self, task: Task) -> None:
        job, loan = self._ledger.jobs[task.job_id], loan_of(task)
        del self._tasks[loan.number]
        task.loan = None
        if loan.stopping is Stopping.CANCEL:
            self._ledger.end(job, task, State.CANCELLED, Outcome(), self._state.now_ms)
        else:
            self._ledger.move(job, task, State.HELD if job.held else State.PENDING)

    def _reclaimed(self, site: str) -> list[tuple[int, int]]:
        return self._state.counters.peers[site].reclaimed

    def _send(self, task: Task, session: int = 0) -> None:
        job, loan = self._ledger.jobs[task.job_id], loan_of(task)
        message = self._links.ask(loan.site)
        if loan.job_id is not None or loan.stopping:
            message.follows.append(Follow(job.id, loan.number, stop=loan.stopping is not None))
        else:
            offer = offer_of(job, needs_of(job, task), task.index)
            message.grants.append(JobGrant(job.id, loan.number, job.owner, offer, session))

    def _take_news(self, job: Job, task: Task, news: News) -> None:
        loan, now_ms = loan_of(task), self._state.now_ms
        if loan.job_id is None:
            loan.job_id = news.peer_job_id or 0
            self._links.tally(loan.site).delegated += 1
            self._ledger.touch(job, task)
        if news.started_ago_ms is not None and (loan.started_ms is None or news.grants != loan.grants):
            loan.started_ms, loan.grants = max(now_ms - news.started_ago_ms, loan.granted_ms), news.grants
            job.started_ms = job.started_ms or loan.started_ms
            self._ledger.touch(job, task)
        if news.state in ENDED:
            ended_ms = max(now_ms - news.ended_ago_ms, loan.started_ms or loan.granted_ms)
            tally = self._links.tally(loan.site)
            tally.borrowed_core_s += news.core_s
            tally.weighted_response_s += news.core_s * max(0, ended_ms - job.submitted_ms) / 1000
            self._end(job, task, news.state, news.outcome or Outcome(), ended_ms)

    def _end(self, job: Job, task: Task, state: State, outcome: Outcome, at_ms: int) -> None:
        if loan_of(task).stopping is Stopping.REQUEUE:
            self.take_back(task)
        else:
            del self._tasks[loan_of(task).number]
            self._ledger.end(job, task, state, outcome, at_ms)
