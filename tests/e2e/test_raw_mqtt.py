import pytest

from tests.support.raw import raw_client


@pytest.fixture
def raw(site):
    with raw_client(site.login()) as client:
        yield client


def test_an_offer_runs_and_its_answer_and_end_can_be_read(site, raw):
    raw.publish("jobs/offer", {"command": ["sh", "-c", "echo $HOME; exit 3"], "directory": str(site.work)})
    job = raw.replies.get(timeout=20)["result"]["id"]
    [ended] = raw.ended.get(timeout=20)
    assert (ended["id"], ended["state"], ended["reason"], ended["exit_code"]) == (job, "failed", "exit", 3)
    assert (site.work / f"broker-{job}.out").read_text().startswith("/")


def test_a_repeated_request_id_makes_one_job(raw):
    offer = {"command": ["true"], "hold": True, "notify": False}
    first, again = (raw.ask("jobs/offer", offer, f"{raw.name}-once") for _ in range(2))
    assert first == again
    assert raw.ask("jobs/cancel", {"ids": [first["result"]["id"]]})["result"]["changed"] == 1


def test_each_request_of_a_batch_is_judged_alone(raw):
    raw.publish(
        f"requests/batch/{raw.name}", [["site/status", "a", {}], ["no/such", "b", {}], ["jobs/offer", "c", 5]]
    )
    replies = {}
    while len(replies) < 3:
        replies |= {reply["id"]: reply for reply in raw.replies.get(timeout=20)}
    assert "result" in replies["a"]
    assert [replies[name]["error"]["code"] for name in "bc"] == ["not_found", "invalid"]


def test_bad_messages_are_answered_with_their_cause_and_disturb_nothing(raw):
    started_ms = raw.ask("site/status", {})["result"]["started_ms"]
    for operation, payload, cause in [
        ("jobs/offer", b'{"command": [', "not valid JSON"),
        ("jobs/offer", b"\xff\xfe", "not valid JSON"),
        ("jobs/offer", {"command": "ls"}, "Expected `array`"),
        ("jobs/offer", {"command": ["ls"], "cpus": "many"}, "cpus"),
        ("jobs/offer", {"command": ["ls"], "owner": "root"}, "unknown field `owner`"),
        ("jobs/offer", {}, "nothing to run"),
        ("jobs/offer", {"command": ["x" * 9 * 2**20]}, "the limit is 8,388,608"),
        ("jobs/ofer", {}, "Did you mean 'jobs/offer'"),
        ("jobs/show", {"id": 10**30}, "not a job id"),
        ("jobs/list", {"page": "?"}, "not a job id"),
        ("hosts/report", {"journal": "x", "clock_ms": 0}, "cannot use hosts/report"),
        ("requests/batch", {"not": "a list"}, "array"),
    ]:
        assert cause in raw.ask(operation, payload)["error"]["message"], operation
    assert raw.ask("site/status", {})["result"]["started_ms"] == started_ms
