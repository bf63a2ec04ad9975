"""Keeping Python's search for cyclic garbage short.

It starts when allocations outrun frees. On a steady site they do not, so young objects pile up for
minutes, and the search that at last comes holds the loop for a fifth of a second.
"""

import gc
import time

_YOUNG_EVERY_S = 0.05
_OLD_EVERY_S = 3600  # this one walks all that was made since the start, and next to none of it is cyclic


class GarbagePacer:
    def __init__(self) -> None:
        self._young_due = time.monotonic()
        self._old_due = self._young_due + _OLD_EVERY_S
        gc.set_threshold(20_000, 20, 100_000)

    def step(self) -> None:
        now = time.monotonic()
        if now >= self._old_due:
            self._old_due = now + _OLD_EVERY_S
            gc.collect()
        elif now >= self._young_due:
            self._young_due = now + _YOUNG_EVERY_S
            gc.collect(1)
