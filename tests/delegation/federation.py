"""Several real cores on one virtual clock, whose messages to each other can be held back or lost."""

from collections import deque

import msgspec

from broker_daemon.config.policies import PolicySettings, build_chains
from broker_daemon.core.delegation.settings import DelegationSettings, PeerSettings
from broker_daemon.core.restoring import distrust
from broker_daemon.model.principals import Kind
from broker_daemon.store.rows import statements, write
from tests.support.scenario import Scenario


class Member(Scenario):
    def __init__(self, federation, **settings):
        self.federation, self.name = federation, settings["name"]
        self.notices = []
        super().__init__(**settings)

    def turn(self, requests=(), reconnected=False):
        sent = []
        self.federation.under_way.append(sent)  # ahead of those of the turns that this one sets off
        effects = super().turn(requests, reconnected)
        self.notices += effects.notices
        for receiver, channel, message in effects.messages:
            if receiver.kind is Kind.SITE:
                self.lookups.attach(message)
                sent.append((self.name, receiver.name, channel, msgspec.json.encode(message)))
        return effects

    def why(self, job_id, **options):
        return " ".join(self.ask("jobs/why", id=job_id, **options).reasons)

    def peer(self, name):
        return next(peer for peer in self.ask("peers/list").peers if peer.name == name)

    def back_up(self):
        return self.database.serialize(), self.now_ms

    def restore(self, backup):
        later = self.lookups.snapshot().counters
        self.database.deserialize(backup[0])
        write(self.database, statements(distrust(self.lookups.snapshot(), backup[1], later, self.now_ms)))
        self.restart()


class Federation:
    """Nothing passes between sites until `settle`, `step` or `advance`."""

    def __init__(self, *names):
        self.names, self.sites = names, {}
        self.under_way, self.delivered = deque(), []
        self.cut = set()  # sites that no message reaches or leaves

    def add(self, name, cpus=4, policies=None, peer=None, chains=None, **delegation):
        table = PeerSettings(**{"login": "file", "users": {"ann": "guest"}, **(peer or {})})
        site = self.sites[name] = Member(
            self,
            name=name,
            peers={other: table for other in self.names if other != name},
            chains=chains or build_chains(msgspec.convert(policies or {}, PolicySettings)),
            delegation=DelegationSettings(**delegation),
        )
        if cpus:
            site.host(f"{name}1", cpus)
        if len(self.sites) == len(self.names):
            self.settle()
        return site

    def step(self):
        """Deliver what is under way, but not the answers to it."""
        batches, self.under_way = self.under_way, deque()
        for message in [message for batch in batches for message in batch]:
            if self.cut.isdisjoint(message[:2]):
                self.deliver(*message)

    def deliver(self, sender, receiver, channel, payload):
        self.delivered.append((sender, receiver, channel, payload))
        self.sites[receiver].ask(channel, msgspec.Raw(payload), login=f"site.{sender}")

    def settle(self):
        for _ in range(200):
            self.step()
            if not self.under_way:
                return
        raise AssertionError("the sites never stop talking")

    def advance(self, seconds):
        for step_s in [5] * (seconds // 5) + [1] * (seconds % 5):
            for site in self.sites.values():
                site.advance(step_s)
            self.settle()

    def said(self, word):
        return [message for message in self.delivered if word.encode() in message[3]]


def pair(origin=None, peer=None):
    """Site a, which is full, and site b, which is idle."""
    world = Federation("a", "b")
    a, b = world.add("a", **(origin or {})), world.add("b", **(peer or {}))
    a.submit(cpus=4)
    return world, a, b


def delegated(world, origin, **fields):
    job_id = origin.submit(sites=["any"], **fields)
    world.settle()
    return job_id
