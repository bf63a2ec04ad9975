"""What people ask of a site."""

from collections.abc import Callable
from functools import partial
from typing import Any

from broker_daemon.model.jobs import Condition
from broker_daemon.protocol import jobs
from broker_daemon.protocol.jobs import Accepted, Offer, Requeue, Steer, Update
from broker_daemon.protocol.site import DRAIN, RESUME, Drain, Hosts
from broker_daemon.simulation.faults.activities import Activity
from broker_daemon.simulation.faults.sites import USERS, SimulatedSite
from broker_daemon.simulation.faults.world import SECOND

_SHAPES: list[dict[str, Any]] = [
    *({}, {}, {"cpus": 2}, {"gpus": 1}),
    {"memory": 700, "retry_memory_factor": 2.0},
    {"resources": ("/host=2/core=1",)},
]
_ARRAYS = (None, None, None, "1-3", "1-3", "1-3%1", "1-3:2")


class Jobs(Activity):
    """Submits jobs of every kind, and steers those that were accepted."""

    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        # Each run has a few kinds of job, so that rare combinations come up many times in some runs.
        self._shapes = self.random.choices(_SHAPES, k=self.random.randint(1, 4))
        self._arrays = self.random.choices(_ARRAYS, k=self.random.randint(1, 3))
        self._offered = 0
        self._accepted: list[tuple[str, str, Offer]] = []  # owner, id and offer

    def begin(self) -> None:
        self.scatter(self.random.randint(3, 8), self._submit)
        for action in (self._cancel, self._hold, self._release, self._requeue, self._change_limit):
            self.sometimes(8, partial(self._steer, action))

    def tidy(self) -> None:
        for client in self.site.users.values():
            client.call(jobs.RELEASE, Steer())

    def _submit(self) -> None:
        self._offered += 1
        owner, array = self.random.choice(USERS), self.random.choice(self._arrays)
        offer = Offer(
            name=f"{self.site.name}-{self._offered}",
            command=("work",),
            time=self.random.choice([None, None, 5, 20]),
            array=array,
            after=tuple(self._dependency(array) for _ in range(self._dependency_count())),
            retries=self.random.choice([0, 0, 1, 2]),
            hold=self.world.chance(0.1),
            **self.random.choice(self._shapes),
        )
        self.site.users[owner].call(jobs.OFFER, offer, partial(self._on_answer, owner, offer))

    def _on_answer(self, owner: str, offer: Offer, accepted: Accepted | None) -> None:
        if accepted:
            self._accepted.append((owner, accepted.id, offer))
            if not self.world.is_calm and self.world.chance(0.3):
                self._submit()  # as a script that builds a pipeline does

    def _dependency_count(self) -> int:
        return self.random.choice([0, 0, 1, 1, 2]) if self._accepted else 0

    def _dependency(self, array: str | None) -> str:
        _, job_id, parent = self.random.choice(self._accepted[-3:])
        if array and parent.array and self.world.chance(0.6):
            return f"{Condition.EACH}:{job_id}"
        condition = self.random.choice([Condition.SUCCESS, Condition.FAILURE, Condition.ANY, Condition.ANY])
        return f"{condition}:{self._whole_or_task(job_id, parent)}"

    def _whole_or_task(self, job_id: str, offer: Offer) -> str:
        return f"{job_id}_{self.random.choice([1, 3])}" if offer.array and self.world.chance(0.5) else job_id

    def _steer(self, action: Callable[[str, str], None]) -> None:
        if self._accepted:
            owner, job_id, offer = self.random.choice(self._accepted[-4:])
            action(owner, self._whole_or_task(job_id, offer))

    def _cancel(self, owner: str, target: str) -> None:
        self.site.users[owner].call(jobs.CANCEL, Steer(ids=(target,)))

    def _hold(self, owner: str, target: str) -> None:
        self.site.users[owner].call(jobs.HOLD, Steer(ids=(target,)))
        if self.world.chance(0.5):
            self.world.after(self.world.up_to(30 * SECOND), partial(self._release, owner, target))

    def _release(self, owner: str, target: str) -> None:
        self.site.users[owner].call(jobs.RELEASE, Steer(ids=(target,)))

    def _requeue(self, owner: str, target: str) -> None:
        request = Requeue((target,), "failed" if self.world.chance(0.3) else None)
        self.site.users[owner].call(jobs.REQUEUE, request)

    def _change_limit(self, owner: str, target: str) -> None:
        self.site.admin.call(jobs.UPDATE, Update(id=target, time=self.random.choice([2, 30, 90])))


class Drains(Activity):
    def begin(self) -> None:
        self.sometimes(2, self._drain)

    def tidy(self) -> None:
        self.site.admin.call(RESUME, Hosts(tuple(host.name for host in self.site.hosts)))

    def _drain(self) -> None:
        names = (self.random.choice(self.site.hosts).name,)
        self.site.admin.call(DRAIN, Drain(names))
        self.world.after(self.world.up_to(40 * SECOND), partial(self.site.admin.call, RESUME, Hosts(names)))
