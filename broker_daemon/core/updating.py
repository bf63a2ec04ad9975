"""Changing what a job asks for. Tasks that run keep their request, but an admin can give them more time."""

import math

from msgspec.structs import replace

from broker_daemon.core.attempts import Attempts, attempt_of
from broker_daemon.core.descriptions import needs_from
from broker_daemon.core.ledger import Ledger
from broker_daemon.core.offers import Offers
from broker_daemon.core.sharing import shared
from broker_daemon.core.targets import refuse_if_delegated, running_tasks, steerable
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Job, Task
from broker_daemon.model.needs import Needs
from broker_daemon.model.principals import Caller
from broker_daemon.protocol.jobs import Steered, Update


class Updating:
    def __init__(self, ledger: Ledger, attempts: Attempts, offers: Offers) -> None:
        self._ledger = ledger
        self._attempts = attempts
        self._offers = offers

    def update(self, caller: Caller, request: Update, now_ms: int) -> Steered:
        selector = Selector.parse(request.id)
        job = steerable(self._ledger, caller, selector)
        if job.id not in self._ledger.jobs:
            raise BrokerError(f"Job {job.id} has ended.", Code.CONFLICT)
        needs = needs_from(request, job.spec.needs)
        waits = bool(job.unstarted) or len(self._ledger.live_tasks(job.id)) > job.running + job.delegated
        running = running_tasks(self._ledger, job, selector.tasks)
        if not waits and not running:
            refuse_if_delegated(self._ledger, job, selector.tasks)
        may_extend = caller.is_admin and _is_only_time(request)
        if waits and not selector.tasks:
            self._offers.judge(job, needs)
        else:
            _check_extension(job, selector.tasks, running, needs, may_extend)
        if may_extend:
            self._extend(job, running, needs.time_limit_s or 0)
        if not selector.tasks:
            self._change(job, needs, request, caller)
        return Steered(1, [])

    def _extend(self, job: Job, running: list[Task], limit_s: int) -> None:
        tasks = _with_limit_up_to(running, limit_s)
        self._attempts.check_limit(tasks, limit_s)
        for task in tasks:
            self._attempts.set_limit(job, task, limit_s)

    def _change(self, job: Job, needs: Needs, request: Update, caller: Caller) -> None:
        job.spec = replace(job.spec, needs=shared(needs), name=request.name or job.spec.name)
        if request.priority is not None:
            job.spec = replace(job.spec, priority=request.priority)
            job.priority_by_admin = caller.is_admin and request.priority != 0
        self._ledger.touch(job)


def _is_only_time(request: Update) -> bool:
    return bool(request.time) and request == Update(id=request.id, time=request.time)


def _check_extension(
    job: Job, chosen: Indices | None, running: list[Task], needs: Needs, may_extend: bool
) -> None:
    """Where no waiting task is meant, all that a request can do is to give running ones more time."""
    if chosen and not (may_extend and running):
        raise BrokerError(f"The waiting tasks of an array share one request. Update job {job.id} whole.")
    if not may_extend:
        raise BrokerError(
            f"Job {job.id} is running. Only an admin can change it now, and only its time limit.",
            Code.CONFLICT,
        )
    if not _with_limit_up_to(running, needs.time_limit_s or 0):
        raise BrokerError(
            f"The time limit of a running job can only grow. To end job {job.id} sooner, cancel it.",
            Code.CONFLICT,
        )


def _with_limit_up_to(running: list[Task], limit_s: int) -> list[Task]:
    """No limit shrinks: a host that missed the news would run on after the daemon had given the job up."""
    return [task for task in running if (attempt_of(task).time_limit_s or math.inf) <= limit_s]
