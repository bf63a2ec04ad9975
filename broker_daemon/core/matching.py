"""Answers the planner's questions from the hosts' ads, and works out again only what a change touches."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice

from broker_daemon.classad import Attributes, Expression, parse_value, to_tree, tree
from broker_daemon.classad.expression import SCOPE_NAMES
from broker_daemon.collector.ad import Ad
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.index import Index
from broker_daemon.collector.job_ads import JobAd, check_needs, job_ad
from broker_daemon.collector.matchmaking import JOB_STEPS_PER_HOST, Groups, Matchmaking, allowance_for
from broker_daemon.collector.queries import parse_expression
from broker_daemon.collector.settings import CollectorSettings
from broker_daemon.collector.sieve import Sieve
from broker_daemon.collector.survey import Survey
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs
from broker_daemon.planner.matcher import Analysis, Clause, Match

_MAX_COLUMNS = 256
_JOURNAL_LENGTH = 4096
_CACHED_GROUPS = 50_000
_CLOCK_STEPS_PER_SECOND = 400_000  # answers that read the clock are renewed less often if they cost more
_MAX_CLAUSES = 32
_MAX_SUGGESTIONS = 4


@dataclass
class _Matched:
    """Where a job matches, and what that depends on."""

    job: JobAd
    groups: Groups = field(default_factory=dict)
    matches: Sequence[Match] = ()
    read: set[str] = field(default_factory=set)
    clock_s: int | None = None  # the time that it holds for, if it read the clock
    changes_seen: int = -_JOURNAL_LENGTH - 1
    is_complete: bool = True


class AdMatcher:
    def __init__(self, settings: CollectorSettings, last_ad: Callable[[str], Ad | None]) -> None:
        self._overrides = {
            asset.lower(): parse_value(text) for asset, text in settings.request_overrides.items()
        }
        self._last_ad = last_ad
        self._index = Index(_MAX_COLUMNS)  # a host's row is its number
        self._numbers: dict[str, int] = {}
        self._names: dict[int, str] = {}
        # Each change: the host, and the attributes that differ, or None if it came or went.
        self._journal: deque[tuple[int, frozenset[str] | None]] = deque(maxlen=_JOURNAL_LENGTH)
        self._changes = 0
        self._cache: OrderedDict[tuple[Needs, str], _Matched] = OrderedDict()
        self._cached_groups = 0
        self._version = 0
        self._read: set[str] = set()  # by the answers given in this version
        self._clock_s: int | None = None  # when the first of them read the clock
        self._clock_steps = 0

    def set_host(self, number: int, name: str) -> None:
        self._numbers[name], self._names[number] = number, name
        if (ad := self._last_ad(name)) is not None:
            self.ad_changed(name, ad)

    def remove_host(self, number: int) -> None:
        del self._numbers[self._names.pop(number)]
        if self._index.rows >> number & 1:
            self._index.clear(number)
            self._record(number, None)

    def ad_changed(self, name: str, ad: Ad) -> None:
        if (number := self._numbers.get(name)) is not None:
            old = self._index.ads[number] if number < len(self._index.ads) else None
            self._index.put(number, ad)
            self._record(number, None if old is None else ad.differences(old))

    def check(self, needs: Needs, owner: str, now_ms: int) -> None:
        """Refuse a submitter's needs whose expressions are malformed, forbidden or too costly."""
        if needs.require is None and needs.rank is None and not needs.attributes:
            return
        check_needs(needs)
        if not self._matched(needs, owner, now_ms // 1000).is_complete:
            raise BrokerError(
                "The job's requirements, rank and attributes take too long to evaluate on this site's hosts. "
                "Simplify them.",
                Code.TOO_LARGE,
            )

    def version(self, now_ms: int) -> int:
        if self._clock_s is not None and not self._clock_s * 1000 <= now_ms < (self.stale_at_ms() or 0):
            self._next_version()
        return self._version

    def stale_at_ms(self) -> int | None:
        if self._clock_s is None:
            return None
        return (self._clock_s + 1 + self._clock_steps // _CLOCK_STEPS_PER_SECOND) * 1000

    def matches(self, needs: Needs, owner: str, now_ms: int) -> Sequence[Match]:
        matched = self._matched(needs, owner, now_ms // 1000)
        self._watch(matched.read, matched.clock_s)
        return matched.matches

    def analyse(self, needs: Needs, owner: str, now_ms: int) -> Analysis:
        hosts, job = self._index.rows, job_ad(needs, owner, self._overrides)
        parts = [] if needs.require is None else tree.conjuncts(to_tree(job["requirements"]))
        if len(parts) > _MAX_CLAUSES:
            parts[_MAX_CLAUSES - 1 :] = [tree.Logical("&&", tuple(parts[_MAX_CLAUSES - 1 :]))]
        matchmaking = Matchmaking(self._index, job, hosts, now_ms // 1000)
        spellings = self._spellings() if parts else {}
        clauses = [
            Clause(Expression(part).text, passed, _unknown(part, job, spellings))
            for part, passed in zip(parts, matchmaking.wanted(parts, hosts), strict=True)
        ]
        return Analysis(clauses, hosts ^ matchmaking.accepting(hosts))

    def passing(self, expression: str, now_ms: int, *, watch: bool = True) -> int:
        """Without `watch` the answer is for a viewer, and what it read has no bearing on `version`."""
        survey = self._survey(now_ms // 1000)
        passed, _ = Sieve(survey).passing(
            parse_expression(expression, "the constraint").tree, self._index.rows
        )
        if watch:
            self._watch(survey.read, survey.now_s if survey.reads_clock else None)
        return passed

    def partition(self, attribute: str, *, watch: bool = True) -> Mapping[Hashable, int]:
        survey, read = self._survey(0), Expression(tree.Attribute(attribute.lower(), "my"))

        def level(host: Attributes) -> Hashable:
            value = survey.evaluate(read, host, None)
            return value if type(value) in (str, int, float, bool) else None

        groups = survey.classify(self._index.rows, level)
        if watch:
            self._watch(survey.read, None)
        return {value: hosts for value, hosts in groups.items() if value is not None}

    def _survey(self, now_s: int) -> Survey:
        return Survey(self._index, now_s, Budget(allowance_for(self._index.rows, JOB_STEPS_PER_HOST)))

    def _matched(self, needs: Needs, owner: str, now_s: int) -> _Matched:
        matched = self._cache.get((needs, owner))
        if matched is None:
            matched = self._cache[needs, owner] = _Matched(job_ad(needs, owner, self._overrides))
            self._cached_groups += _weight(matched)
        self._cache.move_to_end((needs, owner))
        stale = self._stale_hosts(matched, now_s)
        matched.changes_seen = self._changes
        if stale:
            self._cached_groups -= _weight(matched)
            self._rematch(matched, stale, now_s)
            self._cached_groups += _weight(matched)
        while self._cached_groups > _CACHED_GROUPS:
            self._cached_groups -= _weight(self._cache.popitem(last=False)[1])
        return matched

    def _stale_hosts(self, matched: _Matched, now_s: int) -> int:
        """-1, which has every bit, when all must be looked at again."""
        unseen = self._changes - matched.changes_seen
        if unseen > len(self._journal) or matched.clock_s not in (None, now_s):
            return -1
        stale = 0
        for number, keys in islice(reversed(self._journal), unseen):
            if keys is None or not keys.isdisjoint(matched.read):
                stale |= 1 << number
        return stale

    def _rematch(self, matched: _Matched, stale: int, now_s: int) -> None:
        matchmaking = Matchmaking(self._index, matched.job, self._index.rows & stale, now_s)
        groups = defaultdict(int, matchmaking.groups())
        for key, hosts in matched.groups.items():
            if kept := hosts & ~stale:
                groups[key] |= kept
        if stale == -1:
            matched.read, matched.clock_s, matched.is_complete = set(), None, True
        matched.groups = groups
        matched.read |= matchmaking.survey.read
        matched.is_complete &= matchmaking.is_complete
        if matchmaking.survey.reads_clock:
            matched.clock_s = now_s
            self._clock_steps += matchmaking.steps
        matches = [
            Match(
                hosts, {asset: amount for asset, amount in consumed.amounts if amount}, consumed.weight, rank
            )
            for (rank, consumed), hosts in groups.items()
        ]
        # The order must not depend on the history of changes, or a restart would plan differently.
        matched.matches = sorted(matches, key=lambda match: (-match.rank, match.hosts))

    def _watch(self, read: set[str], clock_s: int | None) -> None:
        self._read |= read
        if self._clock_s is None:
            self._clock_s = clock_s

    def _record(self, number: int, keys: frozenset[str] | None) -> None:
        self._journal.append((number, keys))
        self._changes += 1
        if keys is None or not keys.isdisjoint(self._read):
            self._next_version()

    def _next_version(self) -> None:
        self._version += 1
        self._read, self._clock_s, self._clock_steps = set(), None, 0

    def _spellings(self) -> dict[str, str]:
        """Every attribute that some host has, by its lower-case name."""
        shapes = dict.fromkeys(ad.shape for ad in self._index.ads if ad is not None)
        return {name.lower(): name for shape in shapes for name in shape.names}


def _weight(matched: _Matched) -> int:
    return 10 + len(matched.groups)


def _unknown(clause: tree.Node, job: JobAd, spellings: dict[str, str]) -> tuple[tuple[str, str | None], ...]:
    names = {
        node.key: (node.spelling or node.key).rpartition(".")[2]
        for node in tree.walk(clause)
        if isinstance(node, tree.Attribute)
        and node.key not in spellings
        and (node.scope == "target" or (node.scope is None and node.key not in job))
        and node.key not in (*SCOPE_NAMES, "currenttime")
    }
    return tuple(
        (name, next((spellings[close] for close in get_close_matches(key[:80], spellings, n=1)), None))
        for key, name in islice(names.items(), _MAX_SUGGESTIONS)
    )
