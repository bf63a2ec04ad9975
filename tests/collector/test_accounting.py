"""Whatever happens to a host's ad while jobs run, what they were given comes back exactly."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from broker_daemon.model.errors import BrokerError
from tests.support.ads import expr
from tests.support.scenario import Scenario

TOTAL = {"Cpus": 8, "Memory": 4096, "Lasers": 3, "MachineResources": "Cpus Memory Lasers"}
CHANGES = {
    "Cpus": [2, 8, 16],
    "Memory": [1000, 4096, 9001],
    "Lasers": [0, 3, 5],
    "MachineResources": ["Cpus Memory", "Cpus Memory Lasers"],
    "ConsumptionCpus": [None, 2, expr("RequestCpus / 3.0"), "broken"],
    "ConsumptionMemory": [None, expr("quantize(RequestMemory, {512})"), expr("Memory / 7.0")],
    "ConsumptionLasers": [None, 1],
    "SlotWeight": [None, expr("Memory / 100.0")],
}


def held_by_jobs(world, name):
    held = Counter()
    for attempt in world.hosts[name].report().running:
        held.update(attempt.resources)
    return +held


def take_a_step(world, rng):
    name = rng.choice(list(world.hosts))
    match rng.choice(["submit"] * 5 + ["finish"] * 3 + ["merge"] * 3 + ["replace", "remove", "restart"]):
        case "submit":
            needs = {"cpus": rng.randint(1, 3), "memory": rng.choice([None, 100, 700])}
            with suppress(BrokerError):  # no host could hold it as they now stand
                world.submit(**needs, assets={"lasers": 1} if rng.random() < 0.3 else {})
        case "finish" if running := sorted(world.running()):
            world.finish(rng.choice(running))
        case "merge":
            attribute = rng.choice(list(CHANGES))
            world.ask(
                "ads/merge", {"Name": name, attribute: rng.choice(CHANGES[attribute])}, login=f"host.{name}"
            )
        case "replace":
            world.ask("ads/update", world.ads[name], login=f"host.{name}")
        case "remove":
            world.ask("ads/remove", name=name, login="user.admin")
        case "restart":
            world.restart()


@pytest.mark.parametrize("seed", range(12))
def test_free_resources_return_exactly_to_the_total(seed):
    rng, world = random.Random(seed), Scenario().host("a", **TOTAL).host("b", **TOTAL)
    started = set()
    for _ in range(120):
        take_a_step(world, rng)
        started |= world.running()
        for host in world.ask("hosts/list").hosts:
            assert +Counter(host.used) == held_by_jobs(world, host.name)
    for name, ad in world.ads.items():
        world.ask("ads/update", ad, login=f"host.{name}")
    while world.running():
        world.finish(min(world.running()))

    assert len(started) > 5
    for host in world.ask("hosts/list").hosts:
        assert (host.total, +Counter(host.used)) == ({"cpus": 8, "memory": 4096, "lasers": 3}, Counter())
    whole_hosts = {world.submit(cpus=8, memory=4096, assets={"lasers": 3}) for _ in world.hosts}
    assert world.running() == set(map(str, whole_hosts))
