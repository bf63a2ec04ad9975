"""The collector as a service of the site: its requests, its upkeep, and news of the hosts' own ads."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Raw

from broker_daemon.classad import evaluate_attribute, value_to_json
from broker_daemon.collector import queries
from broker_daemon.collector.ad import Ad
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.catalog import Catalog, is_schedulable
from broker_daemon.collector.consumption import capacity_of
from broker_daemon.collector.intake import Intake, Outcome, Sender, check_size, not_yours
from broker_daemon.collector.kinds import MACHINE, type_named
from broker_daemon.collector.pages import Saved
from broker_daemon.collector.settings import CollectorSettings
from broker_daemon.collector.table import ROWS_PER_PAGE
from broker_daemon.core.matching import AdMatcher
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Resources
from broker_daemon.model.principals import Caller
from broker_daemon.protocol import ads as wire
from broker_daemon.protocol.envelope import Operation

DAEMON = "daemon"  # the publisher of the site's own ads; no login lacks a dot

_STEPS_PER_TURN = 200_000  # a character of an expression not seen before is one
_decoder = msgspec.json.Decoder(wire.JsonAd)


class AdService:
    def __init__(
        self, settings: CollectorSettings, on_host_ad: Callable[[str, Resources | None, int], None]
    ) -> None:
        """`on_host_ad` hears when a host's own ad appears or its capacity changes, and None when it goes."""
        self._catalog = Catalog(self._host_ad_changed)
        self._intake = Intake(self._catalog, settings)
        self.matcher = AdMatcher(settings, self._catalog.last_host_ads.get)
        self._on_host_ad = on_host_ad
        self._capacities: dict[str, Resources] = {}  # of the hosts with a live ad
        self._now_ms = 0  # of the call in progress
        self._budgets: dict[str, Budget] = {}  # by login
        self._budgets_ms = 0

    def handlers(self) -> dict[Operation[Any, Any], Callable[[Caller, Any, int], Any]]:
        return {
            wire.UPDATE: self.update,
            wire.MERGE: self.merge,
            wire.REMOVE: self.remove,
            wire.QUERY: self.query,
        }

    @property
    def count(self) -> int:
        return self._catalog.count

    @property
    def lost_updates(self) -> int:
        return self._intake.lost_updates

    def update(self, caller: Caller, request: wire.Ads, now_ms: int) -> wire.Updated:
        sender = self._sender(caller, now_ms)
        outcomes: Counter[Outcome] = Counter()
        refused = []
        if isinstance(request, dict):
            outcomes[self._intake.update(sender, request, _size_of(request))] += 1
        else:
            for index, text in enumerate(request):
                try:
                    outcomes[self._update_from(sender, text)] += 1
                except BrokerError as error:
                    refused.append(wire.Refusal(index, error.code, str(error)))
        return wire.Updated(
            outcomes[Outcome.INSERTED], outcomes[Outcome.REPLACED], outcomes[Outcome.LATE], refused
        )

    def _update_from(self, sender: Sender, text: Raw) -> Outcome:
        _check_affordable(sender.budget)
        check_size(len(text))
        try:
            data = _decoder.decode(text)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BrokerError(f'An ad is a JSON object, such as {{"Name": "a"}}: {error}.') from None
        try:
            return self._intake.update(sender, data, len(text))
        except BrokerError:
            sender.budget.left -= len(text) // 4  # nothing of it is kept, so its like will cost as much
            raise

    def merge(self, caller: Caller, request: wire.JsonAd, now_ms: int) -> wire.Merged:
        _size_of(request)
        return self._intake.merge(self._sender(caller, now_ms), request)

    def remove(self, caller: Caller, request: wire.Remove, now_ms: int) -> wire.Removed:
        sender = self._sender(caller, now_ms)
        ad_type = type_named(request.type)
        table = self._catalog.tables.get(ad_type.name.lower())
        named = table.get(request.name) if table and request.name else None
        if named is not None and named.publisher != sender.login and not caller.is_admin:
            raise not_yours(
                ad_type, request.name or "", named, "Only its publisher or an admin can remove it."
            )
        return queries.remove(self._catalog, request, None if caller.is_admin else sender.login, sender.now_s)

    def query(self, caller: Caller, request: wire.Query, now_ms: int) -> wire.AdPage:
        if request.private and not caller.is_admin:
            raise BrokerError("Only admins read private ads.", Code.FORBIDDEN)
        return queries.query(self._catalog, request, now_ms // 1000)

    def publish_own(self, ad: wire.JsonAd, now_ms: int) -> None:
        self._now_ms = now_ms
        self._intake.update(Sender(DAEMON, now_ms // 1000, Budget(), is_daemon=True), ad, _size_of(ad))

    def expire(self, now_ms: int) -> None:
        self._now_ms = now_ms
        self._catalog.expire(now_ms // 1000)

    def host_attributes(self, name: str, names: Iterable[str]) -> wire.JsonAd:
        """The values in a host's last ad, under the names as given. Undefined ones are left out."""
        ad = self._catalog.last_host_ads.get(name)
        values = {n: evaluate_attribute(n, ad, now_s=self._now_ms // 1000) for n in names} if ad else {}
        return {name: value_to_json(value) for name, value in values.items() if value is not None}

    def forget_host(self, name: str, now_ms: int) -> None:
        self._now_ms = now_ms
        self._capacities.pop(name, None)
        self._catalog.forget_host(name)

    def take_urgent(self) -> list[Saved]:
        """What must be committed before the requests so far are answered."""
        return self._catalog.take_urgent()

    def take_unsaved(self, limit: int) -> list[Saved]:
        """Records for about `limit` ads that changed since they were last saved. None are left if empty."""
        return self._catalog.take_unsaved(max(1, limit // ROWS_PER_PAGE))

    def restore(self, records: Iterable[Saved], now_ms: int) -> None:
        self._now_ms = now_ms
        self._catalog.restore(records)
        machines = self._catalog.table_for(MACHINE)
        for key, row in list(self._catalog.last_host_ads.rows_by_key.items()):
            self.matcher.ad_changed(str(key), self._catalog.last_host_ads.index.at(row))
            ad = machines.get(key)
            if ad is None or not is_schedulable(MACHINE, key, ad.publisher):
                continue
            if machines.deadlines_s[machines.rows_by_key[key]] >= now_ms // 1000:
                self._host_ad_changed(str(key), ad)

    def _sender(self, caller: Caller, now_ms: int) -> Sender:
        """Requests that are handled together have one time, and each login has one budget for them all."""
        if now_ms != self._budgets_ms:
            self._budgets, self._budgets_ms = {}, now_ms
        self._now_ms, login = now_ms, str(caller.principal)
        budget = self._budgets.setdefault(login, Budget(_STEPS_PER_TURN))
        _check_affordable(budget)
        return Sender(login, now_ms // 1000, budget, caller.is_admin)

    def _host_ad_changed(self, name: str, ad: Ad | None) -> None:
        if ad is None:
            if self._capacities.pop(name, None) is not None:
                self._on_host_ad(name, None, self._now_ms)
            return
        self.matcher.ad_changed(name, ad)
        capacity = capacity_of(ad, self._now_ms // 1000, self._budgets.get(ad.publisher) or Budget())
        if capacity != self._capacities.get(name):
            self._capacities[name] = capacity
            self._on_host_ad(name, capacity, self._now_ms)


def _check_affordable(budget: Budget) -> None:
    if budget.left <= 0:
        raise BrokerError("Your ads just before this one took much work. Send it again.", Code.BUSY)


def _size_of(ad: wire.JsonAd) -> int:
    try:
        size = len(msgspec.json.encode(ad))
    except RecursionError:
        raise BrokerError("The ad is nested too deeply. Flatten it.") from None
    check_size(size)
    return size
