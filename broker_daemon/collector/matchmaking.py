"""Matching one job against many hosts: what it consumes there, both sides' Requirements, and its Rank."""

from collections import defaultdict
from collections.abc import Iterator

from broker_daemon.classad import as_rank, to_tree, tree
from broker_daemon.classad.values import SCALARS
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.consumption import Consumption, consumption
from broker_daemon.collector.index import Index
from broker_daemon.collector.job_ads import REQUEST, JobAd
from broker_daemon.collector.sieve import Sieve, WatchedJob
from broker_daemon.collector.survey import Survey

# A job's own expressions come from any user, while hosts' policies are long but come from admins.
_BASE_STEPS = 300_000
JOB_STEPS_PER_HOST = 100
_POLICY_STEPS_PER_HOST = 1000
_REQUIREMENTS = tree.Attribute("requirements", "my")

Groups = dict[tuple[float, Consumption], int]  # hosts, by rank and consumption


class Matchmaking:
    """One job against some hosts. Hosts that the budget does not stretch to do not match."""

    def __init__(self, index: Index, job: JobAd, hosts: int, now_s: int) -> None:
        self.survey = Survey(index, now_s, Budget())
        self.is_complete = True
        self._job = job
        self._hosts = hosts
        self._allowed = self.survey.budget.left
        self._allow(_POLICY_STEPS_PER_HOST)
        found = self.survey.classify(hosts, lambda host: consumption(self.survey, job, host))
        self.is_complete = sum(found.values()) == hosts
        self._consuming = {amounts: rows for amounts, rows in found.items() if amounts is not None}

    @property
    def steps(self) -> int:
        return self._allowed - self.survey.budget.left

    def groups(self) -> Groups:
        wanted = self.wanted([to_tree(self._job["requirements"])], sum(self._consuming.values()))[0]
        groups: Groups = defaultdict(int)
        for rank, ranked in self._ranked(self.accepting(wanted)):
            for amounts, rows in self._consuming.items():
                if both := ranked & rows:
                    groups[rank, amounts] |= both
                    if not (ranked := ranked ^ both):
                        break
        return groups

    def wanted(self, conditions: list[tree.Node], hosts: int) -> list[int]:
        """The hosts that pass each of these parts of the job's Requirements."""
        self._allow(JOB_STEPS_PER_HOST * len(conditions))
        job = self._job | {"requirements": None}  # an attribute that reads itself finds undefined
        return [self._passing(condition, job, hosts, in_job=True) for condition in conditions]

    def accepting(self, hosts: int) -> int:
        """The hosts whose consumption policy and Requirements take the job."""
        self._allow(_POLICY_STEPS_PER_HOST)
        return self._passing(_REQUIREMENTS, self._job, hosts & sum(self._consuming.values()), in_job=False)

    def _passing(self, condition: tree.Node, job: JobAd, hosts: int, *, in_job: bool) -> int:
        sieve = Sieve(self.survey, job)
        passed, unsure = sieve.passing(condition, hosts, in_job=in_job)
        # Requests read as the amounts consumed. That seldom matters, so it is first tried without.
        if any(key.startswith(REQUEST) for key in sieve.read_from_job):
            for changes, rows in self._changed_requests(sieve.read_from_job, hosts).items():
                again, undecided = Sieve(self.survey, job | dict(changes)).passing(
                    condition, rows, in_job=in_job
                )
                passed, unsure = passed & ~rows | again, unsure & ~rows | undecided
        self.is_complete &= not unsure
        return passed

    def _changed_requests(self, read: set[str], hosts: int) -> dict[tuple[tuple[str, int], ...], int]:
        """The hosts on which a request that was read differs from what is consumed, by all that differs."""
        found: dict[tuple[tuple[str, int], ...], int] = defaultdict(int)
        for consumed, rows in self._consuming.items():
            asked = [(REQUEST + asset, amount) for asset, amount in consumed.amounts]
            changes = tuple([(key, amount) for key, amount in asked if self._job.get(key, amount) != amount])
            if rows & hosts and any(key in read for key, _ in changes):
                found[changes] |= rows & hosts
        return found

    def _ranked(self, hosts: int) -> Iterator[tuple[float, int]]:
        rank = self._job["rank"]
        if type(rank) in SCALARS:
            yield as_rank(rank), hosts
            return
        self._allow(JOB_STEPS_PER_HOST)
        job = WatchedJob(self._job | {"rank": None}, self.survey)
        found = self.survey.classify(hosts, lambda host: as_rank(self.survey.evaluate(rank, job, host)))
        yield from found.items()
        if unranked := hosts ^ sum(found.values()):
            self.is_complete = False
            yield 0.0, unranked

    def _allow(self, steps_per_host: int) -> None:
        allowance = allowance_for(self._hosts, steps_per_host)
        self._allowed = self.steps + allowance
        self.survey.budget.left = allowance


def allowance_for(hosts: int, steps_per_host: int) -> int:
    return _BASE_STEPS + hosts.bit_length() * min(steps_per_host, _POLICY_STEPS_PER_HOST)
