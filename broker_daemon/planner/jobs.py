"""Jobs as the planner sees them: waiting, or booked on hosts."""

from typing import NamedTuple

from msgspec import Struct

from broker_daemon.model.needs import Grant, Needs


class Waiting(Struct, gc=False):
    job_id: int  # rises with submission
    owner: str
    groups: tuple[str, ...]
    needs: Needs
    priority: int = 0
    by_admin: bool = False  # the priority then counts against everyone's jobs, not only the owner's
    submitted_ms: int = 0
    count: int = 1  # tasks that may start; the planner counts it down
    cores: int = 0  # the fewest that one task takes; filled in by the planner


class Booking(Struct, eq=False, gc=False):
    """One running task. Compared and hashed by identity."""

    job_id: int
    owner: str
    groups: tuple[str, ...]
    needs: Needs
    grants: tuple[Grant, ...]
    start_ms: int
    time_limit_s: int | None  # of the alternative that won, for a moldable job
    weight: float  # the match cost


class PlannedStart(NamedTuple):
    job_id: int
    start_ms: int
    time_limit_s: int | None
    grants: tuple[Grant, ...]


class Pass(NamedTuple):
    started: list[Booking]
    unfinished: bool  # the budget ran out: call again soon
    wake_ms: int | None  # call again then, even if nothing else happens
