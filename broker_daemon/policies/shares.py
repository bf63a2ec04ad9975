"""Fair share: how much of the site each user and group has lately held."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Resources
from broker_daemon.planner.jobs import Booking

# A user who has had the whole site to themselves has urgency divided by 2 to this power.
STRENGTH = 3
NEGLIGIBLE_USAGE = 1e-6
FEWEST_ACCOUNTS_TO_SWEEP = 1000


def charge(booking: Booking, capacity: Resources) -> float:
    """The largest part that a booking holds of the site's cores, memory or GPUs.

    The match cost counts as cores. It is the number of cores unless a host's `SlotWeight` says otherwise.
    """
    part = booking.weight / (capacity.get(CPUS) or max(booking.weight, 1))
    for resource in (CPUS, MEMORY, GPUS):
        if held := sum(grant.resources.get(resource, 0) for grant in booking.grants):
            part = max(part, held / max(capacity.get(resource, 0), held))
    return part


class Account(Struct, gc=False):
    usage: float = 0.0  # `holding`, averaged over the past with exponential decay
    at_ms: int = 0  # when `usage` was true
    holding: float = 0.0
    running: int = 0


class Accounts:
    """The usage of users, or of groups. An account is dropped once it has decayed to nothing."""

    def __init__(self, half_life_s: int, shares: Mapping[str, float]) -> None:
        self._half_life_ms = half_life_s * 1000
        self._shares = shares
        self._accounts: dict[str, Account] = {}
        self._sweep_at = FEWEST_ACCOUNTS_TO_SWEEP

    def shares_of(self, name: str) -> float:
        return self._shares.get(name, 1.0)

    def factor(self, name: str, now_ms: int) -> float:
        account = self._accounts.get(name)
        if account is None:
            return 1.0
        return 0.5 ** (STRENGTH * self._settle(account, now_ms).usage / self.shares_of(name))

    def hold(self, name: str, part: float, now_ms: int) -> None:
        if len(self._accounts) >= self._sweep_at:
            self._accounts = self.current(now_ms)
            self._sweep_at = max(FEWEST_ACCOUNTS_TO_SWEEP, 2 * len(self._accounts))
        account = self._settle(self._accounts.setdefault(name, Account(at_ms=now_ms)), now_ms)
        account.holding += part
        account.running += 1

    def let_go(self, name: str, part: float, now_ms: int) -> None:
        account = self._settle(self._accounts[name], now_ms)
        account.running -= 1
        # Counting the bookings keeps rounding errors from charging an idle user for ever.
        account.holding = max(0.0, account.holding - part) if account.running else 0.0

    def current(self, now_ms: int) -> dict[str, Account]:
        return {
            name: account
            for name, account in self._accounts.items()
            if self._settle(account, now_ms).running or account.usage > NEGLIGIBLE_USAGE
        }

    def restore(self, usage: Iterable[tuple[str, float]], at_ms: int) -> None:
        self._accounts = {name: Account(used, at_ms) for name, used in usage}

    def _settle(self, account: Account, now_ms: int) -> Account:
        if now_ms > account.at_ms:
            kept = 0.5 ** ((now_ms - account.at_ms) / self._half_life_ms)
            account.usage = account.usage * kept + account.holding * (1 - kept)
            account.at_ms = now_ms
        return account
