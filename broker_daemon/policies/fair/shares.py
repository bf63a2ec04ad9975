"""Fair share: how much of the site each user and group has lately held."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Resources
from broker_daemon.planner.jobs import Booking
from broker_daemon.protocol.shares import Share

# What is held now counts a little at once, so that a burst is noticed before usage has built up.
HOLDING_WEIGHT = 0.1
HEAVIEST_LOAD = 20  # keeps a factor above zero however few the shares
NEGLIGIBLE_USAGE = 1e-6
FEWEST_ACCOUNTS_TO_SWEEP = 1000


Size = tuple[float, float, float]  # cores, memory and GPUs; infinite where the site has none


class Holding(Struct, gc=False):
    tasks: int = 0
    cpus: int = 0
    memory_mb: int = 0
    gpus: int = 0
    cost: float = 0.0  # of the matches: their cores, unless a host's `SlotWeight` says otherwise

    def add(self, other: "Holding", sign: int) -> None:
        self.tasks += sign
        self.cpus += sign * other.cpus
        self.memory_mb += sign * other.memory_mb
        self.gpus += sign * other.gpus
        self.cost = self.cost + sign * other.cost if self.tasks else 0.0  # rounding must not linger

    def part_of(self, site: Size) -> float:
        """Of the site's cores, memory and GPUs, the largest part. The match cost counts as cores."""
        cpus, memory_mb, gpus = site
        part = max(self.cpus / cpus, self.cost / cpus, self.memory_mb / memory_mb, self.gpus / gpus)
        return part if part < 1 else 1.0


def holding_of(booking: Booking) -> Holding:
    cpus = memory_mb = gpus = 0
    for grant in booking.grants:
        cpus += grant.resources.get(CPUS, 0)
        memory_mb += grant.resources.get(MEMORY, 0)
        gpus += grant.resources.get(GPUS, 0)
    return Holding(1, cpus, memory_mb, gpus, booking.weight)


def size_of(capacity: Resources) -> Size:
    cpus, memory_mb, gpus = (capacity.get(resource) or math.inf for resource in (CPUS, MEMORY, GPUS))
    return cpus, memory_mb, gpus


class Account(Holding, gc=False):
    usage: float = 0.0  # the part held, averaged over the past with exponential decay
    at_ms: int = 0  # when `usage` was true


class Accounts:
    """The usage of users, or of groups. An account is dropped once it has decayed to nothing."""

    def __init__(self, half_life_s: int, shares: Mapping[str, float]) -> None:
        self.site = size_of({})
        self.shares = shares
        self._half_life_ms = half_life_s * 1000
        self._accounts: dict[str, Account] = {}
        self._sweep_at = FEWEST_ACCOUNTS_TO_SWEEP

    def load(self, name: str, now_ms: int) -> float:
        """Recent use for each share."""
        account = self._accounts.get(name)
        if account is None:
            return 0.0
        if now_ms > account.at_ms:
            self._settle(account, now_ms)
        return (account.usage + HOLDING_WEIGHT * account.part_of(self.site)) / self.shares.get(name, 1)

    def cpus_held(self, name: str) -> int:
        return self._accounts[name].cpus if name in self._accounts else 0

    def charge(self, name: str, holding: Holding, sign: int, now_ms: int) -> None:
        account = self._accounts.get(name) or self._open(name, now_ms)
        if now_ms > account.at_ms:
            self._settle(account, now_ms)
        account.add(holding, sign)

    def current(self, now_ms: int) -> dict[str, Account]:
        for account in self._accounts.values():
            if now_ms > account.at_ms:
                self._settle(account, now_ms)
        return {
            name: each for name, each in self._accounts.items() if each.tasks or each.usage > NEGLIGIBLE_USAGE
        }

    def usage(self, now_ms: int) -> dict[str, float]:
        return {name: account.usage for name, account in self.current(now_ms).items()}

    def restore(self, usage: Mapping[str, float], at_ms: int) -> None:
        self._accounts = {name: Account(usage=used, at_ms=at_ms) for name, used in usage.items()}

    def describe(self, kind: Literal["user", "group"], now_ms: int) -> list[Share]:
        accounts = {name: Account() for name in self.shares} | self.current(now_ms)
        shares = [
            Share(
                kind,
                name,
                self.shares.get(name, 1),
                account.usage,
                account.part_of(self.site),
                factor_for(self.load(name, now_ms)),
            )
            for name, account in accounts.items()
        ]
        return sorted(shares, key=lambda share: (share.factor, share.name))

    def _open(self, name: str, now_ms: int) -> Account:
        if len(self._accounts) >= self._sweep_at:
            self._accounts = self.current(now_ms)
            self._sweep_at = max(FEWEST_ACCOUNTS_TO_SWEEP, 2 * len(self._accounts))
        account = self._accounts[name] = Account(at_ms=now_ms)
        return account

    def _settle(self, account: Account, now_ms: int) -> None:
        """Bring the usage forward to a later time."""
        part, kept = account.part_of(self.site), 0.5 ** ((now_ms - account.at_ms) / self._half_life_ms)
        account.usage, account.at_ms = part + (account.usage - part) * kept, now_ms


def factor_for(load: float) -> float:
    """1 for an idle user, and a half for one who has had the whole site on a single share."""
    return math.pow(0.5, load if load < HEAVIEST_LOAD else HEAVIEST_LOAD)


class FairShare(NamedTuple):
    users: Accounts
    groups: Accounts

    def load(self, owner: str, groups: tuple[str, ...], now_ms: int) -> float:
        """The mean of the user's load and the group's. The group's shares multiply those of its members."""
        own, group = self.users.load(owner, now_ms), self._charged(owner, groups)
        if group is None:
            return own
        return (own / self.groups.shares.get(group, 1) + self.groups.load(group, now_ms)) / 2

    def charge(self, booking: Booking, holding: Holding, sign: int, now_ms: int) -> None:
        self.users.charge(booking.owner, holding, sign, now_ms)
        if group := self._charged(booking.owner, booking.groups):
            self.groups.charge(group, holding, sign, now_ms)

    def _charged(self, owner: str, groups: tuple[str, ...]) -> str | None:
        """Linux gives a user a group of their own name, which would only water down the user's shares."""
        for group in groups:
            if group in self.groups.shares:
                return group
        return groups[0] if groups and groups[0] != owner else None
