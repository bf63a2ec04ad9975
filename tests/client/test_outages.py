"""What users see while part of a real site is away."""

import math
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from broker_daemon.client import BrokerError, Client, Code
from tests.support.commands import Commands
from tests.support.mosquitto import Mosquitto
from tests.support.sites import PersonalSite


def test_waits_and_patient_calls_ride_out_a_restart(tmp_path, capsys, monkeypatch):
    with PersonalSite(tmp_path) as site, Client(site.config(), patience_s=math.inf) as client:
        monkeypatch.setenv("BROKER_CONFIG", str(site.config()))
        monkeypatch.chdir(tmp_path)
        broker = Commands(capsys)
        job = client.submit(["true"], hold=True)
        site.up.kill()

        with broker.spawn("wait", job) as waiter, ThreadPoolExecutor() as pool:
            patient = pool.submit(client.submit, ["true"], name="patient")
            hasty = broker.attempt("submit", "--name", "hasty", "--", "true")
            still_waiting = waiter.stderr.readline()
            site.up.start()
            client.release(job)
            assert waiter.wait() == 0
            assert client.wait(patient.result()).state == "succeeded"

        assert (hasty.code, hasty.out) == (1, "")
        assert "`broker up` is not running" in hasty.err and "Nothing was done" in hasty.err
        assert b"Still waiting" in still_waiting
        assert [job.name for job in client.jobs()] == ["true", "patient"]


def test_each_missing_part_of_a_cluster_is_named(tmp_path):
    def failure(login):
        with Client(login, patience_s=0.5) as client, pytest.raises(BrokerError) as raised:
            client.submit(["true"])
        return raised.value

    with Mosquitto(tmp_path) as server:
        login = server.login("user.alice")
        no_daemon = failure(login)
        wrong_password = failure(msgspec.structs.replace(login, password="wrong", file=None))
    no_server = failure(login)

    assert no_daemon.code is Code.OUTCOME_UNKNOWN and "broker serve" in str(no_daemon)
    assert wrong_password.code is Code.FORBIDDEN and "password" in str(wrong_password)
    assert no_server.code is Code.UNREACHABLE and "nothing is listening" in str(no_server)
