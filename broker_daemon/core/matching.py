"""Answers the planner's questions from the hosts' ads, and works out again only what a change touches."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice

from broker_daemon.classad import Attributes, Expression, evaluate, parse_value, tree
from broker_daemon.classad.expression import SCOPE_NAMES
from broker_daemon.classad.values import SCALARS
from broker_daemon.collector.ad import Ad
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.fleet import Answer, Fleet
from broker_daemon.collector.job_ads import JobAd, as_expression, check_needs, clauses_of, job_ad
from broker_daemon.collector.journal import EVERY_HOST, Basis
from broker_daemon.collector.matchmaking import JOB_STEPS_PER_HOST, Groups, Matchmaking, allowance_for
from broker_daemon.collector.queries import parse_expression
from broker_daemon.collector.settings import CollectorSettings
from broker_daemon.collector.sieve import Sieve
from broker_daemon.collector.survey import Survey
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import Needs
from broker_daemon.planner.matcher import Analysis, Clause, Match, Ranking

_CACHED_GROUPS = 50_000
_CLOCK_STEPS_PER_SECOND = 400_000  # answers that read the clock are renewed less often if they cost more
_MAX_SUGGESTIONS = 4


@dataclass
class _Matched:
    """Where a job matches, and what that depends on."""

    job: JobAd
    groups: Groups = field(default_factory=dict)
    matches: Sequence[Match] = ()
    basis: Basis = field(default_factory=Basis)
    is_complete: bool = True


class AdMatcher:
    def __init__(self, settings: CollectorSettings, last_ad: Callable[[str], Ad | None]) -> None:
        self._overrides = {
            asset.lower(): parse_value(text) for asset, text in settings.request_overrides.items()
        }
        self._last_ad = last_ad
        self._fleet = Fleet()
        self._index = self._fleet.index
        self._numbers: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._cache: OrderedDict[tuple[Needs, str], _Matched] = OrderedDict()
        self._cached_groups = 0
        self._version = 0
        self._read: set[str] = set()  # by the answers given in this version
        self._clock_s: int | None = None  # when the first of them read the clock
        self._clock_steps = 0
        evaluate(as_expression(True), now_s=0)  # loads the compiler now, not while the first job waits

    def set_host(self, number: int, name: str) -> None:
        self._numbers[name], self._names[number] = number, name
        if (ad := self._last_ad(name)) is not None:
            self.ad_changed(name, ad)

    def remove_host(self, number: int) -> None:
        del self._numbers[self._names.pop(number)]
        if self._index.rows >> number & 1:
            self._fleet.remove(number)
            self._next_version()

    def ad_changed(self, name: str, ad: Ad) -> None:
        if (number := self._numbers.get(name)) is not None:
            keys = self._fleet.put(number, ad)
            if keys is None or not keys.isdisjoint(self._read):
                self._next_version()

    def check(self, needs: Needs, owner: str, now_ms: int) -> None:
        """Refuse a submitter's needs whose expressions are malformed, forbidden or too costly."""
        if needs.require is None and needs.rank is None and not needs.attributes:
            return
        check_needs(needs)
        matched = self._matched(needs, owner, now_ms // 1000)
        if not (matched.is_complete and self._ranked(matched.job, now_ms // 1000).is_complete):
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
        self._watch(matched.basis.read, matched.basis.clock_s)
        return matched.matches

    def ranking(self, needs: Needs, owner: str, now_ms: int) -> Ranking:
        return self._ranked(job_ad(needs, owner, self._overrides), now_ms // 1000).ranks.best

    def analyse(self, needs: Needs, owner: str, now_ms: int) -> Analysis:
        hosts, job = self._index.rows, job_ad(needs, owner, self._overrides)
        conditions = [] if needs.require is None else clauses_of(job)
        matchmaking = Matchmaking(self._fleet, job, hosts, now_ms // 1000)
        spellings = self._fleet.spellings() if conditions else {}
        clauses = [
            Clause(condition.text, passed, _unknown(condition.tree, job, spellings))
            for condition, passed in zip(conditions, matchmaking.wanted(conditions, hosts), strict=True)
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

    def partition(self, attribute: str, *, watch: bool = True, among: int = -1) -> Mapping[Hashable, int]:
        survey, read = self._survey(0), Expression(tree.Attribute(attribute.lower(), "my"))

        def level(host: Attributes) -> Hashable:
            value = survey.evaluate(read, host, None)
            return value if type(value) in (str, int, float, bool) else None

        groups = survey.classify(self._index.rows & among, level)
        if watch:
            self._watch(survey.read, None)
        return {value: hosts for value, hosts in groups.items() if value is not None}

    def _survey(self, now_s: int) -> Survey:
        return Survey(self._index, now_s, Budget(allowance_for(self._index.rows, JOB_STEPS_PER_HOST)))

    def _ranked(self, job: JobAd, now_s: int) -> Answer:
        if type(job["rank"]) in SCALARS:
            return Answer()
        return self._fleet.ranking(self._survey(now_s), as_expression(job["rank"]), job | {"rank": None})

    def _matched(self, needs: Needs, owner: str, now_s: int) -> _Matched:
        matched = self._cache.get((needs, owner))
        if matched is None:
            matched = self._cache[needs, owner] = _Matched(job_ad(needs, owner, self._overrides))
            self._cached_groups += _weight(matched)
        self._cache.move_to_end((needs, owner))
        if stale := self._fleet.journal.take_stale(matched.basis, now_s):
            self._cached_groups -= _weight(matched)
            self._rematch(matched, stale, now_s)
            self._cached_groups += _weight(matched)
        while self._cached_groups > _CACHED_GROUPS:
            self._cached_groups -= _weight(self._cache.popitem(last=False)[1])
        return matched

    def _rematch(self, matched: _Matched, stale: int, now_s: int) -> None:
        matchmaking = Matchmaking(self._fleet, matched.job, self._index.rows & stale, now_s)
        groups = defaultdict(int, matchmaking.groups())
        for consumed, hosts in matched.groups.items():
            if kept := hosts & ~stale:
                groups[consumed] |= kept
        matched.groups = groups
        matched.is_complete = matchmaking.is_complete and (matched.is_complete or stale == EVERY_HOST)
        self._fleet.journal.note(matched.basis, matchmaking.survey)
        if matchmaking.survey.reads_clock:
            self._clock_steps += matchmaking.steps
        matches = [
            Match(hosts, {asset: amount for asset, amount in consumed.amounts if amount}, consumed.weight)
            for consumed, hosts in groups.items()
        ]
        # The order must not depend on the history of changes, or a restart would plan differently.
        matched.matches = sorted(matches, key=lambda match: match.hosts)

    def _watch(self, read: set[str], clock_s: int | None) -> None:
        self._read |= read
        if self._clock_s is None:
            self._clock_s = clock_s

    def _next_version(self) -> None:
        self._version += 1
        self._read, self._clock_s, self._clock_steps = set(), None, 0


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
