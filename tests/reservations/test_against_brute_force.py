"""Random adds, updates and removals, each checked against every time step and every sliding window."""

import random
from collections import Counter
from typing import NamedTuple

import pytest

from tests.support.reserving import offered, site_of, spans

HORIZON_S = 200


class Ask(NamedTuple):
    owner: str
    form: str  # copies on any hosts, cores spread over hosts, or so many hosts
    count: int
    cores: int
    duration: int
    first: int
    deadline: int
    latest: bool

    def fields(self):
        resources = {
            "copies": {"cpus": self.cores, "count": self.count},
            "spread": {"resources": [f"/core={self.count * self.cores}"], "count": 1},
            "hosts": {"resources": [f"/host={self.count}/core={self.cores}"], "count": 1},
        }
        times = {"arrival": self.first, "deadline": self.deadline, "latest": self.latest}
        if self.deadline == self.first + self.duration:
            times = {"start": self.first}
        return {**resources[self.form], **times, "duration": self.duration}


class Oracle:
    def __init__(self, sizes, quota):
        self.sizes = {f"h{number}": size for number, size in enumerate(sizes, 1)}
        self.quota = quota
        self.on_hosts = Counter()  # by host and second
        self.of_users = Counter()

    def count(self, status, first_s, sign):
        for window, (start, end) in zip(status.windows, spans(status), strict=True):
            for time in range(max(start, first_s), end):
                for grant in window.grants:
                    self.on_hosts[grant.host, time] += sign * grant.resources["cpus"]
                    self.of_users[status.owner, time] += sign * grant.resources["cpus"]

    def accepts(self, ask, start):
        times = range(start, start + ask.duration)
        free = [size - max(self.on_hosts[host, time] for time in times) for host, size in self.sizes.items()]
        has_room = {
            "copies": sum(each // ask.cores for each in free) >= ask.count,
            "spread": sum(free) >= ask.count * ask.cores,
            "hosts": sum(each >= ask.cores for each in free) >= ask.count,
        }
        return has_room[ask.form] and (self.quota is None or self._within_quota(ask, times))

    def _within_quota(self, ask, times):
        at_once, average, span = self.quota
        capacity, around = sum(self.sizes.values()), range(times.start - span + 1, times.stop + span)
        held = {
            time: self.of_users[ask.owner, time] + ask.count * ask.cores * (time in times) for time in around
        }
        return all(100 * held[time] <= at_once * capacity for time in times) and all(
            100 * sum(held[time] for time in range(first, first + span)) <= average * capacity * span
            for first in range(around.start, times.stop)
        )

    def first_accepted(self, ask, starts):
        return next(((start, start + ask.duration) for start in starts if self.accepts(ask, start)), None)


def random_ask(chance, owner, now_s):
    first, duration = now_s + chance.randrange(25), chance.randint(1, 12)
    return Ask(
        *(owner, chance.choice(["copies", "spread", "hosts"]), chance.randint(1, 2), chance.randint(1, 3)),
        *(duration, first, first + duration + chance.choice([0, 0, 3, 20]), chance.random() < 0.4),
    )


def build(chance):
    sizes = [chance.randint(3, 5) for _ in range(chance.randint(2, 3))]
    quota = chance.choice([None, (60, 30, 10), (50, 25, 7), (100, 40, 20)])
    settings = {"sharing": "no_overcommit"}
    if quota:
        settings = {"at_once_percent": quota[0], "average_percent": quota[1], "average_over": f"{quota[2]}s"}
    world, oracle = site_of(*sizes, quota={**settings, "horizon": f"{HORIZON_S}s"}), Oracle(sizes, quota)
    for _ in range(chance.randrange(3)):
        cpus, limit_s = chance.randint(1, 2), chance.randint(1, 30)
        if attempt := getattr(world.task(world.submit(cpus=cpus, time=limit_s)), "attempt", None):
            oracle.on_hosts.update({(attempt.grants[0].host, time): cpus for time in range(limit_s)})
    return world, oracle


@pytest.mark.parametrize("batch", range(4))
def test_accepts_and_refuses_as_brute_force_does(batch):
    outcomes = Counter()
    for seed in range(batch * 25, batch * 25 + 25):
        chance = random.Random(seed)
        world, oracle = build(chance)
        live, now_s = {}, 0
        for _ in range(30):
            if chance.random() < 0.15:
                now_s += chance.randint(1, 6)
                for job in world.running():
                    if world.task(job).attempt.time_limit_s <= now_s:
                        world.finish(job)
                world.go_to(now_s)
                live = {key: status for key, status in live.items() if spans(status)[-1][1] > now_s}
            old = live[chance.choice(list(live))] if live and chance.random() < 0.4 else None
            if old:
                oracle.count(old, now_s, -1)
            if old and chance.random() < 0.3:
                world.remove(live.pop(old.id), f"user.{old.owner}")
                continue
            ask = random_ask(chance, old.owner if old else chance.choice(["ann", "bob"]), now_s)
            status = attempt(world, oracle, ask, old, now_s)
            outcomes[status is None, old is None] += 1
            if status := status or old:
                live[status.id] = status
                oracle.count(status, now_s, 1)
            assert all(used <= oracle.sizes[host] for (host, _), used in oracle.on_hosts.items())
    assert len(outcomes) == 4 and min(outcomes.values()) > 15


def attempt(world, oracle, ask, old, now_s):
    action, arguments = (world.change, [old]) if old else (world.reserve, [])
    starts = range(ask.first, ask.deadline - ask.duration + 1)
    if expected := oracle.first_accepted(ask, starts[::-1] if ask.latest else starts):
        status = action(*arguments, f"user.{ask.owner}", **ask.fields())
        assert spans(status)[-1] == expected
        return status
    refusal = world.refusal(action, *arguments, f"user.{ask.owner}", **ask.fields())
    assert offered(refusal) == oracle.first_accepted(ask, range(ask.first, now_s + 100)), refusal
    return None
