"""Asking why a job waits, or whether it would."""

from typing import Any

from broker_daemon.model.jobs import State
from broker_daemon.protocol.envelope import Answer, Operation
from broker_daemon.protocol.jobs import Offer, OneJob


class Requirement(Answer):
    """One clause of a job's `require`."""

    text: str
    hosts: int  # that pass it
    hint: str | None = None  # about attributes that no host has


class Change(Answer):
    """A change to the request with which the job would start at once."""

    options: str  # of `broker update` or `broker submit`, such as "--time 2h"
    fields: dict[str, Any]  # the same, for `jobs/update` or `jobs/offer`


class Explanation(Answer, kw_only=True):
    id: str | None = None  # none for a dry run
    state: State | None = None
    starts_now: bool = False
    reasons: list[str] = []  # sentences
    hosts: int = 0  # that the site has
    requirements: list[Requirement] = []  # only for the owner and admins, as are the changes
    estimated_start_ms: int | None = None  # if every job runs to its time limit
    is_planned: bool = False  # backfill will not delay that start
    is_lower_bound: bool = False  # more jobs wait ahead than the estimate could take in
    changes: list[Change] = []  # the smallest first
    notes: tuple[str, ...] = ()  # defaults that the site would apply


WHY = Operation("jobs/why", "Say why a job waits.", OneJob, Explanation, {"id": "12"})
DRY_RUN = Operation(
    "jobs/dry-run",
    "Say what would become of a job, without submitting it.",
    Offer,
    Explanation,
    {"command": ["true"], "cpus": 8, "time": "2h"},
)

OPERATIONS: tuple[Operation[Any, Any], ...] = (WHY, DRY_RUN)
