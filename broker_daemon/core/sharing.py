"""One object for equal values, so that a hundred thousand like jobs store them once."""

from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import force_setattr

from broker_daemon.model.indices import ONLY_TASK
from broker_daemon.model.jobs import Job

T = TypeVar("T")


def shared(value: T) -> T:
    return value


if not TYPE_CHECKING:  # as a decorator it would hide the type
    shared = lru_cache(maxsize=4096)(shared)


def share_parts(job: Job) -> Job:
    """Of a job just read from the store. Jobs that differ still have most of their words in common."""
    spec, launch = job.spec, job.spec.launch
    # In place, since nobody else has these yet, and copies would double the time of a restart.
    force_setattr(launch, "command", tuple(map(shared, launch.command)))
    force_setattr(launch, "script", shared(launch.script))
    force_setattr(launch, "environment", shared(launch.environment))
    force_setattr(launch, "directory", shared(launch.directory))
    force_setattr(spec, "needs", shared(spec.needs))
    job.owner, job.groups = shared(job.owner), shared(job.groups)
    if job.unstarted == ONLY_TASK:
        job.unstarted = ONLY_TASK
    return job
