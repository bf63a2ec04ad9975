"""Listing and removing ads by name or constraint, a bounded page at a time."""

from collections.abc import Iterator

import msgspec

from broker_daemon.classad import ClassAdError, Expression, parse, tree
from broker_daemon.collector.budget import STEPS_PER_REQUEST, Budget
from broker_daemon.collector.catalog import Catalog
from broker_daemon.collector.kinds import type_named
from broker_daemon.collector.private import private_part
from broker_daemon.collector.sieve import Sieve
from broker_daemon.collector.survey import Survey
from broker_daemon.collector.table import Table
from broker_daemon.model.bitsets import members
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.ads import AdPage, JsonAd, Query, Remove, Removed

_PAGE_ADS = 5000
_PAGE_BYTES = 2**20
_BYTES_PER_NAME = 4  # what an attribute that is asked for costs, even where it is missing
_REMOVED_AT_ONCE = 2000


def parse_expression(text: str, what: str) -> Expression:
    try:
        return parse(text)
    except ClassAdError as error:
        raise BrokerError(f"In {what}: {error}") from None


class _Search:
    """The live ads that pass a condition, from where the last page ended."""

    def __init__(self, catalog: Catalog, type_name: str | None, page: str | None, now_s: int) -> None:
        self.next_page: str | None = None  # after iterating: where the budget ran out, if it did
        self._now_s = now_s
        row, _, self._first_table = (page or "0:").partition(":")
        if not (row.isascii() and row.isdigit() and len(row) < 10):
            raise BrokerError(f"{quoted(page or '')} is not a page. Pass the next_page of the last answer.")
        self._first_row = int(row)
        names = sorted(catalog.tables) if type_name is None else [type_named(type_name).name.lower()]
        self._tables = {n: catalog.tables[n] for n in names if n in catalog.tables and n >= self._first_table}

    def rows(self, name: str | None, parts: list[tree.Node]) -> Iterator[tuple[Table, int]]:
        budget = Budget()
        for table_name, table in self._tables.items():
            first = self._first_row if table_name == self._first_table else 0
            if budget.left <= 0:
                self.next_page = _page(table, first)
                return
            rows, stop, conditions = table.live_rows(self._now_s) >> first << first, None, parts
            if name is not None and name in table.rows_by_key and not table.type.qualifier:
                rows &= 1 << table.rows_by_key[name]
            elif name is not None:
                conditions = [_is("name", name), *parts]
            if conditions and rows:
                sieve = Sieve(Survey(table.index, self._now_s, budget))
                whole = Expression(tree.Logical("&&", tuple(conditions)) if conditions[1:] else conditions[0])
                rows, stop = sieve.passing_in_order(whole, rows, STEPS_PER_REQUEST // 2)
            for row in members(rows):
                yield table, row
            if stop is not None:
                self.next_page = _page(table, stop)
                return


def query(catalog: Catalog, request: Query, now_s: int) -> AdPage:
    parts = [] if request.where is None else [parse_expression(request.where, "the constraint").tree]
    keys = list(dict.fromkeys(map(str.lower, request.attributes))) or None
    search = _Search(catalog, request.type, request.page, now_s)
    ads: list[JsonAd] = []
    room, overhead = _PAGE_BYTES, _BYTES_PER_NAME * len(request.attributes)
    for table, row in search.rows(request.name, parts):
        if room <= 0 or len(ads) == _PAGE_ADS:
            return AdPage(ads, _page(table, row))
        ad = table.index.at(row)
        if request.private and ad.private is None:
            continue
        ads.append(private_part(ad, keys) if request.private else ad.to_json(keys))
        if len(ads) == request.limit:
            return AdPage(ads)
        room -= ad.size if keys is None or request.private else overhead + len(msgspec.json.encode(ads[-1]))
    return AdPage(ads, search.next_page)


def remove(catalog: Catalog, request: Remove, only_of: str | None, now_s: int) -> Removed:
    """Removes the ads of the publisher `only_of`. With none, it removes anyone's, and their overlays."""
    parts = []
    if request.name is None:
        if request.where is None:
            raise BrokerError("Say which ads to remove: give a name, or a constraint such as true.")
        parts.append(parse_expression(request.where, "the constraint").tree)
    elif only_of is None:
        catalog.set_overlay(type_named(request.type), request.name, {})  # its ad may have expired
    if only_of is not None:
        parts.insert(0, _is("authenticatedidentity", only_of))
    search = _Search(catalog, request.type, request.page, now_s)
    removed = 0
    for table, row in search.rows(request.name, parts):
        if removed == _REMOVED_AT_ONCE:
            return Removed(removed, _page(table, row))
        if only_of is None:
            catalog.set_overlay(table.type, table.keys[row], {})
        catalog.remove(table, row, for_good=True)
        removed += 1
    return Removed(removed, search.next_page)


def _is(key: str, text: str) -> tree.Node:
    return tree.Binary("=?=", tree.Attribute(key, "my"), tree.Literal(text))


def _page(table: Table, row: int) -> str:
    return f"{row}:{table.type.name.lower()}"
