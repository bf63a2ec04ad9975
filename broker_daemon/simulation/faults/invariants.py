"""The promises of a site. Each is checked at the very step that could break it, against what truly ran."""

from collections import Counter, defaultdict
from typing import Any

from broker_daemon.core.events import Effects
from broker_daemon.core.ledger import Ledger
from broker_daemon.core.records import ReceiptKey
from broker_daemon.model.jobs import Reason
from broker_daemon.protocol.jobs import OFFER
from broker_daemon.simulation.faults.clients import Call
from broker_daemon.simulation.faults.hosts import Process
from broker_daemon.simulation.faults.sites import SimulatedSite
from broker_daemon.simulation.faults.world import Violation


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


class Invariant:
    """Told of every step that matters. It raises `Violation`."""

    def __init__(self, site: SimulatedSite) -> None:
        self.site = site

    def requested(self, call: Call) -> None:
        """A client is about to send this for the first time."""

    def acknowledged(self, call: Call, answer: Any) -> None:
        """A client has heard that its request was carried out."""

    def committed(self, effects: Effects) -> None:
        """The changes are on the site's disk."""

    def spawning(self, process: Process) -> None:
        """A host is about to start this."""

    def restored(self) -> None:
        """The disk has been replaced by a backup."""

    def finished(self) -> None:
        """All is quiet."""


class NoJobIsLost(Invariant):
    """Only a restore may lose a job, and even then its id is never used again."""

    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._kept: dict[int, str] = {}  # names by id
        self._issued: set[int] = set()

    def acknowledged(self, call: Call, answer: Any) -> None:
        if call.operation is OFFER:
            self._kept[int(answer.id)] = call.request.name
            self._find(int(answer.id))

    def committed(self, effects: Effects) -> None:
        for job in effects.changes.new_jobs:
            require(job.id not in self._issued, f"id {job.id} was issued twice")
            self._issued.add(job.id)

    def restored(self) -> None:
        self._kept = {job.id: job.spec.name for job in self.site.disk.jobs()}

    def finished(self) -> None:
        for job_id in self._kept:
            self._find(job_id)

    def _find(self, job_id: int) -> None:
        job = self.site.disk.lookups.job(job_id)
        require(job and job.spec.name == self._kept[job_id], f"job {job_id} was acknowledged, and is lost")


class RequestsApplyOnce(Invariant):
    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._names: set[str] = set()
        self._applied: set[ReceiptKey] = set()

    def committed(self, effects: Effects) -> None:
        for job in effects.changes.new_jobs:
            require(job.spec.name not in self._names, f"the offer {job.spec.name} was applied twice")
            self._names.add(job.spec.name)
        for key in effects.changes.receipts:
            require(key not in self._applied, f"the request {key} was applied twice")
            self._applied.add(key)

    def acknowledged(self, call: Call, answer: Any) -> None:
        is_applied = any(request_id == call.id for _, request_id in self._applied)
        require(is_applied or not call.operation.once, f"{call.id} was acknowledged, and is lost")


class NothingRunsTwice(Invariant):
    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._processes: dict[tuple[int, int], list[Process]] = defaultdict(list)  # by task

    def spawning(self, process: Process) -> None:
        attempt, earlier = process.start.attempt, self._processes[process.task]
        for other in earlier:
            if other.start.attempt == attempt:
                require(other.host is not process.host, f"attempt {attempt} started twice")
            else:
                require(
                    not other.is_alive,
                    f"two attempts of task {process.task} run at once: {other.start.attempt} and {attempt}",
                )
        earlier.append(process)


class CountsAreKept(Invariant):
    """What the ledger counts as it goes equals what a restart would count."""

    def committed(self, effects: Effects) -> None:
        core = self.site.daemon.core
        if core and effects.changes.jobs:
            ledger = core.state.ledger
            kept = ledger.tasks_by_owner()
            counted = Ledger(ledger.jobs.values(), ledger.all_live_tasks()).tasks_by_owner()
            require(kept == counted, f"the ledger counts {kept}, and holds {counted}")


class HostsHaveRoom(Invariant):
    def spawning(self, process: Process) -> None:
        host, used = process.host, Counter(process.resources)
        for other in host.processes.values():
            used.update(other.resources)
        require(used <= Counter(host.capacity), f"{host.name} has {host.capacity}, and runs {dict(used)}")

    def committed(self, effects: Effects) -> None:
        """A host turns down GPUs that it lacks, which would hide the daemon's mistake."""
        for _, attempt in effects.changes.ended_attempts:
            outcome = attempt.outcome
            if outcome and outcome.reason is Reason.LAUNCH_FAILED and outcome.message:
                raise Violation(outcome.message)
