"""Times as people type them, and repeats across a change of the clocks."""

from datetime import date, datetime, timedelta

import pytest

from broker_daemon.client.moments import future_ms, local_zone
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.zones import format_moment
from tests.support.reserving import offered, seconds, site_of, spans

PARIS = "Europe/Paris"
NOW = datetime.fromisoformat("2027-03-27T10:30+01:00")  # a Saturday; the clocks go forward that night


def at(text, **options):
    return future_ms(text, PARIS, NOW, **options)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" NOW ", "2027-03-27 10:30 +01:00"),
        ("+2h", "2027-03-27 12:30 +01:00"),
        ("in 1 day", "2027-03-28 11:30 +02:00"),
        ("now+90s", "2027-03-27 10:31:30 +01:00"),
        (timedelta(minutes=5), "2027-03-27 10:35 +01:00"),
        ("14:00", "2027-03-27 14:00 +01:00"),
        ("Tomorrow  9:00", "2027-03-28 09:00 +02:00"),
        ("tomorrow at 9am", "2027-03-28 09:00 +02:00"),
        ("tue 12:15 PM", "2027-03-30 12:15 +02:00"),
        ("saturday noon", "2027-03-27 12:00 +01:00"),
        ("friday", "2027-04-02 00:00 +02:00"),
        (date(2027, 4, 2), "2027-04-02 00:00 +02:00"),
        ("2027-04-02T09:00", "2027-04-02 09:00 +02:00"),
        ("2027/4/2 9:00", "2027-04-02 09:00 +02:00"),
        ("2027-04-02T09:00:00.000Z", "2027-04-02 11:00 +02:00"),
        ("20270402T090000Z", "2027-04-02 11:00 +02:00"),
        ("2027-10-31 02:30 +01:00", "2027-10-31 02:30 +01:00"),
    ],
)
def test_a_time_is_read_and_its_echo_reads_back(typed, meant):
    assert format_moment(at(typed), PARIS) == meant
    assert at(meant) == at(typed)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("03/04/2027", "ambiguous"),
        ("3.4.27 09:00", "ambiguous"),
        ("next tuesday", "ambiguous"),
        ("saturday 09:00", "ambiguous"),
        ("2027-10-31 02:30", r"ambiguous.*02:30:00\+02:00 or .*02:30:00\+01:00"),
        ("tomorrow 02:30", "does not exist"),
        ("09:00", "has passed today"),
        ("friday midnight", "ambiguous"),
        ("+2", "no unit"),
        *[(text, "not a time") for text in ("", "2h", "1400", "2027-02-30", "tomorrow 25:00", "+99999999w")],
    ],
)
def test_a_doubtful_time_is_refused(typed, cause):
    with pytest.raises(BrokerError, match=cause):
        at(typed)


@pytest.mark.parametrize(
    ("start", "end", "meant"),
    [
        ("tuesday 10:00", "12:00", "2027-03-30 12:00 +02:00"),
        ("22:00", "6am", "2027-03-28 06:00 +02:00"),
        ("tuesday 00:30", "23:00Z", "2027-03-30 01:00 +02:00"),
    ],
)
def test_an_end_with_no_day_follows_its_start(start, end, meant):
    assert format_moment(at(end, after_ms=at(start)), PARIS) == meant


def test_the_local_zone_is_found_by_name(monkeypatch):
    for setting, name in [
        (":Asia/Tokyo", "Asia/Tokyo"),
        ("/x/zoneinfo/Asia/Tokyo", "Asia/Tokyo"),
        ("ABC-3", None),
    ]:
        monkeypatch.setenv("TZ", setting)
        assert local_zone() == name


def series(world, start, until, **fields):
    return world.reserve(start_ms=at(start), until_ms=at(until, is_end=True), zone=PARIS, **fields)


@pytest.mark.parametrize(
    ("repeat", "start", "until", "starts"),
    [
        ("daily", "2027-03-27 09:00", "2027-03-28", ["03-27 09:00 +01:00", "03-28 09:00 +02:00"]),
        ("weekly", "2027-10-26 09:00", "2027-11-08", ["10-26 09:00 +02:00", "11-02 09:00 +01:00"]),
        (
            "daily",
            "2027-03-27 02:30",
            "2027-03-29",
            ["03-27 02:30 +01:00", "03-28 03:30 +02:00", "03-29 02:30 +02:00"],
        ),
        ("daily", "2027-10-30 02:30", "2027-10-31", ["10-30 02:30 +02:00", "10-31 02:30 +02:00"]),
    ],
)
def test_a_repeat_keeps_to_the_wall_clock(repeat, start, until, starts):
    held = series(site_of(1), start, until, repeat=repeat, duration="2h")
    assert [format_moment(window.start_ms, PARIS)[5:] for window in held.windows] == starts
    assert {end - begin for begin, end in spans(held)} == {7200}


def test_every_occurrence_must_fit_and_the_offer_is_for_the_whole_series():
    world = site_of(1)
    world.reserve(start_ms=at("2027-03-29 08:00"), duration="2h")
    world.reserve(start_ms=at("2027-03-27 11:00"), duration="1h")
    fields = {"repeat": "daily", "duration": "2h"}
    refusal = world.refusal(series, world, "2027-03-27 09:00", "2027-03-30", **fields)
    assert "at 2027-03-29 09:00 +02:00" in refusal
    assert offered(refusal)[0] == seconds(at("2027-03-27 12:00"))
    assert len(series(world, "2027-03-27 12:00", "2027-03-30", **fields).windows) == 4


def test_a_series_is_changed_from_now_on_and_listed_by_period():
    world = site_of(2)
    held = series(world, "2027-03-27 09:00", "2027-03-30", repeat="daily", duration="2h")
    world.go_to(seconds(at("2027-03-28 12:00")))
    changed = world.change(held, cpus=2, zone="Asia/Tokyo")
    assert spans(changed) == spans(held)
    assert [window.totals["cpus"] for window in changed.windows] == [1, 1, 2, 2]
    [found] = world.listed(since_ms=at("2027-03-29 10:00"), until_ms=at("2027-03-30 09:00"))
    assert [window.occurrence for window in found.windows] == [2]
    assert world.listed(since_ms=at("2027-03-29 11:00"), until_ms=at("2027-03-30 09:00")) == []
