"""Making the state in a backup safe to run from, when nobody knows what happened after it."""

from collections.abc import Iterable

from broker_daemon.core.attempts import RESTORED, attempt_of
from broker_daemon.core.records import Changes, Counters, HostRecord, Snapshot
from broker_daemon.core.state import ATTEMPT_IDS_PER_MS
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import State

# More than a daemon can take in. Used only when the database that follows the backup cannot be read.
MOST_JOBS_PER_MS = 100
MOST_RESERVATIONS_PER_MS = 20
_ROUND_ID = 1_000_000


def distrust(snapshot: Snapshot, taken_ms: int, later: Counters | None, now_ms: int) -> Changes:
    """Hold what waited, and mark what ran so that it goes on only if an agent reports it."""
    counters = snapshot.counters
    if later and later.database == counters.database and later.next_job_id >= counters.next_job_id:
        counters.next_job_id = later.next_job_id
    else:
        age_ms = abs(now_ms - taken_ms)
        counters.next_reservation_id = _past(counters.next_reservation_id + age_ms * MOST_RESERVATIONS_PER_MS)
        counters.next_job_id = max(
            _past(counters.next_job_id + age_ms * MOST_JOBS_PER_MS), later.next_job_id if later else 0
        )
    later = later or counters
    next_attempt_id = max(counters.next_attempt_id, later.next_attempt_id, now_ms * ATTEMPT_IDS_PER_MS)
    counters.forgotten_attempts.append((counters.next_attempt_id, next_attempt_id))
    counters.next_attempt_id = next_attempt_id
    counters.next_reservation_id = max(counters.next_reservation_id, later.next_reservation_id)
    counters.epoch = max(counters.epoch, later.epoch, now_ms)
    counters.first_job_since_restore, counters.strays_at = counters.next_job_id, {}
    changes = Changes(counters, jobs=list(snapshot.jobs), tasks=list(snapshot.tasks))
    for host in snapshot.hosts:
        host.unheard_since_job = counters.next_job_id
        changes.hosts[host.name] = host
    for job in changes.jobs:
        job.held, job.note = True, RESTORED
        job.state = State.RUNNING if job.running else State.DELEGATED if job.delegated else State.HELD
    for task in changes.tasks:
        if task.state is State.RUNNING:
            attempt_of(task).unconfirmed = True
        elif task.state is State.PENDING:
            task.state = State.HELD
    return changes


def _past(highest_id: int) -> int:
    return highest_id // _ROUND_ID * _ROUND_ID + _ROUND_ID


class Doubts:
    """The jobs that may be running without the ledger's knowledge, and so must not start again yet."""

    def __init__(self, hosts: Iterable[HostRecord]) -> None:
        self._stray_hosts: dict[int, str] = {}
        self._unheard = HostRecord("")
        for host in hosts:
            self._stray_hosts.update(dict.fromkeys(host.stray_jobs, host.name))
            if host.unheard_since_job > self._unheard.unheard_since_job:
                self._unheard = host

    def check(self, job_id: int) -> None:
        if name := self._stray_hosts.get(job_id):
            raise BrokerError(
                f"An earlier attempt of job {job_id} still runs on host {name}. Try again when it has ended.",
                Code.CONFLICT,
            )
        if job_id < self._unheard.unheard_since_job:
            name = self._unheard.name
            raise BrokerError(
                f"Job {job_id} may be running on host {name}, which has not reported since the backup was "
                f"restored. Start its agent, or if it is dead have an admin run `broker forget {name}`.",
                Code.CONFLICT,
            )
