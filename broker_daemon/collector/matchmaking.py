"""Matching one job against many hosts: what it consumes there, and both sides' Requirements."""

from collections import defaultdict
from functools import reduce
from operator import and_

from broker_daemon.classad import Expression, own_attribute
from broker_daemon.collector.budget import Budget
from broker_daemon.collector.consumption import Consumption, consumption, has_policy
from broker_daemon.collector.fleet import Fleet
from broker_daemon.collector.job_ads import AT_BEST, REQUEST, JobAd, as_expression, clauses_of
from broker_daemon.collector.memory_shares import SHARE
from broker_daemon.collector.survey import Survey
from broker_daemon.model.needs import CPUS, MEMORY

# A job's own expressions come from any user, while hosts' policies are long but come from admins.
_BASE_STEPS = 300_000
JOB_STEPS_PER_HOST = 100
_POLICY_STEPS_PER_HOST = 1000
_REQUIREMENTS = own_attribute("requirements")

Groups = dict[Consumption, int]  # hosts, by what the job consumes there


class Matchmaking:
    """One job against some hosts. Hosts that the budget does not stretch to do not match."""

    def __init__(self, fleet: Fleet, job: JobAd, hosts: int, now_s: int) -> None:
        self.survey = Survey(fleet.index, now_s, Budget())
        self.is_complete = True
        self._fleet = fleet
        self._job = job
        self._hosts = hosts
        self._allowed = self.survey.budget.left
        self._consuming: Groups = defaultdict(int)
        self._allow(_POLICY_STEPS_PER_HOST)
        if job[REQUEST + MEMORY] is None:
            self._consume_shares(hosts)
        else:
            self._consuming.update(self._consumed(job, hosts))

    @property
    def steps(self) -> int:
        return self._allowed - self.survey.budget.left

    def groups(self) -> Groups:
        hosts = sum(self._consuming.values())
        conditions = (
            clauses_of(self._job) if AT_BEST in self._job else [as_expression(self._job["requirements"])]
        )
        hosts = self.accepting(reduce(and_, self.wanted(conditions, hosts)))
        return {consumed: rows & hosts for consumed, rows in self._consuming.items() if rows & hosts}

    def wanted(self, conditions: list[Expression], hosts: int) -> list[int]:
        """The hosts that pass each of these parts of the job's Requirements."""
        self._allow(JOB_STEPS_PER_HOST * len(conditions))
        job = self._job | {"requirements": None}  # an attribute that reads itself finds undefined
        return [self._passing(condition, job, hosts, in_job=True) for condition in conditions]

    def accepting(self, hosts: int) -> int:
        """The hosts whose consumption policy and Requirements take the job."""
        self._allow(_POLICY_STEPS_PER_HOST)
        return self._passing(_REQUIREMENTS, self._job, hosts & sum(self._consuming.values()), in_job=False)

    def _consumed(self, job: JobAd, hosts: int) -> Groups:
        found = self.survey.classify(hosts, lambda host: consumption(self.survey, job, host))
        self.is_complete &= sum(found.values()) == hosts
        return {consumed: rows for consumed, rows in found.items() if consumed is not None}

    def _consume_shares(self, hosts: int) -> None:
        """Where no policy can read the share, one evaluation does for all sizes of host."""
        self.survey.read.add(SHARE)
        job, cores, shares = self._job, self._job[REQUEST + CPUS], self._fleet.shares
        plain = self.survey.classify(hosts, lambda host: has_policy(job, host)).get(False, 0)
        for consumed, rows in self._consumed(job | {REQUEST + MEMORY: 1}, plain).items():
            for share, alike in shares.of(cores, rows):
                amounts = dict(consumed.amounts) | {MEMORY: share}
                self._consuming[Consumption(tuple(amounts.items()), consumed.weight)] |= alike
        for share, alike in shares.of(cores, hosts ^ plain):
            for consumed, rows in self._consumed(job | {REQUEST + MEMORY: share}, alike).items():
                self._consuming[consumed] |= rows

    def _passing(self, condition: Expression, job: JobAd, hosts: int, *, in_job: bool) -> int:
        answer = self._fleet.passing(self.survey, condition, job, hosts, in_job=in_job)
        if AT_BEST in job and self._fleet.may_change(answer):
            return hosts
        passed, known = answer.passed, answer.known
        # Requests read as the amounts consumed. That seldom matters, so it is first tried without.
        if any(key.startswith(REQUEST) for key in answer.read_from_job):
            for changes, rows in self._changed_requests(answer.read_from_job, hosts).items():
                again = self._fleet.passing(self.survey, condition, job | dict(changes), rows, in_job=in_job)
                passed, known = passed & ~rows | again.passed & rows, known & ~rows | again.known & rows
        self.is_complete &= known & hosts == hosts
        return passed & known & hosts

    def _changed_requests(self, read: frozenset[str], hosts: int) -> dict[tuple[tuple[str, int], ...], int]:
        """The hosts on which a request that was read differs from what is consumed, by all that differs."""
        found: dict[tuple[tuple[str, int], ...], int] = defaultdict(int)
        for consumed, rows in self._consuming.items():
            asked = [(REQUEST + asset, amount) for asset, amount in consumed.amounts]
            changes = tuple([(key, amount) for key, amount in asked if self._job.get(key, amount) != amount])
            if rows & hosts and any(key in read for key, _ in changes):
                found[changes] |= rows & hosts
        return found

    def _allow(self, steps_per_host: int) -> None:
        allowance = allowance_for(self._hosts, steps_per_host)
        self._allowed = self.steps + allowance
        self.survey.budget.left = allowance


def allowance_for(hosts: int, steps_per_host: int) -> int:
    return _BASE_STEPS + hosts.bit_length() * min(steps_per_host, _POLICY_STEPS_PER_HOST)
