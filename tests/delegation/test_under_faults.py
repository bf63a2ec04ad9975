import pytest

from broker_daemon.core.delegation.links import Links
from broker_daemon.core.delegation.loans import Loans
from broker_daemon.simulation.faults import runs
from broker_daemon.simulation.faults.runs import PLOTS, run_seed

SEEDS_AT_ONCE = 25


@pytest.mark.parametrize(("plot", "first"), [("peers", 0), ("peers", 25), ("peers", 50), ("dispatcher", 0)])
def test_every_promise_holds(plot, first):
    failures = {seed: run_seed(seed, PLOTS[plot]).failure for seed in range(first, first + SEEDS_AT_ONCE)}
    assert {seed: failure for seed, failure in failures.items() if failure} == {}


def take_back_what_is_unconfirmed(self, site):
    for task in list(self.at(site)):
        if task.loan.job_id is None:
            self.take_back(task)
        else:
            self._send(task)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "complaint"),
    [
        (Loans, "follow", take_back_what_is_unconfirmed, "runs"),
        (Loans, "hear_totals", lambda *_: None, "counts"),
        (Links, "sites_of", lambda self, job: () if job.origin else ("any",), "was not to"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, owner, name, fault, complaint):
    monkeypatch.setattr(owner, name, fault)
    monkeypatch.setattr(runs, "PATIENCE_MS", 600_000)
    assert any(complaint in (run_seed(seed, PLOTS["peers"]).failure or "") for seed in range(100))
