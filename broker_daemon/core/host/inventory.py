"""Giving out a host's cores and GPUs by id."""

from itertools import islice
from typing import Generic, TypeVar

from msgspec import Struct

Id = TypeVar("Id", int, str)


class Inventory(Struct, frozen=True):
    cores: tuple[int, ...] = ()  # neighbours share the most; none if jobs are not bound to cores
    gpus: tuple[str, ...] = ()


class IdPool(Generic[Id]):
    def __init__(self, ids: tuple[Id, ...]) -> None:
        self.ids: tuple[Id, ...] = ids
        self._taken: set[Id] = set()

    def take(self, count: int) -> tuple[Id, ...]:
        """The first `count` free ids, or none at all if there are too few."""
        if not count or not self.ids:
            return ()
        chosen = tuple(islice((each for each in self.ids if each not in self._taken), count))
        if len(chosen) < count:
            return ()
        self._taken.update(chosen)
        return chosen

    def give_back(self, ids: tuple[Id, ...]) -> None:
        self._taken.difference_update(ids)
