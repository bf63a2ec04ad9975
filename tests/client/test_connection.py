"""The connection against a wire and a daemon that misbehave on cue."""

import asyncio
import math

import msgspec
import pytest

from broker_daemon.client import BrokerError, Code, make_offer
from broker_daemon.client.connection import Connection
from broker_daemon.client.jobs import JobCalls
from broker_daemon.protocol.envelope import MAX_BATCH_REQUESTS, MAX_MESSAGE_BYTES
from broker_daemon.protocol.jobs import OFFER, SHOW_JOB, Offer, OneJob

TRUE = Offer(command=("true",))


def accept(body):
    return {"result": {"id": body["command"][-1]}}


def refuse(code):
    return {"error": {"code": code, "message": f"It is {code}."}}


class ScriptedBus:
    """`answer` gives the reply to each request's body, or None to lose it."""

    def __init__(self, answer=accept, is_up=True):
        self.answer = answer
        self.is_up = is_up
        self.problem = None
        self.payloads = []

    @property
    def requests(self):
        return [request for payload in self.payloads for request in msgspec.json.decode(payload)]

    async def run(self, subscriptions, on_message, on_connection):
        self.deliver = lambda payload: on_message(subscriptions[0].removesuffix("/#"), payload)
        self.on_connection = on_connection
        on_connection(self.is_up)
        await asyncio.Future()

    def publish(self, topic, payload):
        self.payloads.append(payload)
        answers = [(request_id, self.answer(body)) for _, request_id, body in msgspec.json.decode(payload)]
        replies = [{"id": request_id, **answer} for request_id, answer in answers if answer]
        asyncio.get_running_loop().call_soon(self.deliver, msgspec.json.encode(replies))


def connect(bus, patience_s=5.0):
    return Connection(bus, "lab", "user.alice", patience_s)


def in_turn(*answers):
    remaining = iter(answers)
    return lambda body: next(remaining)


async def until(condition):
    while not condition():
        await asyncio.sleep(0)


async def test_concurrent_calls_share_messages_and_each_gets_its_own_answer():
    bus = ScriptedBus()
    async with connect(bus) as connection:
        offers = [Offer(command=("echo", str(number))) for number in range(5000)]
        answers = await asyncio.gather(*(connection.call(OFFER, offer) for offer in offers))
    assert [answer.id for answer in answers] == [str(number) for number in range(5000)]
    assert len(bus.payloads) <= 50
    assert max(len(msgspec.json.decode(payload)) for payload in bus.payloads) <= MAX_BATCH_REQUESTS


async def test_large_requests_are_split_between_messages_and_too_large_ones_are_refused():
    bus = ScriptedBus()
    async with connect(bus) as connection:
        large = Offer(command=("x" * 3_000_000, "1"))
        await asyncio.gather(*(connection.call(OFFER, large) for _ in range(8)))
        with pytest.raises(BrokerError, match="limit is 8 MiB") as refusal:
            await connection.call(OFFER, Offer(command=("x" * MAX_MESSAGE_BYTES,)))
    assert refusal.value.code is Code.TOO_LARGE
    assert len(bus.requests) == 8
    assert max(map(len, bus.payloads)) <= MAX_MESSAGE_BYTES


async def test_a_silent_daemon_is_not_flooded():
    bus = ScriptedBus(lambda body: None)
    async with connect(bus, 0.1) as connection:
        calls = [connection.call(OFFER, TRUE) for _ in range(5000)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
    sent = {request_id for _, request_id, _ in bus.requests}
    assert 0 < len(sent) < 5000
    assert sum(error.code is Code.OUTCOME_UNKNOWN for error in errors) == len(sent)


async def test_a_lost_request_is_repeated_under_the_same_id():
    bus = ScriptedBus(in_turn(None, {"result": {"id": "7"}}))
    async with connect(bus) as connection:
        assert (await connection.call(OFFER, TRUE)).id == "7"
    first, second = bus.requests
    assert first == second


async def test_a_reconnect_repeats_at_once_what_was_unanswered():
    bus = ScriptedBus(in_turn(None, {"result": {"id": "7"}}))
    async with connect(bus) as connection:
        call = asyncio.create_task(connection.call(OFFER, TRUE, held_s=3600))
        await until(lambda: bus.payloads)
        bus.on_connection(False)
        bus.on_connection(True)
        assert (await call).id == "7"


async def test_busy_is_waited_out():
    bus = ScriptedBus(in_turn(refuse("busy"), refuse("busy"), {"result": {"id": "7"}}))
    async with connect(bus) as connection:
        assert (await connection.call(OFFER, TRUE)).id == "7"


@pytest.mark.parametrize(
    ("bus", "code", "words"),
    [
        (ScriptedBus(is_up=False), Code.UNREACHABLE, "MQTT server.*Nothing was done"),
        (ScriptedBus(lambda body: None), Code.OUTCOME_UNKNOWN, "daemon of site 'lab'.*outcome is unknown"),
        (ScriptedBus(lambda body: refuse("busy")), Code.BUSY, "It is busy. Nothing was done"),
        (ScriptedBus(lambda body: {"result": {"id": []}}), Code.OUTCOME_UNKNOWN, "same version"),
    ],
)
async def test_a_failure_says_whether_the_outcome_is_known(bus, code, words):
    async with connect(bus, 0.15) as connection:
        with pytest.raises(BrokerError, match=words) as failure:
            await connection.call(OFFER, TRUE)
    assert failure.value.code is code


async def test_an_unanswered_question_has_no_outcome_to_be_unknown():
    async with connect(ScriptedBus(lambda body: None), 0.1) as connection:
        with pytest.raises(BrokerError) as failure:
            await connection.call(SHOW_JOB, OneJob(1))
    assert failure.value.code is Code.UNREACHABLE


async def test_a_patient_call_outlasts_an_outage_and_a_cancelled_one_is_never_sent():
    bus = ScriptedBus(is_up=False)
    async with connect(bus, 0.1) as connection:
        patient = asyncio.create_task(connection.call(OFFER, Offer(command=("kept",)), patience_s=math.inf))
        dropped = asyncio.create_task(connection.call(OFFER, TRUE, patience_s=math.inf))
        with pytest.raises(BrokerError):
            await connection.call(OFFER, TRUE)
        dropped.cancel()
        bus.on_connection(True)
        assert (await patient).id == "kept"
    assert len(bus.requests) == 1


async def test_closing_fails_the_calls_in_progress_and_a_later_call_reconnects():
    async with connect(ScriptedBus()) as connection:
        call = asyncio.create_task(connection.call(OFFER, TRUE))
        await asyncio.sleep(0)
        await connection.close()
        with pytest.raises(BrokerError, match=r"closed\. Nothing was done"):
            await call
        assert (await connection.call(OFFER, TRUE)).id == "true"


async def test_garbage_on_the_reply_topic_is_ignored():
    bus = ScriptedBus()
    async with connect(bus) as connection:
        await connection.call(OFFER, TRUE)
        for garbage in (b"{", b"[1]", b"\xff", b'{"id": "other"}'):
            bus.deliver(garbage)
        assert (await connection.call(OFFER, TRUE)).id == "true"


async def test_an_environment_travels_once_and_again_only_when_forgotten_or_changed(monkeypatch):
    known = set()

    def answer(body):
        if isinstance(body["environment"], str):
            return accept(body) if body["environment"] in known else refuse("unknown_environment")
        digest = body["environment"]["COLOUR"]
        known.add(digest)
        return {"result": {"id": "1", "environment": digest}}

    bus = ScriptedBus(answer)
    async with connect(bus) as connection:
        client = JobCalls(connection)
        monkeypatch.setenv("COLOUR", "red")
        await client.submit_many([["true"]] * 3)
        known.clear()
        await client.submit(["true"])
        monkeypatch.setenv("COLOUR", "blue")
        await client.submit(["true"])
        await client.submit(["true"])
    sent = [body["environment"] for _, _, body in bus.requests]
    assert [each if isinstance(each, str) else "whole" for each in sent] == [
        *("whole", "red", "red"),
        *("red", "whole"),
        *("whole", "blue"),
    ]


async def test_after_an_outage_the_rest_of_many_offers_are_not_sent():
    bus = ScriptedBus(lambda body: None)
    async with connect(bus, 0.1) as connection:
        outcomes = [
            outcome async for outcome in JobCalls(connection).offer_many([make_offer(["true"])] * 9000)
        ]
    assert len(outcomes) == 9000
    assert outcomes[0].code is Code.OUTCOME_UNKNOWN
    assert "Not sent" in str(outcomes[-1])


async def test_no_ids_never_comes_to_mean_every_job():
    bus = ScriptedBus()
    async with connect(bus) as connection:
        client = JobCalls(connection)
        assert (await client.cancel([])).changed == 0
        assert await client.jobs([]) == await client.wait_all([]) == []
        with pytest.raises(BrokerError, match="Say which jobs"):
            await client.cancel(name=None, states=[])
    assert bus.payloads == []
