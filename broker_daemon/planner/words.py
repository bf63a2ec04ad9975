"""Amounts and lists as they stand in the planner's sentences."""

from collections.abc import Sequence

from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Resources
from broker_daemon.model.units import format_size
from broker_daemon.planner.limits import JOBS

_NOUNS = {CPUS: "core", GPUS: "GPU", JOBS: "running job"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def amount_of(resource: str, amount: int) -> str:
    if resource == MEMORY:
        return f"{format_size(amount)} of memory" if amount else "no memory"
    if not amount:
        return f"no {_NOUNS[resource]}s" if resource in _NOUNS else f"no {resource}"
    return counted(amount, _NOUNS[resource]) if resource in _NOUNS else f"{amount:,} {resource}"


def number_of(resource: str, amount: int) -> str:
    """An amount whose resource the sentence has already named."""
    return format_size(amount) if resource == MEMORY and amount else f"{amount:,}"


def amounts_of(amounts: Resources) -> str:
    return listed([amount_of(resource, amount) for resource, amount in amounts.items()])


def listed(items: Sequence[str], most: int = 4) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)
