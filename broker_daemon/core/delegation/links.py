"""What a site knows of each peer, and this turn's messages to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from broker_daemon.core.delegation.settings import ANY_SITE, PeerSettings
from broker_daemon.core.descriptions import MAX_ITEM_BYTES
from broker_daemon.core.events import Outgoing
from broker_daemon.core.state import SiteState
from broker_daemon.model.attachments import size_of
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import Job
from broker_daemon.model.principals import Kind, Principal
from broker_daemon.model.spelling import did_you_mean, quoted
from broker_daemon.policies.verdicts import Peer, Tally
from broker_daemon.protocol.peers import ASK, MAX_ENTRIES, TELL, FromOrigin, FromPeer

_FULL_MESSAGE_BYTES = 2**20

M = TypeVar("M", FromOrigin, FromPeer)


@dataclass(slots=True, eq=False)
class Link:
    peer: Peer
    settings: PeerSettings
    heard_listened_ms: int | None = None  # as a peer that may run our jobs
    refusal: str | None = None
    we_want_room: bool = False  # as it was last told
    wants_room: bool = False
    foreign_now: int = 0

    @property
    def name(self) -> str:
        return self.peer.name


class Links:
    def __init__(self, state: SiteState) -> None:
        self._state = state
        tallies = state.counters.peers
        self.by_name = {
            name: Link(Peer(name, tallies.setdefault(name, Tally())), settings)
            for name, settings in state.settings.peers.items()
        }
        self.outbound = [link for link in self.by_name.values() if link.settings.login is not None]
        self.foreign_cores = 0
        self._asks: dict[str, FromOrigin] = {}
        self._tells: dict[str, FromPeer] = {}

    def is_up(self, link: Link) -> bool:
        if link.heard_listened_ms is None:
            return False
        return self._state.listened_ms - link.heard_listened_ms <= 1000 * self._state.settings.silence_s

    def allowed(self, sites: tuple[str, ...]) -> list[Link]:
        return [link for link in self.outbound if ANY_SITE in sites or link.name in sites]

    def sites_of(self, job: Job) -> tuple[str, ...]:
        """Where the job may go. A foreign job makes no second hop."""
        if job.origin or job.spec.launch.interactive or job.spec.needs.reservation is not None:
            return ()
        return job.spec.sites or ((ANY_SITE,) if self._state.settings.delegation.dispatcher else ())

    def check_names(self, sites: tuple[str, ...]) -> None:
        known = [ANY_SITE, self._state.settings.name, *(link.name for link in self.outbound)]
        for name in sites:
            if name not in known:
                hint = did_you_mean(name, known) or " See `broker sites`."
                raise BrokerError(f"This site cannot send jobs to {quoted(name)}.{hint}", Code.NOT_FOUND)

    def tally(self, name: str) -> Tally:
        """To be changed, and committed with this turn."""
        self._state.changes.counters = self._state.counters
        return self._state.counters.peers.setdefault(name, Tally())

    def ask(self, name: str) -> FromOrigin:
        return self._asks.get(name) or self._asks.setdefault(name, FromOrigin())

    def tell(self, name: str) -> FromPeer:
        return self._tells.get(name) or self._tells.setdefault(name, FromPeer())

    def flush(self) -> None:
        messages = self._state.messages
        for name, ask in self._asks.items():
            if link := self.by_name.get(name):
                for part in _in_parts(ask, ("grants", "vetoes", "follows", "offers")):
                    part.wants_room = link.we_want_room
                    messages.append(Outgoing(Principal(Kind.SITE, name), ASK.name, part))
        for name, tell in self._tells.items():
            parts = _in_parts(tell, ("news", "accepts", "declines"))
            messages += [Outgoing(Principal(Kind.SITE, name), TELL.name, part) for part in parts]
        self._asks.clear()
        self._tells.clear()


def _in_parts(message: M, lists: tuple[str, ...]) -> Iterator[M]:
    """The same entries in the same order, in messages that are within the limits."""
    entries = [(name, entry) for name in lists for entry in getattr(message, name)]
    for name in lists:
        setattr(message, name, [])
    count = size = 0
    digests: set[str] = set()
    for name, entry in entries:
        if count == MAX_ENTRIES or size > _FULL_MESSAGE_BYTES:
            yield message
            message, count, size, digests = type(message)(), 0, 0, set()
        getattr(message, name).append(entry)
        count, size = count + 1, size + len(msgspec.json.encode(entry))
        if name == "grants":
            size += _attached_bytes(entry.offer, digests)
    yield message


def _attached_bytes(offer: Any, digests: set[str]) -> int:
    new = {digest for digest in (offer.environment, offer.script) if digest} - digests
    digests |= new
    return sum(map(size_of, new)) + (MAX_ITEM_BYTES if offer.array else 0)
