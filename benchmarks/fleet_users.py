"""Many users of a full site. Each request leaves at its own time, however late the earlier answers are."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.fleet_agents import GENERATIONS
from broker_daemon.client import AsyncClient
from broker_daemon.client.offers import make_offer
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.jobs import Offer

CPUS = (1, 1, 1, 1, 2, 2, 4, 8)
MEAN_LENGTH_S = 1800
READS_PER_S = {"show": 20, "jobs": 4, "why": 2, "status": 2, "hosts": 0.2}
PATIENCE_S = 300  # longer than any storm
_HOURS = (2, 4, 8, 12, 24, 48)
_VARIABLES = 60  # an environment of 4 KB


class Timing(NamedTuple):
    kind: str
    due: float
    seconds: float


class User:
    def __init__(self, name: str, credential: Path) -> None:
        self.name = name
        self.client = AsyncClient(credential, patience_s=PATIENCE_S)
        self._random = Random(name)
        self._environment = {
            f"VARIABLE_{each}": self._random.randbytes(25).hex() for each in range(_VARIABLES)
        }

    def next_offer(self) -> Offer:
        random = self._random
        name, limit_s = f"sample-{random.randrange(10**6)}", 3600 * random.choice(_HOURS)
        length_s = min(random.expovariate(1 / MEAN_LENGTH_S), limit_s - 60)
        is_choosy = random.random() < 0.2
        return make_offer(
            ["python", "analyse.py", "--input", f"data/{name}.csv", "--seconds", round(length_s, 3)],
            name=name,
            directory=f"/home/{self.name}/project",
            stdout=f"logs/{name}.out",
            environment=self._environment,
            cpus=random.choice(CPUS),
            memory_per_cpu=random.choice((500, 1000, 2000, 4000)),
            gpus=1 if random.random() < 0.005 else None,
            time=limit_s,
            retries=random.choice((0, 0, 0, 2)),
            require=f'Generation != "{random.choice(list(GENERATIONS))}"' if is_choosy else None,
        )


class Crowd:
    def __init__(self, users: list[User]) -> None:
        self.users = users
        self.accepted: list[int] = []
        self.timings: list[Timing] = []
        self.errors: list[str] = []
        self._latest: deque[tuple[User, str]] = deque(maxlen=1000)  # most of them still wait
        self._random = Random(1)

    async def submit_each(self, count: int) -> None:
        await asyncio.gather(*(self._submit(user) for user in self.users for _ in range(count)))

    async def ask_until(self, stopping: asyncio.Event, submissions_per_s: float) -> None:
        rates = {"submit": submissions_per_s, **READS_PER_S}
        due = time.monotonic()
        async with asyncio.TaskGroup() as requests:
            while not stopping.is_set():
                due += self._random.expovariate(sum(rates.values()))
                await asyncio.sleep(due - time.monotonic())
                (kind,) = self._random.choices(list(rates), list(rates.values()))
                requests.create_task(self._time(kind, due))

    async def _time(self, kind: str, due: float) -> None:
        user, (owner, waiting_job) = self._random.choice(self.users), self._random.choice(self._latest)
        requests: dict[str, Callable[[], Awaitable[object]]] = {
            "submit": lambda: self._submit(user),
            "show": lambda: user.client.show(self._random.choice(self.accepted)),
            "jobs": lambda: user.client.jobs(owner=user.name, since=timedelta(hours=1)),
            "why": lambda: owner.client.why(waiting_job),
            "status": user.client.status,
            "hosts": user.client.hosts,
        }
        try:
            await requests[kind]()
        except BrokerError as error:
            self.errors.append(f"{kind}: {error}")
        self.timings.append(Timing(kind, due, time.monotonic() - due))

    async def _submit(self, user: User) -> None:
        job_id = (await user.client.offer(user.next_offer())).id
        self.accepted.append(int(job_id))
        self._latest.append((user, job_id))
