"""Work that can pause: a generator that yields whenever the budget of the present call has run out."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]


def within_budget(steps: Steps[T]) -> T | None:
    """The result, unless the budget runs out first."""
    try:
        next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result
    steps.close()
    return None
