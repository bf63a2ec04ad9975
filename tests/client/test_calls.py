"""Both clients against a real site."""

import asyncio
import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from broker_daemon.client import AsyncClient, BrokerError, Client, Code, Item, PartlySubmitted, make_offer
from tests.support.sites import PersonalSite


@pytest.fixture(scope="module")
def own_site(tmp_path_factory):
    with PersonalSite(tmp_path_factory.mktemp("client")) as site:
        yield site


@pytest.fixture
def client(own_site, monkeypatch, tmp_path):
    monkeypatch.setenv("BROKER_CONFIG", str(own_site.config()))
    monkeypatch.chdir(tmp_path)
    with Client() as client:
        yield client


def test_the_two_clients_have_the_same_calls():
    def calls(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(method) for name, method in methods if not name.startswith("_")}

    assert calls(Client) == calls(AsyncClient)


def test_items_carry_their_own_arguments_variables_and_files(client):
    items = [Item((word,), {"SEED": "%j"}, stdout=f"{word}.txt") for word in ("a", "b")]
    job = client.submit(["sh", "-c", "echo $0 $SEED $OWN"], items=items, environment={"OWN": "env"})
    assert client.wait(job).tasks == {"succeeded": 2}
    assert (Path("a.txt").read_text(), Path("b.txt").read_text()) == ("a %j env\n", "b %j env\n")


def test_more_jobs_than_fit_in_one_request_or_page(client):
    jobs = client.submit_many((["echo", number] for number in range(5100)), hold=True, name="crowd")
    assert jobs == sorted(jobs, key=int)
    assert client.show(jobs[4000]).command == ("echo", "4000")
    assert [job.id for job in client.jobs(name="crowd")] == jobs
    assert [job.id for job in client.jobs(jobs, newest_first=True, limit=1500)] == jobs[::-1][:1500]
    assert client.cancel(jobs).changed == 5100
    progress = []
    assert [
        job.id for job in client.wait_all(jobs, on_progress=lambda *counts: progress.append(counts))
    ] == jobs
    assert progress[-1] == (5100, 5100)


def test_the_ids_of_accepted_jobs_survive_a_refusal(client):
    with pytest.raises(PartlySubmitted, match="2 of 3") as refusal:
        client.submit_many([["true"], [], ["true"]])
    first, error, last = refusal.value.outcomes
    assert error.code is Code.INVALID
    assert [job.state for job in client.wait_all([first, last])] == ["succeeded"] * 2


def test_unlike_offers_at_once(client):
    fits, too_wide = client.offer_many([make_offer(["true"], cpus=2), make_offer(["true"], cpus=9999)])
    assert client.wait(fits.id).cpus == 2
    assert too_wide.code is Code.REFUSED


def test_a_wait_that_times_out_leaves_job_and_client_usable(client):
    job = client.submit(["true"], hold=True)
    with pytest.raises(TimeoutError):
        client.wait(job, timeout_s=0.05)
    assert client.update(job, name="later", time=60).changed == client.release(job).changed == 1
    assert (client.wait(job).name, client.history(name="later")[0].id) == ("later", job)


def test_a_refusal_raises(client):
    with pytest.raises(BrokerError, match="no job 999999") as refusal:
        client.wait(999999)
    assert refusal.value.code is Code.NOT_FOUND


def test_threads_share_a_client(client):
    def run(code):
        return client.wait(client.submit(["sh", "-c", f"exit {code}"])).exit_code

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(24))) == list(range(24))


def test_a_forked_child_goes_on_with_its_parents_client(client):
    program = (
        "import os, sys; from broker_daemon.client import Client; client = Client(); client.status()\n"
        "child = os.fork()\n"
        "child and os.waitpid(child, 0)\n"
        "print(client.wait(client.submit(['true'])).state)"
    )
    printed = subprocess.run([sys.executable, "-W", "ignore", "-c", program], capture_output=True, text=True)
    assert (printed.stdout, printed.stderr) == ("succeeded\nsucceeded\n", "")


async def test_the_blocking_client_works_under_a_running_loop(client):
    async with AsyncClient(os.environ["BROKER_CONFIG"]) as other:
        hosts, status = await asyncio.gather(other.hosts(), other.status())
    assert client.status().site == status.site
    assert [host.name for host in client.hosts()] == [host.name for host in hosts]


def test_output_whole_and_as_it_comes(client):
    job = client.submit(["sh", "-c", "echo one; echo two >&2"], stderr="errors")
    assert b"".join(client.stream_output(job, follow=True)) == b"one\n"
    assert client.output(job, stderr=True) == b"two\n"
