"""What the parts of a site's core share: its settings, its ledger, and the turn in progress."""

from broker_daemon.core.events import Outgoing
from broker_daemon.core.ledger import Ledger
from broker_daemon.core.records import Changes, Snapshot
from broker_daemon.core.settings import SiteSettings

# Attempt ids start from the clock, so that even a daemon with no records repeats none.
ATTEMPT_IDS_PER_MS = 1000
_SHORTEST_PAUSE_MS = 50


class SiteState:
    def __init__(self, settings: SiteSettings, snapshot: Snapshot, now_ms: int) -> None:
        self.settings = settings
        self.ledger = Ledger(snapshot.jobs, snapshot.tasks)
        self.counters = snapshot.counters
        self.counters.epoch = max(self.counters.epoch + 1, now_ms)
        if not self.counters.database:
            self.counters.database = self.counters.epoch
            self.counters.next_attempt_id = self.counters.epoch * ATTEMPT_IDS_PER_MS
            self.counters.forgotten_attempts = [(0, self.counters.next_attempt_id)]
        self.started_ms = self.now_ms = now_ms
        self.listened_ms = 0
        self.changes = Changes(self.counters)
        self.messages: list[Outgoing] = []
        self.notices: list[str] = []

    def take_job_id(self) -> int:
        self.changes.counters = self.counters
        self.counters.next_job_id += 1
        return self.counters.next_job_id - 1

    def take_attempt_id(self) -> int:
        self.changes.counters = self.counters
        self.counters.next_attempt_id += 1
        return self.counters.next_attempt_id - 1

    def is_forgotten(self, attempt_id: int) -> bool:
        return any(low <= attempt_id < high for low, high in self.counters.forgotten_attempts)

    def when_listened(self, listened_ms: int) -> int:
        """When to look for a deadline in listening time, which stands still while the bus is down."""
        return self.now_ms + max(listened_ms - self.listened_ms, _SHORTEST_PAUSE_MS)
