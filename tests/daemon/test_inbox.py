import json
from types import SimpleNamespace

from broker_daemon.config.daemon import RequestLimits
from broker_daemon.daemon.inbox import SLOW_TURN_S, TURN_BUDGET, Inbox
from broker_daemon.daemon.outbox import Outbox
from broker_daemon.protocol.topics import from_topic


class Wire(list):
    def publish(self, topic, payload):
        self.append(json.loads(payload))


def inbox_with(**limits):
    wire = Wire()
    return Inbox(RequestLimits(**limits), Outbox(wire, "lab"), lambda: None), wire


def send(inbox, user, times, operation="jobs/offer"):
    for _ in range(times):
        inbox.receive(from_topic("lab", f"user.{user}", operation), b"{}")


def test_a_flood_does_not_keep_another_user_from_the_next_turn():
    inbox, _ = inbox_with()
    send(inbox, "flood", 20_000)
    send(inbox, "other", 1)
    names = [each.address.principal.name for each in inbox.take()]
    assert "other" in names
    assert len(names) < 2 * TURN_BUDGET


def test_a_turn_takes_few_costly_requests():
    inbox, _ = inbox_with()
    send(inbox, "ann", 100, "jobs/why")
    assert 1 <= len(inbox.take()) <= 3


def test_a_full_queue_refuses_only_its_own_login():
    inbox, wire = inbox_with(waiting_requests=10)
    send(inbox, "flood", 12)
    send(inbox, "other", 1)
    assert [reply["error"]["code"] for reply in wire] == ["busy", "busy"]
    assert len(inbox.take()) == 11


def test_requests_beyond_the_rate_wait_and_are_not_lost(monkeypatch):
    now = [100.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    inbox, wire = inbox_with(requests_per_s=5)
    send(inbox, "ann", 8)
    assert (len(inbox.take()), inbox.take(), inbox.wait_s()) == (5, [], 1)
    now[0] += 1
    assert (len(inbox.take()), inbox.wait_s(), wire) == (3, None, [])


def test_a_login_that_is_refused_again_and_again_goes_unread_until_the_next_second(monkeypatch):
    now = [100.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    inbox, wire = inbox_with()
    send(inbox, "ann", 5000, "jobs/ofer")
    for user in ("ann", "anne"):
        send(inbox, user, 1)
    assert (len(wire), [each.address.principal.name for each in inbox.take()]) == (100, ["anne"])
    now[0] += 1
    send(inbox, "ann", 1)
    assert len(inbox.take()) == 1


def test_few_costly_requests_fill_a_queue():
    inbox, wire = inbox_with()
    send(inbox, "ann", 2501, "jobs/why")
    assert [reply["error"]["code"] for reply in wire] == ["busy"]


def test_a_login_whose_requests_prove_slow_gets_less_of_each_turn():
    inbox, _ = inbox_with()
    send(inbox, "slow", 2000)
    send(inbox, "other", 1)
    inbox.take()
    inbox.note_work(2 * SLOW_TURN_S)
    send(inbox, "other", 400)
    names = [each.address.principal.name for each in inbox.take()]
    assert (names.count("slow"), names.count("other")) == (25, 400)


def test_repeats_of_a_request_that_still_waits_are_not_queued(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("broker_daemon.daemon.inbox.time", SimpleNamespace(monotonic=lambda: now[0]))
    inbox, _ = inbox_with()

    def offer(request_id, payload=b"{}"):
        inbox.receive(from_topic("lab", "user.ann", "jobs/offer", "client", request_id), payload)

    offer("a")
    offer("a")  # sent twice on purpose
    now[0] = 1
    offer("a")
    offer("a", b'{"hold": true}')  # to be refused, as another request under a used id
    offer("b")
    assert [each.address.id for each in inbox.take()] == ["a", "a", "a", "b"]
    offer("a")  # its answer may have been lost
    assert len(inbox.take()) == 1
