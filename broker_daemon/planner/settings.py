"""The `[planner]` table of the daemon's settings."""

from typing import Annotated

from msgspec import Meta, Struct

Amount = Annotated[int, Meta(ge=0, le=10**12)]
Cap = dict[str, Amount | str]  # by resource, or `jobs`; memory may be a size such as "64G"


class PoolSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A queue or a parallel environment. In a list of people, `@name` is a group."""

    hosts: tuple[str, ...] = ()  # such as n01, n[01-16] or n*; none means all
    where: str | None = None  # a ClassAd condition on those hosts
    slots: Amount | None = None  # cores in use at once
    slots_per_host: Amount | None = None
    max_time: Amount | str | None = None  # this and the next are limits on each job
    max_per_job: Cap = {}
    allow: tuple[str, ...] = ()  # none means everyone
    deny: tuple[str, ...] = ()


class PlannerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    planned_starts: Annotated[int, Meta(ge=0, le=100)] = 1  # waiting jobs that backfill may not delay
    kill_after_s: Annotated[int, Meta(ge=0, le=86400)] = 10  # from TERM to KILL; added to every booking
    topology: tuple[str, ...] = ("switch", "rack")  # host attributes whose groups packing keeps whole
    counters: dict[str, Amount] = {}  # site-wide, such as licences; charged once for each job
    counters_per_core: dict[str, Amount] = {}  # likewise, but charged for each of a job's cores
    queues: dict[str, PoolSettings] = {}
    default_queue: str | None = None
    parallel_environments: dict[str, PoolSettings] = {}
    user_caps: dict[str, Cap] = {}  # on what runs at once; "*" is for each user who is not named
    group_caps: dict[str, Cap] = {}  # likewise, shared by a group's members
