"""Making the state in a backup safe to run from, when nobody knows what happened after it."""

from broker_daemon.core.attempts import RESTORED, attempt_of
from broker_daemon.core.records import Changes, Counters, Snapshot
from broker_daemon.core.state import ATTEMPT_IDS_PER_MS
from broker_daemon.model.jobs import State

# More than a daemon can take in. Used only when the database that follows the backup cannot be read.
MOST_JOBS_PER_MS = 100
_ROUND_ID = 1_000_000


def distrust(snapshot: Snapshot, taken_ms: int, later: Counters | None, now_ms: int) -> Changes:
    """Hold what waited, and mark what ran so that it goes on only if an agent reports it."""
    counters = snapshot.counters
    if later and later.database == counters.database and later.next_job_id >= counters.next_job_id:
        counters.next_job_id = later.next_job_id
    else:
        highest = counters.next_job_id + abs(now_ms - taken_ms) * MOST_JOBS_PER_MS
        counters.next_job_id = max(
            highest // _ROUND_ID * _ROUND_ID + _ROUND_ID, later.next_job_id if later else 0
        )
    later = later or counters
    next_attempt_id = max(counters.next_attempt_id, later.next_attempt_id, now_ms * ATTEMPT_IDS_PER_MS)
    counters.forgotten_attempts.append((counters.next_attempt_id, next_attempt_id))
    counters.next_attempt_id = next_attempt_id
    counters.epoch = max(counters.epoch, later.epoch, now_ms)
    changes = Changes(counters, jobs=list(snapshot.jobs), tasks=list(snapshot.tasks))
    for job in changes.jobs:
        job.held, job.note = True, RESTORED
        job.state = State.RUNNING if job.running else State.HELD
    for task in changes.tasks:
        if task.state is State.RUNNING:
            attempt_of(task).unconfirmed = True
        else:
            task.state = State.HELD
    return changes
