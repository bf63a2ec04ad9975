"""Slurm's names for the states of jobs."""

from collections.abc import Iterable

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Reason, State
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.jobs import JobStatus

CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "OUT_OF_MEMORY": "OOM",
    # No job is ever in these, but tools ask for them.
    "SUSPENDED": "S",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "REQUEUED": "RQ",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "STOPPED": "ST",
    "SPECIAL_EXIT": "SE",
    "REQUEUE_HOLD": "RH",
    "REQUEUE_FED": "RF",
    "SIGNALING": "SI",
    "STAGE_OUT": "SO",
}
UNFINISHED_STATES = {"PENDING", "RUNNING"}
_STATES = {State.RUNNING: "RUNNING", State.SUCCEEDED: "COMPLETED", State.CANCELLED: "CANCELLED"}
_FAILURES = {
    Reason.TIMEOUT: ("TIMEOUT", "TimeLimit"),
    Reason.OUT_OF_MEMORY: ("OUT_OF_MEMORY", "OutOfMemory"),
    Reason.HOST_LOST: ("NODE_FAIL", "NodeDown"),
    Reason.DEPENDENCY: ("CANCELLED", "DependencyNeverSatisfied"),
    Reason.LAUNCH_FAILED: ("FAILED", "JobLaunchFailure"),
    Reason.SIGNAL: ("FAILED", "RaisedSignal"),
}
_OURS = {  # every other is a failure, or never occurs
    "PENDING": (State.HELD, State.PENDING, State.DELEGATED),
    "RUNNING": (State.RUNNING,),
    "COMPLETED": (State.SUCCEEDED,),
    "CANCELLED": (State.CANCELLED, State.FAILED),
}


def state_of(job: JobStatus) -> str:
    return failure_of(job)[0] if job.state is State.FAILED else _STATES.get(job.state, "PENDING")


def failure_of(job: JobStatus) -> tuple[str, str]:
    """The state and the reason."""
    return _FAILURES.get(job.reason or Reason.EXIT, ("FAILED", "NonZeroExitCode"))


def our_states(names: Iterable[str]) -> set[State]:
    """Those of all the jobs that may show as one of these."""
    return {state for name in names for state in _OURS.get(name, (State.FAILED,))}


def state_names(words: Iterable[str]) -> set[str]:
    by_code = {code: name for name, code in CODES.items()}
    names = set()
    for word in words:
        name = by_code.get(word.upper(), word.upper())
        if name != "ALL" and name not in CODES:
            raise BrokerError(f"Invalid job state specified: {quoted(word)}.")
        names |= set(CODES) if name == "ALL" else {name}
    return names
