"""What a site knows of each peer, and this turn's messages to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from broker_daemon.core.delegation.settings import ANY_SITE, PeerSettings
from broker_daemon.core.events import Outgoing
from broker_daemon.core.parcels import parcels
from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import Job
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.model.spelling import did_you_mean, quoted
from broker_daemon.policies.verdicts import Peer, Tally
from broker_daemon.protocol.peers import ASK, TELL, FromOrigin, FromPeer, Totals

M = TypeVar("M", FromOrigin, FromPeer)


@dataclass(slots=True, eq=False)
class Link:
    name: str
    peer: Peer
    settings: PeerSettings
    heard_listened_ms: int | None = None  # as a peer that may run our jobs
    refusal: str | None = None
    we_want_cpus: int | None = None  # as it was last told
    wants_cpus: int | None = None


class Links:
    def __init__(self, state: SiteState) -> None:
        self._state = state
        tallies = state.counters.peers
        self.by_name = {
            name: Link(name, Peer(name, tallies.setdefault(name, Tally())), settings)
            for name, settings in state.settings.peers.items()
        }
        self.outbound = [link for link in self.by_name.values() if link.settings.login is not None]
        self.foreign_cores = 0
        self.wanted_cpus: int | None = None  # of our narrowest waiting task that may leave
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

    def account_of(self, site: str, user: str) -> Caller:
        link, settings = self.by_name.get(site), self._state.settings
        account = link.settings.account_of(user) if link else None
        if account is None:
            raise BrokerError(
                f"User {quoted(user)} of site {site} has no account at {settings.name}. "
                "Ask its admin for one.",
                Code.FORBIDDEN,
            )
        groups = settings.account_groups.get(account)
        if groups == ():  # every real account has one. Its jobs would be taken, only to fail on a host
            raise BrokerError(
                f"User {quoted(user)} of site {site} is mapped to an account that {settings.name} lacks. "
                "Ask its admin to run `broker doctor`.",
                Code.FORBIDDEN,
            )
        return Caller(Principal(Kind.USER, account), groups=groups or ())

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
                    part.wanted_cpus = link.we_want_cpus = self.wanted_cpus
                    messages.append(Outgoing(Principal(Kind.SITE, name), ASK.name, part))
        for name, tell in self._tells.items():
            if (tell.news or tell.ad or tell.refusal) and (tally := self._state.counters.peers.get(name)):
                tell.totals = Totals(tally.foreign, tally.lent_core_s)
            parts = _in_parts(tell, ("news", "accepts", "declines"))
            messages += [Outgoing(Principal(Kind.SITE, name), TELL.name, part) for part in parts]
        self._asks.clear()
        self._tells.clear()


def _in_parts(message: M, lists: tuple[str, ...]) -> Iterator[M]:
    """The entries of those lists in the same order. The first part has the other fields."""
    entries = [(name, entry) for name in lists for entry in getattr(message, name)]
    if len(entries) <= 1:
        yield message
        return
    for name in lists:
        setattr(message, name, [])
    names = (name for name, _ in entries)
    for parcel in parcels(entry for _, entry in entries):
        for entry in parcel:
            getattr(message, next(names)).append(entry)
        yield message
        message = type(message)()
