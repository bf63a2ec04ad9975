"""Keeping one user's thousands of jobs from blocking everyone else's few.

Users with few jobs get a foothold, not an equal part: that would stretch a flood's waits severalfold.
Floods divide the site among themselves by their shares.
"""

import math
from collections.abc import Mapping

from broker_daemon.policies.fair.shares import Accounts

FLOOD_TASKS = 50  # more than these, waiting, may be a flood
PART_KEPT_FROM_FLOODS = 0.1
FLOOD_CORES_PER_GUEST_CORE = 10
FEW_USERS = 16


class Floods:
    def __init__(self, users: Accounts) -> None:
        self._users = users
        self.bulk_owners: set[str] = set()  # those with over `FLOOD_TASKS` waiting
        self._flooders: set[str] = set()  # those of them who have used more than the others who wait
        self._outweighing: set[str] = set()  # and those who have used more than the other bulk owners
        self.peak_cpu_s = 0  # the most that all waiting jobs have asked for since there were no floods
        self._found_ms = 0
        self._cpus = 0  # held by the flooders
        self._credit = 0  # cores that the bulk owners have started, less what guests have spent

    def toggle(self, owner: str) -> None:
        """The owner's waiting tasks have risen above `FLOOD_TASKS`, or fallen back."""
        self.bulk_owners ^= {owner}
        if not self.bulk_owners:
            self._flooders, self._outweighing = set(), set()
            self._cpus = self._credit = self.peak_cpu_s = 0

    def is_stale(self, waiting_users: int, now_ms: int) -> bool:
        """Finding the flooders looks at every waiting user, so with many it is done less often."""
        return bool(self.bulk_owners) and abs(now_ms - self._found_ms) >= waiting_users - FEW_USERS

    def find(self, loads: Mapping[str, float], now_ms: int) -> None:
        """`loads` is of every user who has jobs waiting."""
        self._found_ms = now_ms
        self._flooders = _above_mean(loads) & self.bulk_owners
        self._outweighing = _above_mean({owner: loads[owner] for owner in self.bulk_owners})
        self._cpus = sum(map(self._users.cpus_held, self._flooders))

    def charge(self, owner: str, cpus: int, site_cpus: int) -> None:
        """The owner's account has just taken so many cores, or given them back if negative."""
        if owner in self._flooders:
            self._cpus += cpus
        if owner in self.bulk_owners:
            credit, most = self._credit + (cpus if cpus > 0 else 0), FLOOD_CORES_PER_GUEST_CORE * site_cpus
            self._credit = credit if credit < most else most
        elif self._credit and self._users.cpus_held(owner) == cpus:
            self._credit = max(0, self._credit - FLOOD_CORES_PER_GUEST_CORE * cpus)

    def must_yield(self, owner: str, held_cpus: int, site_cpus: int) -> bool:
        if owner in self._outweighing:
            return True
        return owner in self._flooders and held_cpus - self._cpus < PART_KEPT_FROM_FLOODS * site_cpus

    def is_guest(self, owner: str, cores: int) -> bool:
        """A user with nothing running gets in now and then, however much the others hold."""
        is_paid_for = self._credit >= FLOOD_CORES_PER_GUEST_CORE * cores
        return is_paid_for and not self._users.cpus_held(owner)


def _above_mean(loads: Mapping[str, float]) -> set[str]:
    mean = sum(loads.values()) / len(loads)
    return {owner for owner, load in loads.items() if load > mean and not math.isclose(load, mean)}
