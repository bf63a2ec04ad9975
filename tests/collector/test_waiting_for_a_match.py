"""A job that matches no host yet waits if that can change, and is refused if it cannot."""

import pytest

from broker_daemon.model.errors import BrokerError
from tests.support.ads import expr
from tests.support.scenario import Scenario


def test_a_job_waits_for_the_clock():
    world = Scenario().host("n1")
    job = world.submit(require=f"time() > {world.now_ms // 1000 + 3}")
    assert world.running() == set()
    world.advance(5, step_s=1)
    assert world.running() == {str(job)}


@pytest.mark.parametrize(
    ("host", "require", "change"),
    [
        ({"LoadAvg": 3.0}, "Cpus > 1 && LoadAvg < 1", {"LoadAvg": 0.5}),
        ({}, "HasDataset =?= true", {"HasDataset": True}),
        ({"Requirements": expr("KeyboardIdle > 900"), "KeyboardIdle": 0}, None, {"KeyboardIdle": 901}),
    ],
)
def test_a_job_waits_for_an_attribute_and_its_submitter_is_told(host, require, change):
    world = Scenario().host("n1", **host)
    accepted = world.ask("jobs/offer", command=["true"], require=require)
    assert "waits until" in accepted.notes[-1]
    assert world.running() == set()
    world.ask("ads/merge", {"Name": "n1", **change}, login="host.n1")
    assert world.running() == {accepted.id}


@pytest.mark.parametrize(
    ("host", "needs", "cause"),
    [
        ({}, {"require": "LoadAvg < 1 && Cpus > 99"}, "Cpus > 99"),
        ({}, {"require": "LoadAvg < 1", "cpus": 99}, "99 cores"),
        ({}, {"require": "Memroy > 1"}, "Did you mean 'Memory'"),
        ({"Requirements": expr('TARGET.Owner == "bob"')}, {}, "turns the job away"),
    ],
)
def test_a_job_that_waiting_cannot_help_is_refused(host, needs, cause):
    with pytest.raises(BrokerError, match=cause):
        Scenario().host("n1", LoadAvg=3.0, **host).submit(**needs)
