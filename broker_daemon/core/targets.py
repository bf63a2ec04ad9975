"""The jobs and tasks that a steering request names."""

from broker_daemon.core.ledger import Ledger
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Job, State, Task
from broker_daemon.model.principals import Caller


def check_tasks_exist(job: Job, selector: Selector) -> None:
    if selector.tasks and not indices.common(job.spec.array or (), selector.tasks):
        raise BrokerError(f"There is no task {selector}.", Code.NOT_FOUND)


def steerable(ledger: Ledger, caller: Caller, selector: Selector) -> Job:
    job = ledger.find(selector.job_id)
    if not caller.may_steer(job.owner):
        raise BrokerError(f"Job {job.id} belongs to {job.owner}.", Code.FORBIDDEN)
    check_tasks_exist(job, selector)
    return job


def running_tasks(ledger: Ledger, job: Job, chosen: Indices | None) -> list[Task]:
    return [task for task in ledger.live_among(job, chosen) if task.state is State.RUNNING]


def refuse_if_delegated(ledger: Ledger, job: Job, chosen: Indices | None) -> None:
    for task in ledger.live_among(job, chosen):
        if task.state is State.DELEGATED and task.loan:
            raise BrokerError(
                f"Job {job.id_of(task.index)} runs at site {task.loan.site}. "
                "From here it can only be cancelled or requeued.",
                Code.CONFLICT,
            )
