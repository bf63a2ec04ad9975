"""Virtual time, the one source of chance, and the story of what happened."""

import heapq
from collections.abc import Callable
from itertools import count
from random import Random
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from broker_daemon.simulation.faults.sites import SimulatedSite

SECOND = 1000
Action = Callable[[], object]


class Violation(Exception):
    """The broker broke a promise."""


class World:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.now_ms = 0
        self.is_calm = False  # faults and new work have stopped
        self.sites: list[SimulatedSite] = []
        self._agenda: list[tuple[int, int, Action]] = []
        self._order = count()
        self._story: list[tuple[int, tuple[object, ...]]] = []

    def after(self, delay_ms: int, action: Action) -> None:
        heapq.heappush(self._agenda, (self.now_ms + max(delay_ms, 0), next(self._order), action))

    def run_until(self, end_ms: int) -> None:
        while self._agenda and self._agenda[0][0] <= end_ms:
            self.now_ms, _, action = heapq.heappop(self._agenda)
            action()
        self.now_ms = end_ms

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def up_to(self, longest_ms: int) -> int:
        """A length of time, more often short than long, so that both races and long outages come up."""
        return int(longest_ms * self.random.random() ** 2)

    def tell(self, *words: object) -> None:
        """Words are put together only if someone asks for the story, so they must not change later."""
        self._story.append((self.now_ms, words))

    def story(self) -> list[str]:
        return [f"{at_ms / SECOND:9.3f}  {' '.join(map(_text, words))}" for at_ms, words in self._story]


class Alarm:
    """One timer that can be set again and again. It may ring early, never late."""

    def __init__(self, world: World, ring: Action) -> None:
        self._world = world
        self._ring = ring
        self._due_ms: int | None = None

    def set(self, delay_ms: int) -> None:
        due_ms = self._world.now_ms + max(delay_ms, 0)
        if self._due_ms is None or due_ms < self._due_ms:
            self._due_ms = due_ms
            self._world.after(delay_ms, self._check)

    def _check(self) -> None:
        if self._due_ms == self._world.now_ms:
            self._due_ms = None
            self._ring()


def _text(word: object) -> str:
    return word.decode() if isinstance(word, bytes) else str(word)
