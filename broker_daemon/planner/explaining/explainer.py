"""Why a job waits, when it should start, and what would start it now."""

from collections.abc import Callable

from msgspec.structs import replace

from broker_daemon.model.bitsets import set_of
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.needs import MEMORY, Needs
from broker_daemon.model.spelling import counted
from broker_daemon.model.units import format_wait
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.capacity.timeline import SOMEDAY
from broker_daemon.planner.explaining import reasons
from broker_daemon.planner.explaining.refusals import check_limits, host_needs, never_fits, unknown_attributes
from broker_daemon.planner.explaining.suggestions import Proposal, proposals
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.matcher import Analysis
from broker_daemon.planner.placement.earliest import earliest
from broker_daemon.planner.placement.fitting import can_run, level_in_the_way, place_now
from broker_daemon.planner.placement.shapes import Placement, Shape
from broker_daemon.planner.queueing.plans import Plan
from broker_daemon.planner.queueing.trials import Trial, Trials
from broker_daemon.planner.steps import within_budget
from broker_daemon.protocol.why import Explanation, Requirement

# In units of work. An answer comes quickly on any site, and on a very large one it says less.
_ESTIMATE_BUDGET = 16_000
_CHANGES_BUDGET = 6000
_MOST_CHANGES = 3

Reserved = Callable[[Shape], str | None]  # names the reservation that keeps a job from starting, if one does


class Explainer:
    def __init__(self, cluster: Cluster, trials: Trials, job: Waiting, shape: Shape) -> None:
        self._cluster = cluster
        self._trials = trials
        self._job = job
        self._shape = shape
        self._answer = Explanation(hosts=cluster.hosts.known.bit_count())

    def explain(self, is_own: bool, reserved: Reserved) -> Explanation:
        """Only the job's owner, or an admin, is told of its requirements."""
        cluster, answer, found = self._cluster, self._answer, []
        if is_own and self._job.needs.require:
            answer.requirements = self._requirements()
        with self._trials.run((self._job, self._shape)) as trial:
            if placement := trial.started.get(self._job.job_id):
                hosts = reasons.host_names(cluster, set_of(host.number for host, _ in placement.parts))
                answer.starts_now, answer.estimated_start_ms = True, cluster.now_ms
                answer.reasons.append(f"Nothing is in its way: it can start at once, on {hosts}.")
                return answer
            cluster.grant(_ESTIMATE_BUDGET)
            if never := never_fits(cluster, self._shape):
                if self._job.needs.require:
                    answer.reasons.append("No host meets its request now, so it waits until one does.")
                if is_own or not self._job.needs.require:
                    answer.reasons.append(never)
            elif not can_run(cluster, self._shape):
                answer.reasons.append(reasons.closed_hosts(cluster, self._shape))
            else:
                self._find_obstacles(trial, reserved)
                self._estimate(trial)
            if is_own:
                found = self._proposals(trial)
        answer.changes = [
            proposal.as_change() for proposal in found[:_MOST_CHANGES] if self._starts(proposal)
        ]
        return answer

    def _requirements(self) -> list[Requirement]:
        cluster, alternative = self._cluster, self._shape.alternatives[0]
        analysis = cluster.matcher.analyse(host_needs(alternative), self._job.owner, cluster.now_ms)
        return [
            Requirement(
                clause.text,
                clause.hosts.bit_count(),
                unknown_attributes(Analysis([clause], 0)).strip() or None,
            )
            for clause in analysis.clauses
        ]

    def _find_obstacles(self, trial: Trial, reserved: Reserved) -> None:
        """Leaves the planned starts that rank above the job on the timelines."""
        cluster, shape, said = self._cluster, self._shape, self._answer.reasons
        shortage = level_in_the_way(cluster, shape)
        is_full = shortage is not None and shortage.level.free(shortage.resource) < shortage.amount
        if not is_full and (reservation := reserved(shape)):
            said.append(reservation)
        else:
            said += filter(
                None, [shortage and reasons.full_level(shortage), reasons.busy_hosts(cluster, shape)]
            )
        fits = place_now(cluster, shape) is not None
        for plan in trial.book_plans(self._job.job_id):
            if fits and not place_now(cluster, shape):
                said.append(self._delayed(plan))
                fits = False
        if fits and (protected := self._protected_plan(trial)):
            said.append(self._delayed(protected))
        elif placement := place_now(cluster, shape):
            if ahead := trial.runner.ahead_under_cap(shape, placement):
                said.append(
                    f"Job {ahead[1].job_id} is ahead of it, and waits for room under {ahead[0].name}."
                )
            elif len(shape.alternatives) > 1:
                said.append("It waits for one of its alternatives that starts later and ends sooner.")
        if like_jobs := self._trials.like_jobs_before(self._job):
            said.append(f"It is behind {counted(like_jobs, 'earlier job')} of the same user and request.")
        if not said:
            said.append("Other jobs have their turn first.")

    def _protected_plan(self, trial: Trial) -> Plan | None:
        """The plan in the job's way, among those that rank below it and that it may not upset."""
        plans, own = trial.plans, len(trial.plans.booked)
        plans.protect_others(self._job, self._shape)
        for plan in plans.lift(own):
            plans.book(plan)
            if not place_now(self._cluster, self._shape):
                plans.lift(own)
                return plan
        plans.lift(own)
        return None

    def _delayed(self, plan: Plan) -> str:
        when = (
            f"is planned to start in {format_wait((plan.placement.start_ms - self._cluster.now_ms) / 1000)}"
        )
        if plan.placement.start_ms >= SOMEDAY:
            when = "is next, and waits for running jobs that have no time limit"
        return f"There is room for it now, but it would delay job {plan.job_id}, which {when}."

    def _estimate(self, trial: Trial) -> None:
        answer, job = self._answer, self._job
        answer.is_planned = any(blocked.job_id == job.job_id for blocked, _ in trial.runner.blocked)
        if answer.is_planned:
            plan = within_budget(trial.plans.add(job, self._shape))
            placement = plan.placement if plan else None
        else:
            placement = self._behind_jobs_ahead(trial)
        if placement and placement.start_ms >= SOMEDAY:
            answer.reasons.append("There is no telling when it starts: jobs in its way have no time limit.")
        elif placement:
            answer.estimated_start_ms = placement.start_ms

    def _behind_jobs_ahead(self, trial: Trial) -> Placement | None:
        cluster = self._cluster
        placement = within_budget(earliest(cluster, self._shape, cluster.now_ms + 1))
        is_quick = cluster.work_left > _ESTIMATE_BUDGET * 3 // 4
        cluster.grant(_ESTIMATE_BUDGET // 2 if is_quick else 0)
        self._answer.is_lower_bound = not self._plan_jobs_ahead(trial)
        if not is_quick:
            return placement
        cluster.grant(_ESTIMATE_BUDGET // 4)
        return within_budget(earliest(cluster, self._shape, cluster.now_ms + 1)) or placement

    def _plan_jobs_ahead(self, trial: Trial) -> bool:
        """Returns whether that was all of them."""
        planned = [plan.job_id for plan in trial.plans.booked]
        for position, (job, shape) in enumerate(trial.waiting_in_order(), 1):
            if job.job_id == self._job.job_id:
                return self._trials.is_whole_queue or position < len(trial.queue.jobs)
            for _ in range(job.count - planned.count(job.job_id) if can_run(self._cluster, shape) else 0):
                self._cluster.work_left -= 20 + len(trial.plans.booked) // 2
                if self._cluster.work_left < 0 or not within_budget(trial.plans.add(job, shape)):
                    return False
        return False

    def _proposals(self, trial: Trial) -> list[Proposal]:
        cluster, needs = self._cluster, self._job.needs
        trial.plans.end_pass()
        cluster.grant(_CHANGES_BUDGET)
        list(trial.book_plans(self._job.job_id))
        trial.plans.protect_others(self._job, self._shape)
        alternative = self._shape.alternatives[0]
        matches = alternative.matches(cluster, alternative.cores_on_a_host())
        memory_mb = max((match.consumed.get(MEMORY, 0) for match in matches), default=0)
        clauses = [requirement.text for requirement in self._answer.requirements]
        return proposals(needs, memory_mb, list(cluster.limits.queues), clauses, self._fits)

    def _fits(self, needs: Needs) -> bool:
        shape = self._allowed(needs) if self._cluster.work_left > 0 else None
        return shape is not None and place_now(self._cluster, shape) is not None

    def _starts(self, proposal: Proposal) -> bool:
        """A changed request may also change the job's place in the queue, which only a pass can tell."""
        shape = self._allowed(proposal.needs)
        if shape is None:
            return False
        with self._trials.run((replace(self._job, needs=proposal.needs, count=1), shape)) as trial:
            return self._job.job_id in trial.started

    def _allowed(self, needs: Needs) -> Shape | None:
        job = self._job
        try:
            shape = Shape(self._cluster, needs, job.owner, job.groups)
            check_limits(self._cluster, shape, job.owner, job.groups)
        except BrokerError:
            return None
        return shape
