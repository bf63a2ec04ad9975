"""The two times that the core is told."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class ListeningClock:
    """Runs only while the daemon is on the bus and awake to hear it."""

    # The daemon turns at least once a second. A longer gap means that it was stopped, or stuck on its disk.
    _LONGEST_STEP_S = 2.0

    def __init__(self) -> None:
        self._is_listening = False
        self._listened_s = 0.0
        self._read_at = time.monotonic()

    def set_listening(self, is_listening: bool) -> None:
        self.read_ms()
        self._is_listening = is_listening

    def read_ms(self) -> int:
        earlier, self._read_at = self._read_at, time.monotonic()
        if self._is_listening:
            self._listened_s += min(self._read_at - earlier, self._LONGEST_STEP_S)
        return int(self._listened_s * 1000)

    def restart(self) -> None:
        self.read_ms()
        self._listened_s = 0.0
