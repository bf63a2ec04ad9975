"""At the origin: the offers that stand."""

from dataclasses import dataclass
from itertools import count

from broker_daemon.core.delegation.lanes import Lane
from broker_daemon.core.delegation.links import Link
from broker_daemon.core.state import ATTEMPT_IDS_PER_MS, SiteState


@dataclass(slots=True, eq=False)
class Session:
    id: int
    lane: Lane
    tasks: int
    unanswered: list[Link]
    expires_listened_ms: int

    @property
    def is_open(self) -> bool:
        """No accept has won it yet."""
        return self.lane.session == self.id


class Sessions:
    def __init__(self, state: SiteState) -> None:
        self._state = state
        self._lifetime_ms = state.settings.delegation.session_ms
        self._ids = count(state.counters.epoch * ATTEMPT_IDS_PER_MS)  # so no earlier start's accept fits
        self._sessions: dict[int, Session] = {}  # oldest first

    def open(self, lane: Lane, tasks: int, links: list[Link]) -> Session:
        session = Session(next(self._ids), lane, tasks, links, self._state.listened_ms + self._lifetime_ms)
        self._sessions[session.id], lane.session = session, session.id
        return session

    def answered(self, link: Link, session_id: int) -> Session | None:
        """None for a session that has expired, or that awaits no answer from this peer."""
        session = self._sessions.get(session_id)
        if session is None or link not in session.unanswered or self._has_expired(session):
            return None
        session.unanswered.remove(link)
        if not session.unanswered:
            del self._sessions[session_id]
        return session

    def take_expired(self) -> list[Session]:
        expired = []
        while (oldest := self._oldest()) and self._has_expired(oldest):
            expired.append(self._sessions.pop(oldest.id))
        return expired

    def next_expiry_ms(self) -> int | None:
        oldest = self._oldest()
        return self._state.when_listened(oldest.expires_listened_ms) if oldest else None

    def _oldest(self) -> Session | None:
        return next(iter(self._sessions.values()), None)

    def _has_expired(self, session: Session) -> bool:
        return self._state.listened_ms >= session.expires_listened_ms
