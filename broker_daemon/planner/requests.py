"""Hierarchical requests: `{filter}/switch=2/host=3/core=4+/host=1,walltime=2:30`."""

import math
import re
from collections.abc import Set
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs
from broker_daemon.model.spelling import quoted
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.filters import HOST_PROPERTIES, filter_as_expression

MAX_GROUPS = 16
MAX_LEVELS = 8

_HOST = HOST_PROPERTIES | {"hosts", "node", "nodes"}
_CORE = {"core", "cores", "resource_id"}
_GPU = {"gpu", "gpus"}
_GROUP = re.compile(r"""\s*(?:\{((?:[^{}'"]|'[^']*'|"(?:[^"\\]|\\.)*"|\{[^{}]*\})*)\})?([^+,{}]*)""")
_LEVEL = re.compile(r"\s*([A-Za-z_][A-Za-z0-9_]*)\s*=\s*([0-9]{1,9}|[A-Za-z_]+)\s*")
_WALLTIME = re.compile(r"(?:,\s*)?walltime\s*=([^=,+{}']*)$", re.IGNORECASE)
_HOURS = re.compile(r"([0-9]{1,6})(?::([0-9]{1,6})(?::([0-9]{1,6}))?)?")


class Share(StrEnum):
    ALL = "ALL"  # every one, whether free or not
    BEST = "BEST"  # those that are free, at least one
    BESTHALF = "BESTHALF"  # half of those


Count = int | Share
_SHARES = {**{share.value: share for share in Share}, "HALF_BEST": Share.BESTHALF}


class Group(NamedTuple):
    condition: str | None  # a ClassAd expression over a host's ad
    levels: tuple[tuple[str, Count], ...]  # host attributes, outermost first
    hosts: Count | None  # none lets the cores lie on any number of hosts
    cores: Count
    gpus: int | None = None  # on each host

    @property
    def counts(self) -> tuple[Count, ...]:
        return (*(count for _, count in self.levels), self.hosts or 1, self.cores)

    @property
    def fewest_cores(self) -> int:
        return math.prod(count for count in self.counts if isinstance(count, int))

    @property
    def is_elastic(self) -> bool:
        return Share.BEST in self.counts or Share.BESTHALF in self.counts


class Request(NamedTuple):
    groups: tuple[Group, ...]
    walltime_s: int | None


@lru_cache(maxsize=4096)
def parse_request(text: str) -> Request:
    body, walltime_s = text.strip(), None
    if found := _WALLTIME.search(body):
        body, walltime_s = body[: found.start()], _walltime_s(text, found[1].strip())
    groups, position = [], 0
    while True:
        found = _GROUP.match(body, position)
        assert found  # every part of the pattern is optional
        groups.append(_group(text, found[1], found[2]))
        if groups[-1].gpus != groups[0].gpus:
            raise _bad(text, "groups that are joined by + must ask for the same number of GPUs on each host")
        position = found.end() + 1
        if found.end() == len(body):
            return Request(tuple(groups), walltime_s)
        if body[found.end()] != "+":
            raise _bad(text, f"{quoted(body[found.end() :])} is out of place")
        if not body[position:].strip():
            raise _bad(text, "nothing follows the +")
        if len(groups) == MAX_GROUPS:
            raise BrokerError(f"A request can join at most {MAX_GROUPS} groups with +.", Code.TOO_LARGE)


def time_limits_s(needs: Needs) -> list[int | None]:
    """The limit of each alternative: its own `walltime`, or else the job's."""
    limits = [parse_request(text).walltime_s or needs.time_limit_s for text in needs.resources]
    return limits or [needs.time_limit_s]


def without_walltime(text: str) -> str:
    return _WALLTIME.sub("", text).strip() or "/core=1"


def counts_in(text: str) -> list[tuple[int, int]]:
    """Where each numeric count stands in a request that has no walltime."""
    paths = [group.span(2) for group in _GROUP.finditer(text)]
    return [level.span(2) for path in paths for level in _LEVEL.finditer(text, *path) if level[2].isdigit()]


def _group(text: str, condition: str | None, path: str) -> Group:
    steps = path.strip().removeprefix("/").split("/") if path.strip() else ["core=1"]
    if len(steps) > MAX_LEVELS:
        raise BrokerError(f"A request can have at most {MAX_LEVELS} levels.", Code.TOO_LARGE)
    levels = [_level(text, step) for step in steps]
    cores, gpus, hosts = (_innermost(levels, names) for names in (_CORE, _GPU, _HOST))
    names = [name.lower() for name, _ in levels]
    if "cpu" in names and not _HOST.isdisjoint(names):
        raise _bad(text, "a host has no level cpu: leave it out, and count all the cores on each host")
    for name in names:
        if name in _HOST | _GPU | _CORE:
            raise _bad(text, "the order of levels must be host attributes, host, gpu, core")
        if names.count(name) > 1:
            raise _bad(text, f"the level {name} comes twice")
    expression = filter_as_expression(condition) if condition and condition.strip() else None
    if gpus is not None:
        if isinstance(gpus, Share) or isinstance(cores, Share):
            raise _bad(text, "GPUs, and the cores that go with each, must be counted by number")
        return Group(expression, tuple(levels), hosts or 1, gpus * (cores or 1), gpus)
    if cores in (None, Share.ALL):
        hosts = hosts or Share.ALL
    return Group(expression, tuple(levels), hosts, cores or Share.ALL)


def _innermost(levels: list[tuple[str, Count]], names: Set[str]) -> Count | None:
    return levels.pop()[1] if levels and levels[-1][0].lower() in names else None


def _level(text: str, step: str) -> tuple[str, Count]:
    found = _LEVEL.fullmatch(step)
    if not found:
        raise _bad(text, f"{quoted(step)} is not of the form level=count")
    count = int(found[2]) if found[2].isdigit() else _SHARES.get(found[2].upper())
    if not count:
        raise _bad(text, f"the count of {found[1]} must be a number from 1, ALL, BEST or BESTHALF")
    return found[1], count


def _walltime_s(text: str, walltime: str) -> int:
    if found := _HOURS.fullmatch(walltime):
        hours, minutes, seconds = (int(part or 0) for part in found.groups())
        limit_s = (hours * 60 + minutes) * 60 + seconds
    else:
        limit_s = parse_duration_s(walltime)
    if not 0 < limit_s <= 10**10:
        raise _bad(text, "the walltime must be at least a second and less than 300 years")
    return limit_s


def _bad(text: str, problem: str) -> BrokerError:
    return BrokerError(
        f"In the request {quoted(text)}, {problem}. Write, for example, /host=2/core=4,walltime=1:30."
    )
