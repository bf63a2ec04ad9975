"""At the peer: a foreign job as its origin is told of it."""

from typing import Literal, cast

from broker_daemon.core.ledger import Ledger
from broker_daemon.core.views import held
from broker_daemon.model.jobs import Attempt, Job, Origin, Outcome, State, Task
from broker_daemon.model.needs import CPUS, GPUS, MEMORY
from broker_daemon.protocol.peers import LONGEST_TEXT, MAX_HOSTS_NAMED, End, News, Run


def news_of(job: Job, origin: Origin, ledger: Ledger, now_ms: int) -> News:
    index = job.indices[0][0]
    task = (
        ledger.live_tasks(job.id).get(index)
        or ledger.changed_tasks.get((job.id, index))
        or ledger.history.tasks.get(job.id, {}).get(index)
    )
    news = News(origin.job_id, origin.number, peer_job_id=job.id, index=index)
    if task and task.attempt:
        news.run = _run_of(job, task.attempt, now_ms)
    if job.ended_ms is None:
        news.is_held = ledger.state_of(job) is State.HELD
    else:
        news.end = _end_of(job, task, max(0, now_ms - job.ended_ms))
    return news


def core_s_of(news: News) -> float:
    return news.run.cpus * news.end.ran_ms / 1000 if news.run and news.end else 0.0


def _run_of(job: Job, attempt: Attempt, now_ms: int) -> Run:
    hosts = tuple([grant.host for grant in attempt.grants[:MAX_HOSTS_NAMED]])
    cpus, memory_mb, gpus = held(attempt, CPUS), held(attempt, MEMORY), held(attempt, GPUS)
    return Run(job.owner, hosts, cpus, memory_mb, gpus, max(0, now_ms - attempt.started_ms))


def _end_of(job: Job, task: Task | None, ago_ms: int) -> End:
    outcome = job.outcome or Outcome()
    attempts = (*task.earlier, task.attempt) if task and task.attempt else ()
    return End(
        cast(Literal["succeeded", "failed", "cancelled"], job.state.value),
        outcome.reason,
        outcome.exit_code,
        outcome.signal,
        outcome.message and outcome.message[:LONGEST_TEXT],
        outcome.cpu_ms,
        outcome.peak_memory_kb,
        sum([attempt.ended_ms - attempt.started_ms for attempt in attempts if attempt.ended_ms]),
        ago_ms,
    )
