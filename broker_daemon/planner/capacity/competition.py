"""What jobs compete for.

Planned starts are counted for each competition, so that a backlog in one starves no other.
"""

from collections.abc import Sequence

from msgspec import Struct

from broker_daemon.model.bitsets import without

MOST_EXTRA_PLANS = 8  # beyond the setting, in all; each may cost a search in every pass


class Competition(Struct, frozen=True, cache_hash=True):
    hosts: int  # the open ones that the job may use
    scarce: frozenset[str]  # what it needs beside cores and memory: GPUs, licences, a queue's slots

    def covers(self, other: "Competition") -> bool:
        """Whether all that comes free for the other's jobs might as well go to this one's."""
        return self is other or (self.scarce == other.scarce and not without(other.hosts, self.hosts))


def may_plan(competition: Competition, planned: Sequence[Competition], planned_starts: int) -> bool:
    """Whether a job in this competition may hold a planned start, behind those that do."""
    if len(planned) < planned_starts:
        return True
    rivals = [other for other in planned if other.covers(competition)]
    return len(rivals) < planned_starts and len(planned) < planned_starts + MOST_EXTRA_PLANS
