import pytest

from broker_daemon.core import bulk
from broker_daemon.model.errors import BrokerError
from tests.support.scenario import Scenario

LONG = ["work", "x" * 10_000]


def test_one_user_cannot_fill_the_daemons_memory(monkeypatch):
    monkeypatch.setattr(bulk, "MAX_BYTES", 25_000)
    world = Scenario()
    first, _ = world.submit(command=LONG), world.submit(command=LONG)
    world.restart()
    with pytest.raises(BrokerError, match="Wait for some to end"):
        world.submit(command=LONG)
    with pytest.raises(BrokerError, match="Wait for some to end"):
        world.ask("jobs/update", id=world.submit(), attributes={"Note": "x" * 10_000})
    assert world.submit("user.bob", command=LONG) == "4"

    world.ask("jobs/cancel", ids=[first])
    world.advance(10)
    assert world.submit(command=LONG) == "5"
