"""The commands and the Python client, against `broker up`."""

import json
from datetime import date, timedelta

import pytest

from broker_daemon.client import BrokerError
from tests.support.commands import Commands
from tests.support.full_site import DAEMON_TOML, open_a_window
from tests.support.sites import PersonalSite

pytestmark = pytest.mark.xdist_group("reservations")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with PersonalSite(tmp_path_factory.mktemp("reserving"), cpus=2, daemon_toml=DAEMON_TOML) as running:
        yield running


@pytest.fixture
def broker(site, capsys, monkeypatch):
    monkeypatch.setenv("BROKER_CONFIG", str(site.config()))
    monkeypatch.chdir(site.work)
    yield Commands(capsys)
    with site.client() as client:
        for reservation in client.reservations():
            client.remove_reservation(reservation.id)


def test_a_job_starts_as_its_window_opens_on_a_full_site_after_a_kill(site):
    opening = open_a_window(site, cpus=2, ahead_s=4, restart=True)
    assert 0 <= opening.late_s < 10  # `benchmarks.reservations --real` measures it
    assert opening.stream_done > 1


def test_add_update_list_and_remove(broker):
    zone = ("--zone", "Asia/Tokyo")
    added = broker.attempt(
        "reserve", "add", "--cpus", 2, "--start", "+30h", "-d", "2h", "--name", "a\x1b[2J", *zone
    )
    reservation = added.out.strip()
    assert reservation.isdigit() and "+09:00  2 cores" in added.err
    refused = broker.attempt("reserve", "add", "--start", "+31h", "--duration", "5m")
    assert refused.code == 1 and "earliest window that would be accepted" in refused.err
    broker("reserve", "update", reservation, "--cpus", 1, "--allow", "bob,@class")
    table = broker("reserve", "list", reservation)
    assert "1 core" in table and "bob @class" in table and "\x1b" not in table
    job = broker("submit", "--reservation", reservation, "--", "true")
    assert f"waits for reservation {reservation}" in broker("why", job)
    assert broker.attempt("reserve", "remove", 999, reservation).code == 1
    assert broker.ended(job)["state"] == "cancelled"
    assert broker("reserve", "list", "--json") == "[]"
    assert "removed" in broker("reserve", "list", "--all")


def test_a_degraded_reservation_is_named_wherever_its_owner_looks(broker):
    day = date.today() + timedelta(days=2)
    reservation = broker("reserve", "add", "--start", f"{day} 09:00", "--end", "11:00")
    broker("drain", "localhost")
    try:
        submitted = broker.attempt("submit", "--reservation", reservation, "--time", "1s", "--", "true")
        views = [broker.attempt(*words) for words in (["status"], ["jobs"], ["show", submitted.out.strip()])]
    finally:
        broker("resume", "localhost")
    assert all(f"Reservation {reservation} is degraded" in view.err for view in (submitted, *views))
    assert json.loads(broker("reserve", "remove", reservation, "--json"))[0]["state"] == "removed"


def test_stages_repeats_and_maintenance(broker, site):
    stages = ("--stage", "cpus=1 duration=1h", "--stage", "resources=/host=1/core=2, duration=30m")
    broker("reserve", "add", *stages, "--arrange", "order-no-gap", "--deadline", "+9h", "--latest")
    broker(
        "reserve",
        "add",
        "--start",
        "+1d",
        "-d",
        "1h",
        "--repeat",
        "weekly",
        "--until",
        "+20d",
        "--zone",
        "UTC",
    )
    broker("reserve", "add", "--hosts", "localhost", "--start", "+2d", "--end", "+3d")
    with site.client() as client:
        staged, weekly, maintenance = client.reservations()
        assert [each.id for each in client.reservations(since="+36h", until="+4d")] == [maintenance.id]
        with pytest.raises(BrokerError, match="Did you mean 'duration'"):
            client.reserve(duraton="1h")
    assert staged.windows[0].end_ms == staged.windows[1].start_ms
    assert len(weekly.windows) == 3 and maintenance.is_maintenance


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--start", "03/04/2027"), "ambiguous"),
        (("--duration", "90"), "no unit"),
        (("--stage", "cpu=2"), "Did you mean 'cpus'"),
        (("--stage", "cpus=x"), "not a stage"),
        (("--repeat", "hourly"), "not one of"),
        (("--zone", "Mars"), "not a time zone"),
        (("--priority", "1"), "No such option"),
    ],
)
def test_wrong_usage(broker, words, cause):
    result = broker.attempt("reserve", "add", *words)
    assert result.code == 2 and cause in " ".join(result.err.split())
