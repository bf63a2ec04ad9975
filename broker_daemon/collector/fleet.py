"""The hosts' ads, and answers over them that jobs share as long as they agree on all that was read."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches

from broker_daemon.classad import Expression, Value, unparse
from broker_daemon.classad.values import SCALARS
from broker_daemon.collector.ad import Ad
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.consumption import capacity_of
from broker_daemon.collector.index import Index
from broker_daemon.collector.job_ads import JobAd
from broker_daemon.collector.journal import EVERY_HOST, Basis, Journal
from broker_daemon.collector.memory_shares import SHARE, MemoryShares
from broker_daemon.collector.ranks import Ranks
from broker_daemon.collector.sieve import Sieve
from broker_daemon.collector.survey import Survey
from broker_daemon.model.needs import CPUS, MEMORY

_MAX_COLUMNS = 256
_MAX_ANSWERS = 512
_SIZE_KEYS = frozenset({CPUS, MEMORY, "machineresources"})
# Nearly every match reads some of these, so no job should wait for them to be indexed.
_USUAL_KEYS = (*sorted(_SIZE_KEYS), "requirements", "start", "opsys", "arch", "disk", "slotweight")

# What a host is, as against how it is just now. Its policy changes only through what that reads.
_LASTING_KEYS = _SIZE_KEYS | {
    *("name", "machine", "arch", "totalmemory", "gpus", "gpumodel", "gpumemory", "gpucapability"),
    *("opsys", "opsysname", "opsysmajorver", "opsysandver", "requirements", "start"),
}
_MOST_SPELLINGS_CHECKED = 8


@dataclass
class Answer:
    """What one expression gives, on the hosts that it is known for."""

    basis: Basis = field(default_factory=Basis)
    read_from_job: frozenset[str] = frozenset()
    known: int = 0
    passed: int = 0  # of a condition
    ranks: Ranks = field(default_factory=Ranks)  # of a rank
    is_complete: bool = True


class Fleet:
    def __init__(self) -> None:
        self.index = Index(_MAX_COLUMNS, _USUAL_KEYS)  # a host's row is its number
        self.journal = Journal()
        self.shares = MemoryShares()
        self._read_from_jobs: dict[Hashable, tuple[str, ...]] = {}  # by question
        self._answers: OrderedDict[Hashable, Answer] = OrderedDict()

    def put(self, number: int, ad: Ad) -> frozenset[str] | None:
        """Returns the attributes that changed, or None if the host is new."""
        old = self.index.ads[number] if number < len(self.index.ads) else None
        self.index.put(number, ad)
        keys = None if old is None else ad.differences(old)
        is_computed = type(ad.stored(CPUS)) is str or type(ad.stored(MEMORY)) is str
        if keys is None or is_computed or not keys.isdisjoint(_SIZE_KEYS):
            capacity = capacity_of(ad, ad.heard_s, Budget())
            size = (capacity.get(MEMORY, 0), capacity[CPUS]) if CPUS in capacity else (0, 1)
            if size != self.shares.size_of(number):
                self._resize(number, size)
                keys = None
        self.journal.record(number, keys)
        return keys

    def remove(self, number: int) -> None:
        self.index.clear(number)
        self._resize(number, None)
        self.journal.record(number, None)

    def _resize(self, number: int, size: tuple[int, int] | None) -> None:
        if self.shares.set(number, size):
            self.journal.record(None, frozenset({SHARE}))

    def passing(
        self, survey: Survey, condition: Expression, job: JobAd, hosts: int, *, in_job: bool
    ) -> Answer:
        """Of the hosts, it leaves unknown those that the survey's budget does not stretch to."""
        with self._answering(survey, (condition, in_job), job) as (answer, sieve):
            if asked := hosts & ~answer.known:
                passed, unsure = sieve.passing(condition.tree, asked, in_job=in_job)
                answer.passed = answer.passed & ~asked | passed
                answer.known |= asked ^ unsure
        return answer

    def ranking(self, survey: Survey, rank: Expression, job: JobAd) -> Answer:
        """Hosts that the budget does not stretch to rank as 0."""
        with self._answering(survey, rank, job) as (answer, sieve):
            if asked := self.index.rows & ~answer.known:
                ranks = sieve.ranks(rank.tree, asked)
                answer.is_complete = len(ranks) == asked.bit_count()
                answer.ranks.replace(asked, ranks)
                answer.known |= asked
        return answer

    def may_change(self, answer: Answer) -> bool:
        """Whether waiting could help: it read the clock, or a host's state under a name that is no typo."""
        keys = sorted(answer.basis.read - _LASTING_KEYS)
        if answer.basis.clock_s is not None or len(keys) > _MOST_SPELLINGS_CHECKED:
            return True
        known = self.spellings() if keys else {}
        return any(key in known or not get_close_matches(key[:80], known, n=1, cutoff=0.8) for key in keys)

    def spellings(self) -> dict[str, str]:
        """Every attribute that some host has, by its lower-case name."""
        shapes = dict.fromkeys(ad.shape for ad in self.index.ads if ad is not None)
        return {name.lower(): name for shape in shapes for name in shape.names}

    @contextmanager
    def _answering(self, outer: Survey, question: Hashable, job: JobAd) -> Iterator[tuple[Answer, Sieve]]:
        """What still holds of the answer for a job like this one, and a sieve to find out more."""
        names = self._read_from_jobs.get(question, ())
        answer = self._answers.pop(_key(question, names, job), None) or Answer()
        stale = self.journal.take_stale(answer.basis, outer.now_s)
        answer.known = 0 if stale == EVERY_HOST else answer.known & ~stale
        survey = Survey(self.index, outer.now_s, outer.budget)
        sieve = Sieve(survey, job)
        yield answer, sieve
        self.journal.note(answer.basis, survey)
        outer.read |= answer.basis.read
        outer.reads_clock |= answer.basis.clock_s is not None
        answer.read_from_job |= sieve.read_from_job
        if len(self._read_from_jobs) > _MAX_ANSWERS:
            self._read_from_jobs.clear()
        names = self._read_from_jobs[question] = tuple(sorted(answer.read_from_job.union(names)))
        self._answers[_key(question, names, job)] = answer
        if len(self._answers) > _MAX_ANSWERS:
            self._answers.popitem(last=False)


def _key(question: Hashable, names: tuple[str, ...], job: JobAd) -> Hashable:
    return question, names, tuple([_hashable(job[name]) if name in job else None for name in names])


def _hashable(value: Value) -> Hashable:
    return repr(value) if type(value) in SCALARS else (unparse(value),)
