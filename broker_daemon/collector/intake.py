"""The rules of updates and merges: who may publish what, and what becomes of it."""

from enum import Enum
from typing import NamedTuple

import msgspec

from broker_daemon.classad import Expression, evaluate, evaluate_counting, is_true, parse, tree
from broker_daemon.collector.ad import ABSENT, FIRST_COUNTER, STAMPS, Ad, Stamps
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.catalog import Catalog, is_schedulable
from broker_daemon.collector.kinds import AdType, Key, describe, identify
from broker_daemon.collector.private import split_secrets
from broker_daemon.collector.sequences import LATE, NUMBER, START, Position, Sequences, position_of
from broker_daemon.collector.settings import MAX_LIFETIME_S, CollectorSettings
from broker_daemon.collector.table import Table
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol.ads import MAX_AD_BYTES, JsonAd, Merged

_MAX_TYPES = 1000
_NEVER_MERGED = frozenset({"targettype", *map(str.lower, STAMPS)})


class Sender(NamedTuple):
    """Who sends ads, when, and how much more work this message may cause."""

    login: str
    now_s: int
    budget: Budget
    is_admin: bool = False
    is_daemon: bool = False


class Outcome(Enum):
    INSERTED = "inserted"
    REPLACED = "replaced"
    LATE = "late"


class Intake:
    def __init__(self, catalog: Catalog, settings: CollectorSettings) -> None:
        self.lost_updates = 0  # numbers skipped, over all ads since the start
        self._catalog = catalog
        self._sharing = catalog.sharing
        self._settings = settings
        self._requirements = None if settings.requirements is None else parse(settings.requirements)
        self._sequences = Sequences(settings.max_ads)

    def update(self, sender: Sender, data: JsonAd, size: int) -> Outcome:
        """Insert or replace one ad. A BrokerError changes nothing."""
        shape, sent = self._sharing.shape_of(data), list(data.values())
        ad_type, key = identify(shape, sent)
        table, held = self._find(ad_type, key, sender.now_s)
        old = held if held is not None and held.publisher == sender.login else None
        if old is None:
            self._check_may_insert(sender, ad_type, key, held)
        lost = (
            None if old is None else self._sequences.lost_before(ad_type, key, old, position_of(shape, sent))
        )
        stamps = _next_stamps(table.type if table else ad_type, sender, old, lost)
        if table and old is not None and lost == LATE:
            self._count_late(table, key, old, stamps)
            return Outcome.LATE
        if self._catalog.overlays and (overlay := self._catalog.overlays.get((ad_type.name.lower(), key))):
            ad = self._build(sender, _overwritten(data, overlay), stamps, old)
        elif shape.has_secrets:
            ad = self._build(sender, data, stamps, old)
        else:
            sent += stamps
            ad = Ad(shape, self._sharing.values(shape, sent, old, sender.budget), size)
        self._validate(sender, ad_type, ad)
        deadline_s = sender.now_s + self._lifetime_s(ad)
        table = table or self._catalog.table_for(ad_type)
        if old is None:
            self._make_way(table, key)
        self._store(table, key, ad, old, deadline_s)
        self.lost_updates += lost or 0
        return Outcome.INSERTED if old is None else Outcome.REPLACED

    def merge(self, sender: Sender, data: JsonAd) -> Merged:
        shape, sent = self._sharing.shape_of(data), list(data.values())
        ad_type, key = identify(shape, sent)
        table, old = self._find(ad_type, key, sender.now_s)
        if table is None or old is None:
            return Merged(found=False)
        changes = {name: value for name, value in data.items() if name.lower() not in _NEVER_MERGED}
        if old.publisher == sender.login:
            return self._merge_own(sender, table, key, changes, position_of(shape, sent, old))
        if not sender.is_admin:
            if is_schedulable(ad_type, key, sender.login):
                return Merged(found=False)  # so the host sends its whole ad, which displaces this one
            raise not_yours(ad_type, key, old, "Only its publisher or an admin can change it.")
        self._merge_overlay(sender, table, key, changes)
        return Merged(found=True)

    def _merge_own(
        self, sender: Sender, table: Table, key: Key, changes: JsonAd, position: Position
    ) -> Merged:
        row = table.rows_by_key[key]
        old = table.index.at(row)
        lost = self._sequences.lost_before(table.type, key, old, position)
        start, number = position
        renews = type(number) is int
        stamps = _next_stamps(table.type, sender, old, lost) if renews else old.stamps
        if lost == LATE:
            self._count_late(table, key, old, stamps)
            return Merged(found=True, late=True)
        overlay = self._catalog.overlays.get((table.type.name.lower(), key), {})
        ad = self._merged(sender, table.type, old, _overwritten(changes, overlay), stamps)
        deadline_s = sender.now_s + self._lifetime_s(ad) if renews else table.deadlines_s[row]
        self._store(table, key, ad, old, deadline_s)
        self.lost_updates += lost or 0
        return Merged(found=True, gap=renews and (bool(lost) or start != old.stored(START)))

    def _merge_overlay(self, sender: Sender, table: Table, key: Key, changes: JsonAd) -> None:
        row = table.rows_by_key[key]
        old = table.index.at(row)
        changes = {name: value for name, value in changes.items() if name.lower() not in (START, NUMBER)}
        ad = self._merged(sender, table.type, old, changes, old.stamps)
        overlay = _overwritten(self._catalog.overlays.get((table.type.name.lower(), key), {}), changes)
        kept = {name: value for name, value in overlay.items() if value is not None}
        self._catalog.set_overlay(table.type, key, kept)
        self._store(table, key, ad, old, table.deadlines_s[row])

    def _merged(self, sender: Sender, ad_type: AdType, old: Ad, changes: JsonAd, stamps: Stamps) -> Ad:
        ad = self._patched(sender, old, changes, stamps) or self._rebuilt(sender, old, changes, stamps)
        self._validate(sender, ad_type, ad)
        self._lifetime_s(ad)  # a bad one in an overlay would have every later update refused
        return ad

    def _patched(self, sender: Sender, old: Ad, changes: JsonAd, stamps: Stamps) -> Ad | None:
        """The quick way, for a host's renewal. None if the changes would give the ad another shape."""
        shape, values, replaced = old.shape, [*old.values[: -len(STAMPS)], *stamps], {}
        for name, value in changes.items():
            at = shape.positions.get(name.lower())
            if at is None or type(value) is not type(values[at]):
                return None
            replaced[name], values[at] = values[at], value
        size = old.size + len(msgspec.json.encode(changes)) - len(msgspec.json.encode(replaced))
        check_size(size)
        sender.budget.left -= len(values) // 4
        return Ad(shape, self._sharing.values(shape, values, old, sender.budget), size, old.private)

    def _rebuilt(self, sender: Sender, old: Ad, changes: JsonAd, stamps: Stamps) -> Ad:
        own = old.to_json(
            [key for key in old.shape.positions if key == "targettype" or key not in _NEVER_MERGED]
        )
        ad = self._build(sender, _overwritten(own, changes), stamps, old)
        if old.private is not None:
            parts = [msgspec.json.decode(part or b"{}") for part in (old.private, ad.private)]
            ad.private = _checked_size(msgspec.json.encode(_overwritten(*parts)))
        return ad

    def _build(self, sender: Sender, data: JsonAd, stamps: Stamps, old: Ad | None) -> Ad:
        shape, private = self._sharing.shape_of(data), None
        size = len(_checked_size(msgspec.json.encode(data)))
        sender.budget.left -= size // 16
        if shape.has_secrets:
            data, private = split_secrets(data, sender.budget)
            shape = self._sharing.shape_of(data)
        values = self._sharing.values(shape, [*data.values(), *stamps], old, sender.budget)
        return Ad(shape, values, size, private)

    def _find(self, ad_type: AdType, key: Key, now_s: int) -> tuple[Table | None, Ad | None]:
        table = self._catalog.tables.get(ad_type.name.lower())
        if table is None or (row := table.rows_by_key.get(key)) is None:
            return table, None
        if table.deadlines_s[row] < now_s:
            self._catalog.remove(table, row)
        return table, table.index.ads[row]

    def _check_may_insert(self, sender: Sender, ad_type: AdType, key: Key, held: Ad | None) -> None:
        # Nobody can keep a host or the daemon out by taking its name or filling the collector.
        if sender.is_daemon or is_schedulable(ad_type, key, sender.login):
            return
        if ad_type.is_singleton and not sender.is_admin:
            raise BrokerError(f"Only admins publish {ad_type.name} ads.", Code.FORBIDDEN)
        if held is not None:
            raise not_yours(ad_type, key, held, "Choose another name.")
        catalog, settings = self._catalog, self._settings
        if catalog.count >= settings.max_ads:
            raise _too_many(f"The collector holds {catalog.count:,} ads", "max_ads")
        if not sender.is_admin and catalog.counts[sender.login] >= settings.max_ads_per_publisher:
            raise _too_many(
                f"{sender.login} has {catalog.counts[sender.login]:,} ads", "max_ads_per_publisher"
            )
        if len(catalog.tables) >= _MAX_TYPES and ad_type.name.lower() not in catalog.tables:
            raise BrokerError(
                f"There are {_MAX_TYPES:,} types of ad already. Use one of them.", Code.TOO_LARGE
            )

    def _validate(self, sender: Sender, ad_type: AdType, ad: Ad) -> None:
        if self._requirements is None or sender.is_daemon:
            return
        verdict, steps = evaluate_counting(self._requirements, ad, None, now_s=sender.now_s)
        sender.budget.left -= steps
        if not is_true(verdict):
            raise BrokerError(
                f"This site takes only ads for which {self._requirements} is true.", Code.REFUSED
            )
        legacy = ad.stored((ad_type.legacy_address or "myaddress").lower())
        if legacy is not ABSENT and legacy != ad.stored("myaddress"):
            raise BrokerError(f"{ad_type.legacy_address} must equal MyAddress, or be left out.", Code.REFUSED)

    def _make_way(self, table: Table, key: Key) -> None:
        for other in list(table.rows_by_key) if table.type.is_singleton else [key]:
            if (row := table.rows_by_key.get(other)) is not None:
                self._catalog.remove(table, row)

    def _store(self, table: Table, key: Key, ad: Ad, old: Ad | None, deadline_s: int) -> None:
        if old is not None:
            self._sequences.note_replacement(table.type, key, old, ad)
        self._catalog.put(table, key, ad, deadline_s, old)

    def _count_late(self, table: Table, key: Key, old: Ad, stamps: Stamps) -> None:
        """A late update moves the three counters and nothing else."""
        counted = Ad(old.shape, old.values[:FIRST_COUNTER] + stamps[FIRST_COUNTER:], old.size, old.private)
        self._catalog.put(table, key, counted, table.deadlines_s[table.rows_by_key[key]], old)

    def _lifetime_s(self, ad: Ad) -> int:
        lifetime = ad.get("classadlifetime")
        if lifetime is None:
            return self._settings.lifetime_s
        if isinstance(lifetime, Expression) and _is_short_arithmetic(lifetime):
            lifetime = evaluate(lifetime, now_s=0)
        if type(lifetime) not in (int, float) or not lifetime >= 0:
            raise BrokerError("ClassAdLifetime must be a number of seconds, such as 600, with no quotes.")
        return int(min(lifetime, MAX_LIFETIME_S))


def _is_short_arithmetic(expression: Expression) -> bool:
    """Such as `10 * 60`. Anything more could make each update costly."""
    plain = (tree.Literal, tree.Binary)
    return expression.size < 20 and all(isinstance(node, plain) for node in tree.walk(expression.tree))


def check_size(size: int) -> None:
    if size > MAX_AD_BYTES:
        raise BrokerError(
            f"The ad takes {size:,} bytes, and the limit is {MAX_AD_BYTES:,}. Split it.", Code.TOO_LARGE
        )


def _checked_size(text: bytes) -> bytes:
    check_size(len(text))
    return text


def _next_stamps(ad_type: AdType, sender: Sender, old: Ad | None, lost: int | None) -> Stamps:
    total, sequenced, all_lost = (0, 0, 0) if old is None else old.values[FIRST_COUNTER:]
    if lost is not None:
        sequenced, all_lost = sequenced + 1, min(all_lost + (1 if lost == LATE else lost), 2**62)
    return ad_type.name, sender.login, sender.now_s, total + 1, sequenced, all_lost


def _overwritten(data: JsonAd, changes: JsonAd) -> JsonAd:
    """Names keep their place and spelling, so that the ad keeps its shape."""
    spellings = {name.lower(): name for name in data}
    return data | {spellings.get(name.lower(), name): value for name, value in changes.items()}


def not_yours(ad_type: AdType, key: Key, held: Ad, remedy: str) -> BrokerError:
    return BrokerError(f"The {describe(ad_type, key)} belongs to {held.publisher}. {remedy}", Code.FORBIDDEN)


def _too_many(fact: str, setting: str) -> BrokerError:
    return BrokerError(
        f"{fact}, which is the limit. Remove some, or have collector.{setting} raised.", Code.TOO_LARGE
    )
