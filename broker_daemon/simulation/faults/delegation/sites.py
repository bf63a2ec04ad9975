"""A simulated site with logins at its peers."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from functools import partial

from broker_daemon.core.delegation.settings import DelegationSettings, Fact, PeerSettings
from broker_daemon.core.events import Effects
from broker_daemon.core.settings import SiteSettings
from broker_daemon.model.principals import Kind, Principal
from broker_daemon.policies.chains import Chains
from broker_daemon.policies.distribution import OfferAll
from broker_daemon.policies.verdicts import Tally
from broker_daemon.protocol.peers import ASK, TELL, FromOrigin, FromPeer
from broker_daemon.protocol.topics import from_topic
from broker_daemon.simulation.faults.daemons import SimulatedDaemon
from broker_daemon.simulation.faults.network import DAEMON
from broker_daemon.simulation.faults.sites import SimulatedSite
from broker_daemon.simulation.faults.world import World

DISPATCHER = "hub"
CHOOSY_SITE = "east"  # has an account for alice alone
GUEST = "guest"
_DISCLOSURES: tuple[tuple[Fact, ...], ...] = ((), ("size", "free_cpus"))


class Step(Enum):
    OFFER = "an offer"
    ACCEPT = "an accept"
    VETO = "a veto"
    GRANT = "a grant"
    CONFIRMATION = "a confirmation"
    CANCEL = "an order to stop"
    RESULT = "a result"


def steps_in(message: object) -> list[Step]:
    sent: dict[Step, object] = {}
    if isinstance(message, FromOrigin):
        sent = {Step.OFFER: message.offers, Step.VETO: message.vetoes, Step.GRANT: message.grants}
        sent[Step.CANCEL] = any(follow.stop for follow in message.follows)
    elif isinstance(message, FromPeer):
        sent = {Step.ACCEPT: message.accepts, Step.RESULT: any(news.end for news in message.news)}
        sent[Step.CONFIRMATION] = any(not news.end for news in message.news)
    return [step for step, entries in sent.items() if entries]


class LinkedDaemon(SimulatedDaemon):
    def __init__(self, site: "LinkedSite", settings: Callable[[], SiteSettings]) -> None:
        super().__init__(site, settings)
        self._linked = site
        # Each is sprung once, with the peer, just before the commit of a turn that would send that step.
        self.ambushes: dict[Step, Callable[[LinkedSite], object]] = {}

    def hear(self, peer: str, topic: str, payload: bytes) -> None:
        if self.core:
            self._receive(from_topic(self._site.name, Principal(Kind.SITE, peer), TELL.name), payload)

    def _finish_turn(self, effects: Effects) -> None:
        planned, self.next_crash = self.next_crash, None
        for receiver, _, message in effects.messages:
            for step in steps_in(message):
                if ambush := self.ambushes.pop(step, None):
                    self._world.tell("FAULT:", self._site.name, "is ambushed at", step.value)
                    ambush(self._linked.peer(receiver.name))
        self.is_doomed, self.next_crash = self.next_crash is not None, self.next_crash or planned
        super()._finish_turn(effects)

    def _send(self, receiver: Principal, channel: str, payload: bytes) -> None:
        if channel == ASK.name:
            peer, login = self._linked.peer(receiver.name), self._linked.login
            peer.network.send(login, DAEMON, from_topic(peer.name, login, channel), payload)
        else:
            super()._send(receiver, channel, payload)


class LinkedSite(SimulatedSite):
    """Every site is a peer of every other, but none sends jobs to the dispatcher."""

    daemon: LinkedDaemon

    def __init__(self, world: World, name: str) -> None:
        super().__init__(world, name)
        self.login = f"site.{name}"
        self.daemon = LinkedDaemon(self, self._settings)
        if name == DISPATCHER:
            self.hosts = []
        disclosed = world.random.choice(_DISCLOSURES)
        self._delegation = DelegationSettings(disclosed, dispatcher=name == DISPATCHER)
        self._obeys_dispatcher = world.chance(0.5)
        self._chains = Chains(distribution=[("offer_all", OfferAll())]) if world.chance(0.4) else Chains()

    @property
    def peers(self) -> list["LinkedSite"]:
        return [site for site in self.world.sites if isinstance(site, LinkedSite) and site is not self]

    def peer(self, name: str) -> "LinkedSite":
        return next(site for site in self.peers if site.name == name)

    def tally(self, peer: "LinkedSite") -> Tally:
        """As committed."""
        return self.disk.lookups.snapshot().counters.peers.get(peer.name, Tally())

    def start(self) -> None:
        for peer in self.peers:
            peer.network.receivers[self.login] = partial(self.daemon.hear, peer.name)
        super().start()

    def unfinished_business(self) -> str | None:
        if business := super().unfinished_business():
            return f"{self.name}: {business}"
        for peer in self.peers:
            ours, theirs = self.tally(peer), peer.tally(self)
            if (ours.delegated, ours.borrowed_core_s) != (theirs.foreign, theirs.lent_core_s):
                return f"{self.name} counts {ours}, and {peer.name} {theirs}"
        return None

    def _settings(self) -> SiteSettings:
        users = {"alice" if self.name == CHOOSY_SITE else "*": GUEST}
        peers = {
            peer.name: PeerSettings(
                None if peer.name == DISPATCHER else "login",
                users,
                skip_acceptance=peer.name == DISPATCHER and self._obeys_dispatcher,
            )
            for peer in self.peers
        }
        return replace(super()._settings(), delegation=self._delegation, peers=peers, chains=self._chains)
