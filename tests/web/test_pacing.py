import asyncio
from contextlib import suppress

import pytest

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.web.pacing import BURST_S, MOST_COST_S, SHARE_OF_TIME, Pacer


class Daemon:
    """Answers in `cost_s` of a virtual time."""

    def __init__(self, cost_s):
        self.cost_s, self.now, self.asked, self.problem = cost_s, 0.0, 0, None
        self.pacer = Pacer(lambda: self.now)

    async def ask(self):
        self.asked += 1
        await asyncio.sleep(0)
        self.now += self.cost_s
        if self.problem:
            raise self.problem
        return b"%d" % self.asked

    async def answer(self, question):
        return (await self.pacer.answer(question, self.ask))[0]


async def test_many_pages_share_one_answer_until_it_is_old():
    daemon = Daemon(0.001)
    assert set(await asyncio.gather(*(daemon.answer("jobs") for _ in range(500)))) == {b"1"}
    daemon.now += 0.5
    assert await daemon.answer("jobs") == b"1"
    daemon.now += 0.5
    assert await daemon.answer("jobs") == b"2"


@pytest.mark.parametrize("cost_s", [0.001, 0.05, 0.4])
async def test_a_flood_of_new_questions_gets_a_small_share_of_the_daemon(cost_s):
    daemon = Daemon(cost_s)
    for question in range(5000):
        daemon.now += 0.01
        with suppress(BrokerError):
            await daemon.answer(question)
    assert 0 < daemon.asked * max(cost_s, 0.01) <= SHARE_OF_TIME * daemon.now + BURST_S + MOST_COST_S


async def test_refreshing_leaves_room_for_opening_a_view():
    daemon = Daemon(0.1)
    for turn in range(1000):
        daemon.now += 0.1
        await daemon.answer(turn % 10)
    assert await daemon.answer("new") == b"%d" % daemon.asked


async def test_a_page_that_leaves_does_not_take_the_answer_from_others():
    daemon = Daemon(0.001)
    leaving, staying = (asyncio.create_task(daemon.answer("jobs")) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    assert await staying == b"1"


async def test_a_long_outage_does_not_delay_recovery():
    daemon = Daemon(3)
    daemon.problem = BrokerError("Nobody is there.", Code.UNREACHABLE)
    for _ in range(20):
        daemon.now += 1
        with pytest.raises(BrokerError, match="Nobody"):
            await daemon.answer("jobs")
    daemon.now, daemon.problem = daemon.now + 1, None
    assert await daemon.answer("jobs") == b"21"
