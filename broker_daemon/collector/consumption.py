"""What a host has, what a job consumes of it, and what that costs."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from broker_daemon.classad import Attributes, Expression, Value, evaluate_counting, own_attribute
from broker_daemon.collector.budget import STEPS_PER_REQUEST, Budget
from broker_daemon.collector.job_ads import OVERRIDE, REQUEST, JobAd
from broker_daemon.collector.survey import Survey, WatchedJob
from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Resources

_MAX_ASSETS = 64
_MAX_AMOUNT = 2**48


class Consumption(NamedTuple):
    amounts: tuple[tuple[str, int], ...]  # by asset, zeros included
    weight: float


def capacity_of(host: Attributes, now_s: int, budget: Budget) -> Resources:
    """The whole amount of each asset. One that is missing, not a number or too costly is left out."""
    floor = budget.left - STEPS_PER_REQUEST  # what is left of the budget must not change the result

    def own(key: str) -> Value:
        value = host.get(key, None)
        if isinstance(value, Expression) and budget.left > floor:
            value, steps = evaluate_counting(own_attribute(key), host, now_s=now_s)
            budget.left -= steps
        return value

    capacity = {}
    for asset in _assets(own("machineresources")):
        amount = own(asset)
        if _is_amount(amount) and amount >= 1:
            capacity[asset] = int(amount)
    return capacity


def has_policy(job: JobAd, host: Attributes) -> bool:
    """Whether the job may consume anything but its requests there, or cost anything but its cores."""
    listed = host.get("machineresources", None)
    if isinstance(listed, Expression) or any(key.startswith(OVERRIDE) for key in job):
        return True
    policies = ["slotweight", *("consumption" + asset for asset in _assets(listed))]
    return any(host.get(policy, None) is not None for policy in policies)


def consumption(survey: Survey, job: JobAd, host: Attributes) -> Consumption | None:
    """None if the host's policy gives no usable answer for this job, which fails this match alone."""

    def own(key: str, ad: Attributes = host, target: Attributes | None = None) -> Value:
        value = ad.get(key, None)
        return survey.evaluate(own_attribute(key), ad, target) if isinstance(value, Expression) else value

    requested = [key.removeprefix(REQUEST) for key in job if key.startswith(REQUEST)]
    offered = _assets(own("machineresources"))
    assets = list(dict.fromkeys([*requested, *offered]))
    asking = {REQUEST + asset: 0 for asset in assets} | job
    watched = WatchedJob(asking, survey)
    overrides = {asset: own(OVERRIDE + asset, watched, host) for asset in offered}
    asking |= {REQUEST + asset: amount for asset, amount in overrides.items() if _is_amount(amount)}
    amounts = {}
    for asset in assets:
        amount = asking[REQUEST + asset]
        if asset in offered and host.get(policy := "consumption" + asset, None) is not None:
            amount = own(policy, host, watched)
        if not _is_amount(amount):
            return None
        amounts[asset] = math.ceil(amount)
    weight = _weight(host, amounts, own)
    survey.budget.left -= 10 * len(assets) + len(job) // 8
    if weight is None or not any(amounts.values()):
        return None
    return Consumption(tuple(amounts.items()), weight)


def _weight(host: Attributes, amounts: dict[str, int], own: Callable[..., Value]) -> float | None:
    if host.get("slotweight", None) is None:
        return float(amounts[CPUS])
    before, after = own("slotweight"), own("slotweight", _Depleted(host, amounts, own))
    if type(before) not in (int, float) or type(after) not in (int, float):
        return None
    return float(before - after) if _is_amount(before - after) else None


class _Depleted:
    """A host as it would be with the amounts taken from it."""

    def __init__(self, host: Attributes, amounts: dict[str, int], own: Callable[[str], Value]) -> None:
        self._host = host
        self._amounts = amounts
        self._own = own

    def get(self, key: str, default: Any, /) -> Value:
        if key in self._amounts and _is_amount(total := self._own(key)):
            return total - self._amounts[key]
        return self._host.get(key, default)


def _is_amount(value: Value) -> bool:
    return type(value) in (int, float) and 0 <= value <= _MAX_AMOUNT


def _assets(listed: Value) -> tuple[str, ...]:
    return _listed_assets(listed) if type(listed) is str else (CPUS, MEMORY, GPUS)


@lru_cache(maxsize=256)
def _listed_assets(listed: str) -> tuple[str, ...]:
    names = dict.fromkeys(listed.lower().replace(",", " ").split())
    return tuple([name for name in names if name != "swap"][:_MAX_ASSETS])
