"""The collector and matcher on virtual time, spoken to through the same JSON as on the wire."""

import sqlite3

import msgspec

from broker_daemon.collector.settings import CollectorSettings
from broker_daemon.core.ads import AdService
from broker_daemon.model.bitsets import members
from broker_daemon.model.needs import Needs
from broker_daemon.model.principals import Caller, Principal
from broker_daemon.protocol import ads as wire
from broker_daemon.store import ads as store

ADMIN = "user.admin"


def expr(text):
    return f"/Expr({text})/"


class Collector:
    def __init__(self, **settings):
        self.now_s = 1000
        self._settings = CollectorSettings(**settings)
        self._database = sqlite3.connect(":memory:")
        self._database.executescript(store.SCHEMA)
        self._start()

    def _start(self):
        self.capacities = {}
        self.hosts = []  # by number
        self.service = AdService(self._settings, self._on_host_ad)
        self.matcher = self.service.matcher

    def _on_host_ad(self, name, capacity, now_ms):
        self.capacities[name] = capacity
        if name not in self.hosts:
            self.hosts.append(name)
            self.matcher.set_host(len(self.hosts) - 1, name)

    @property
    def now_ms(self):
        return self.now_s * 1000

    def call(self, operation, request, by=ADMIN):
        caller = Caller(Principal.parse(by), is_admin=by == ADMIN)
        payload = request if isinstance(request, bytes) else msgspec.json.encode(request)
        answer = self.service.handlers()[operation](caller, operation.decode(payload), self.now_ms)
        self._save(self.service.take_urgent())
        return msgspec.json.decode(msgspec.json.encode(answer), type=operation.answer)

    def update(self, ads, by=ADMIN):
        return self.call(wire.UPDATE, ads, by)

    def merge(self, ad, by=ADMIN):
        return self.call(wire.MERGE, ad, by)

    def remove(self, by=ADMIN, **request):
        return sum(page.removed for page in self.pages(wire.REMOVE, request, by))

    def pages(self, operation, request, by=ADMIN):
        pages = [self.call(operation, request, by)]
        while pages[-1].next_page:
            pages.append(self.call(operation, {**request, "page": pages[-1].next_page}, by))
        return pages

    def query(self, where=None, by=ADMIN, **request):
        return [ad for page in self.pages(wire.QUERY, {"where": where, **request}, by) for ad in page.ads]

    def names(self, where=None, **request):
        return sorted(ad["Name"] for ad in self.query(where, attributes=["Name"], **request))

    def ad(self, name, **request):
        (ad,) = self.query(name=name, **request)
        return ad

    def host(self, name, **attributes):
        ad = {
            "Name": name,
            "MachineResources": "Cpus Memory",
            "Cpus": 8,
            "Memory": 4096,
            "Requirements": True,
        }
        return self.update(ad | attributes, by=f"host.{name}")

    def matches(self, owner="alice", **needs):
        """By host, the best rank first."""
        found = self.matcher.matches(Needs(**needs), owner, self.now_ms)
        by_name = {self.hosts[number]: match for match in found for number in members(match.hosts)}
        return {
            name: by_name[name] for tier in self.tiers(owner, **needs) for name in tier if name in by_name
        }

    def tiers(self, owner="alice", **needs):
        """The names of all hosts, in lists of those that rank alike, the best first."""
        best = self.matcher.ranking(Needs(**needs), owner, self.now_ms)
        hosts = self.matcher.passing("true", self.now_ms, watch=False)
        while hosts:
            yield [self.hosts[number] for number in members(best(hosts))]
            hosts ^= best(hosts)

    def restart(self, *, crash=False):
        while not crash and (records := self.service.take_unsaved(1000)):
            self._save(records)
        self._start()
        self.service.restore(store.loaded(self._database.execute(store.LOAD)), self.now_ms)

    def _save(self, records):
        for sql, rows in store.statements(records):
            self._database.executemany(sql, rows)


_ODD_VALUES = [None, True, False, 0, 1, 1.0, 2.5, "a", "A", "b", 2**60 + 1, [1], {"Few": 1}, expr("error")]
_CONDITIONS = [
    "Few > 1",
    "Many < 500 && Few != 2",
    "!Flag",
    "Flag || Odd",
    "isUndefined(Flag)",
    "TARGET.Size > 1",
]
_NAMES = ["Few", "Many", "Text", "Odd", "Flag", "Size", "Missing"]
_LITERALS = ["0", "1", "2", "1.0", "500", "true", '"a"', '"T500"', '"t7"', "undefined", "error", str(2**60)]


def random_attributes(rng):
    """With few values, with many, of mixed types, and conditions that read the others and themselves."""
    attributes = {
        "Few": rng.randrange(4),
        "Many": rng.choice([rng.randrange(1000), rng.random() * 1000, rng.random(), rng.choice(_ODD_VALUES)]),
        "Text": rng.choice("tT") + str(rng.randrange(1000)),
        "Odd": rng.choice(_ODD_VALUES),
        "Flag": rng.choice([True, *map(expr, _CONDITIONS)]),
    }
    return {name: value for name, value in attributes.items() if rng.random() < 0.9}


def random_condition(rng, scopes, depth=3):
    def attribute():
        return rng.choice(scopes) + rng.choice(_NAMES)

    def part():
        return random_condition(rng, scopes, depth - 1)

    def comparison():
        sides = [attribute(), rng.choice([rng.choice(_LITERALS)] * 4 + [attribute(), f"({attribute()} + 1)"])]
        return f" {rng.choice(['==', '!=', '<', '<=', '>', '>=', '=?=', '=!='])} ".join(rng.sample(sides, 2))

    leaves = [comparison] * 4 + [attribute, lambda: "Flag", lambda: f"isInteger({attribute()})"]
    branches = [
        lambda: f"({part()} && {part()})",
        lambda: f"({part()} || {part()} || {part()})",
        lambda: f"!({part()})",
        lambda: f"ifThenElse({part()}, {part()}, {part()})",
        lambda: f"(({part()}) ? {part()} : {part()})",
    ]
    return rng.choice(leaves + branches * 2 if depth else leaves)()
