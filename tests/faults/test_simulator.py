import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from broker_daemon.core.dependencies import Dependencies
from broker_daemon.core.host.machine import Host
from broker_daemon.core.reports import Reports
from broker_daemon.core.site import Site
from broker_daemon.planner.planner import Planner
from broker_daemon.simulation.faults.daemons import Crash, SimulatedDaemon
from broker_daemon.simulation.faults.runs import Plot, run_seed

SEEDS_AT_ONCE = 50


@pytest.mark.parametrize("first", range(0, 200, SEEDS_AT_ONCE))
def test_every_promise_holds(first):
    failures = {seed: run_seed(seed).failure for seed in range(first, first + SEEDS_AT_ONCE)}
    assert {seed: failure for seed, failure in failures.items() if failure} == {}


def test_a_world_can_have_several_sites():
    world, failure = run_seed(1, Plot(sites=("lyon", "oslo")))
    assert failure is None
    assert all(any(f'"name":"{name}-' in line for line in world.story()) for name in ("lyon", "oslo"))


def test_a_seed_tells_the_same_story_in_another_process():
    command = [sys.executable, "-m", "broker_daemon.simulation.faults", "--seed", "7", "--story"]
    told = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert told.splitlines()[:-1] == run_seed(7).world.story()
    assert "FAULT" in told


def acknowledge_before_the_commit(patch):
    def finish_turn(daemon, effects):
        daemon._publish(effects)
        if not daemon._dies(Crash.BEFORE_COMMIT, effects):
            daemon._commit(effects)

    patch.setattr(SimulatedDaemon, "_finish_turn", finish_turn)


def take_any_exit_for_the_current_attempt(patch):
    on_exit = Reports._on_exit

    def unfenced(reports, host, ended):
        for attempt_id, task in host.tasks.items():
            if any(earlier.id == ended.attempt for earlier in task.earlier):
                ended = replace(ended, attempt=attempt_id)
        on_exit(reports, host, ended)

    patch.setattr(Reports, "_on_exit", unfenced)


def start_an_attempt_whenever_it_is_ordered(patch):
    obey = Host._obey

    def forgetful(host, orders, now_ms):
        for start in orders.start:
            host._endings.pop(start.attempt, None)
        return obey(host, orders, now_ms)

    patch.setattr(Host, "_obey", forgetful)


def ignore_request_ids(patch):
    once = Site._once

    def without_receipts(site, request):
        site.state.ledger.history.receipts.clear()
        return once(site, request)

    patch.setattr(Site, "_once", without_receipts)


def let_jobs_outlive_their_lease(patch):
    take_terms = Host._take_terms
    patch.setattr(Host, "_take_terms", lambda host, orders: take_terms(host, replace(orders, lease_s=10**6)))
    patch.setattr("broker_daemon.core.host.machine.HEARTBEAT_S", 5)


def ignore_dependencies(patch):
    patch.setattr(Dependencies, "blockers", lambda *_: ())


def overrate_hosts(patch):
    set_host = Planner.set_host

    def doubled(planner, number, name, capacity, *rest):
        set_host(planner, number, name, {**capacity, "cpus": 8, "memory": 2**20}, *rest)

    patch.setattr(Planner, "set_host", doubled)


def never_order_again(patch):
    reconcile = Reports._reconcile

    def without_starts(reports, host, *rest):
        before = list(reports._roster.orders(host).start)
        reconcile(reports, host, *rest)
        reports._roster.orders(host).start = before

    patch.setattr(Reports, "_reconcile", without_starts)


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (acknowledge_before_the_commit, "was acknowledged, and is lost"),
        (take_any_exit_for_the_current_attempt, "still runs"),
        (start_an_attempt_whenever_it_is_ordered, "started twice"),
        (ignore_request_ids, "was applied twice"),
        (let_jobs_outlive_their_lease, "run at once"),
        (ignore_dependencies, "started before"),
        (overrate_hosts, "and runs"),
        (never_order_again, "never end"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant, complaint):
    plant(monkeypatch)
    assert any(complaint in (run_seed(seed).failure or "") for seed in range(1000))
