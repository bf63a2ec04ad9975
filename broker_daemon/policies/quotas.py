"""How much one user may reserve. No policy can allow more than the hosts have: the planner sees to that."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Annotated, Literal

from msgspec import Meta, Struct

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.needs import Resources
from broker_daemon.model.reservations import STEP_MS, step_down
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.capacity.timeline import NEVER
from broker_daemon.planner.reservations.quota import Breach, Rule, Use

Percent = Annotated[float, Meta(ge=0, le=100)]


class Quota(Struct, frozen=True, forbid_unknown_fields=True):
    """One user's own percentages. What is left out is as for everyone."""

    at_once_percent: Percent | None = None
    average_percent: Percent | None = None


class ReservationSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[reservations]` table. Percentages are of the site's total of each resource."""

    sharing: Literal["capacity_over_time", "no_overcommit"] = "capacity_over_time"
    at_once_percent: Percent = 50
    average_percent: Percent = 25
    average_over: str = "1d"
    users: dict[str, Quota] = {}
    horizon: str = "400d"  # no reservation ends later than this from now

    def __post_init__(self) -> None:
        for key in ("average_over", "horizon"):
            if not 0 < parse_duration_s(getattr(self, key)) <= 10**9:
                raise BrokerError(f"reservations.{key} must be at least 1s, and less than 30 years.")


class NoOverCommit:
    memory_ms = 0

    def applies_to(self, owner: str) -> bool:
        return False

    def breach(self, owner: str, held: Sequence[Use], new: Use, capacity: Resources) -> Breach | None:
        return None


class CapacityOverTime:
    """For each user, a cap at any instant and a cap on the average over a sliding window."""

    def __init__(self, settings: ReservationSettings) -> None:
        self._for_everyone = _shares(Quota(), settings)
        self._by_user = {user: _shares(quota, settings) for user, quota in settings.users.items()}
        self.memory_ms = 1000 * parse_duration_s(settings.average_over)

    def applies_to(self, owner: str) -> bool:
        return min(self._by_user.get(owner, self._for_everyone)) < 1

    def breach(self, owner: str, held: Sequence[Use], new: Use, capacity: Resources) -> Breach | None:
        at_once, average = self._by_user.get(owner, self._for_everyone)
        uses, span_ms, over_on_average = [*held, new], self.memory_ms, None
        for resource in new.amounts:
            most = _part(at_once, capacity.get(resource, 0))
            most_area = _part(average, capacity.get(resource, 0) * span_ms)
            together = sum([use.amounts.get(resource, 0) for use in uses])
            if together <= most and together * span_ms <= most_area:
                continue  # even if all were held at once, and for ever
            profile = _Profile(uses, resource)
            if found := _over_at_once(profile, new, resource, most):
                return found
            over_on_average = over_on_average or _over_on_average(profile, new, resource, most_area, span_ms)
        return over_on_average


def _shares(own: Quota, everyone: ReservationSettings) -> tuple[Fraction, Fraction]:
    at_once = everyone.at_once_percent if own.at_once_percent is None else own.at_once_percent
    average = everyone.average_percent if own.average_percent is None else own.average_percent
    return Fraction(str(at_once)) / 100, Fraction(str(average)) / 100


def _part(share: Fraction, whole: int) -> int:
    return whole * share.numerator // share.denominator


def build_quota(settings: ReservationSettings) -> NoOverCommit | CapacityOverTime:
    return NoOverCommit() if settings.sharing == "no_overcommit" else CapacityOverTime(settings)


class _Profile:
    """One resource as a step function: `levels[i]` holds from `times[i]` on."""

    def __init__(self, uses: Sequence[Use], resource: str) -> None:
        changes: defaultdict[int, int] = defaultdict(int)
        for use in uses:
            if amount := use.amounts.get(resource):
                changes[use.start_ms] += amount
                changes[use.end_ms] -= amount
        self.times = sorted(changes)
        self.levels = list(accumulate(changes[time_ms] for time_ms in self.times))
        self.steps = list(zip(pairwise(self.times), self.levels, strict=False))
        self._areas = list(
            accumulate((level * (end - start) for (start, end), level in self.steps), initial=0)
        )

    def area_before(self, time_ms: int) -> int:
        index = bisect_right(self.times, time_ms) - 1
        return self._areas[index] + self.levels[index] * (time_ms - self.times[index]) if index >= 0 else 0


def _over_at_once(profile: _Profile, new: Use, resource: str, allowed: int) -> Breach | None:
    over = [
        (start_ms, end_ms, level)
        for (start_ms, end_ms), level in profile.steps
        if level > allowed and new.start_ms <= start_ms < new.end_ms
    ]
    if not over:
        return None
    retry_ms = NEVER if new.amounts[resource] > allowed else over[-1][1]
    return Breach(Rule.INSTANT, over[0][0], resource, over[0][2], allowed, retry_ms)


def _over_on_average(profile: _Profile, new: Use, resource: str, allowed: int, span_ms: int) -> Breach | None:
    """The sum over a sliding window can peak only where one of the window's ends meets a change."""
    first_ms, last_ms, rate = new.start_ms - span_ms + STEP_MS, new.end_ms - STEP_MS, new.amounts[resource]
    starts = {first_ms, last_ms, *profile.times, *(time_ms - span_ms for time_ms in profile.times)}
    worst, retry_ms = (allowed, 0), 0
    for start_ms in sorted(start_ms for start_ms in starts if first_ms <= start_ms <= last_ms):
        area = profile.area_before(start_ms + span_ms) - profile.area_before(start_ms)
        if area > allowed:
            worst = max(worst, (area, start_ms))
            overlap_ms = min(new.end_ms, start_ms + span_ms) - max(new.start_ms, start_ms)
            tolerated_ms = step_down(max(overlap_ms + (allowed - area) // rate, 0))
            retry_ms = max(retry_ms, start_ms + span_ms - tolerated_ms)
    if not retry_ms:
        return None
    if rate * min(new.end_ms - new.start_ms, span_ms) > allowed:
        retry_ms = NEVER
    return Breach(Rule.AVERAGE, worst[1], resource, worst[0] / span_ms, allowed / span_ms, retry_ms)
