"""Amounts and lists as they stand in the planner's sentences."""

import math
from collections.abc import Callable

from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Resources
from broker_daemon.model.spelling import counted, listed
from broker_daemon.model.units import format_size
from broker_daemon.planner.capacity.limits import JOBS

_NOUNS = {CPUS: "core", GPUS: "GPU", JOBS: "running job"}


def amount_of(resource: str, amount: int) -> str:
    if resource == MEMORY:
        return f"{_size(amount, math.ceil)} of memory" if amount else "no memory"
    if not amount:
        return f"no {_NOUNS[resource]}s" if resource in _NOUNS else f"no {resource}"
    return counted(amount, _NOUNS[resource]) if resource in _NOUNS else f"{amount:,} {resource}"


def number_of(resource: str, amount: int) -> str:
    """An amount whose resource the sentence has already named."""
    return _size(amount, math.floor) if resource == MEMORY and amount else f"{amount:,}"


def amounts_of(amounts: Resources) -> str:
    return listed([amount_of(resource, amount) for resource, amount in amounts.items()])


def free_amounts(amounts: Resources, qualifier: str = "") -> str:
    """Such as "no GPUs and at most 2 cores"."""
    phrases = []
    for resource, amount in amounts.items():
        is_size = resource == MEMORY and amount > 0
        phrase = f"{number_of(resource, amount)} of memory" if is_size else amount_of(resource, amount)
        phrases.append(qualifier + phrase if amount else phrase)
    return listed(phrases)


def _size(size_mb: int, rounded: Callable[[float], int]) -> str:
    """What is needed rounds up and what there is rounds down, so that a shortage never reads as equal."""
    unit_mb = 1024**2 if size_mb >= 1024**2 else 1024
    return format_size(rounded(size_mb * 10 / unit_mb) * unit_mb / 10 if size_mb > 1024 else size_mb)
