"""Reservations in the fault simulator."""

import pytest

from broker_daemon.core.reservations.service import Reservations
from broker_daemon.planner.reservations.registry import Registry
from broker_daemon.planner.reservations.reserved_jobs import ReservedJobs
from broker_daemon.simulation.faults.runs import PLOTS, run_seed


def failures(seeds):
    return ((seed, failure) for seed in seeds if (failure := run_seed(seed, PLOTS["reservations"]).failure))


def test_every_promise_holds():
    assert dict(failures(range(50))) == {}


def forget_windows_at_a_restart(patch):
    load = Registry.load

    def forgetful(registry, reservations, now_ms):
        load(registry, reservations, now_ms)
        for slot in list(registry._schedule.overlapping(now_ms, 2**62)):
            registry._schedule._count(slot, slot.parts, {}, slot.window.end_ms, -1)

    patch.setattr(Registry, "load", forgetful)


def let_jobs_outlast_their_window(patch):
    patch.setattr(ReservedJobs, "_limit_s", lambda guests, slot, own: own.time_limit_s or 60)


def acknowledge_what_is_not_stored(patch):
    patch.setattr(Reservations, "_save", lambda service: None)


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (forget_windows_at_a_restart, "are promised for"),
        (let_jobs_outlast_their_window, "outside its reservation"),
        (acknowledge_what_is_not_stored, "is lost"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant, complaint):
    plant(monkeypatch)
    assert any(complaint in failure for _, failure in failures(range(200)))
