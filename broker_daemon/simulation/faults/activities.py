"""What users, admins and bad luck do to a site. Each activity plans its own part of a run."""

from collections.abc import Callable

from broker_daemon.simulation.faults.sites import SimulatedSite
from broker_daemon.simulation.faults.world import SECOND

STORM_MS = 90 * SECOND  # then faults and new work stop


class Activity:
    def __init__(self, site: SimulatedSite) -> None:
        self.site, self.world, self.random = site, site.world, site.world.random

    def begin(self) -> None:
        raise NotImplementedError

    def tidy(self) -> None:
        """Called now and then after the storm, to undo whatever keeps jobs waiting on purpose."""

    def sometimes(self, most: int, action: Callable[[], object]) -> None:
        """In half of the runs never, since one kind of event, always present, would hide others' bugs."""
        if self.world.chance(0.5):
            self.scatter(self.random.randint(1, most), action)

    def scatter(self, times: int, action: Callable[[], object]) -> None:
        for _ in range(times):
            self.world.after(self.random.randrange(STORM_MS), action)
