"""Times to come, as people type them."""

import os
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from broker_daemon.client.times import Moment
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted
from broker_daemon.model.units import parse_duration_s
from broker_daemon.model.zones import zone_named

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}
_DATE = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(?:[t_, ]+(?:at )?(.+))?")
_BASIC_DATE = re.compile(r"([0-9]{4})([0-9]{2})([0-9]{2})t(.+)")
_DAY_OR_MONTH_FIRST = re.compile(r"[0-9]{1,2}[-/.][0-9]{1,2}(?:[-/.][0-9]{2,4})?(?: .*)?")
_TWELVE_HOURS = re.compile(r"(0?[1-9]|1[0-2])(?::([0-5][0-9]))? ?([ap])m")
_ONE_DAY = timedelta(days=1)


def local_zone() -> str | None:
    """The name of this machine's time zone, if it has one."""
    named = os.environ.get("TZ")
    path = os.path.realpath("/etc/localtime") if named is None else named.removeprefix(":") or "UTC"
    if named is None and not os.path.exists(path):
        return "UTC"
    with suppress(BrokerError):
        zone_named(name := path.rpartition("zoneinfo/")[2])
        return name
    return None


def future_ms(
    moment: Moment, zone: str | None, now: datetime, *, is_end: bool = False, after_ms: int | None = None
) -> int:
    """Unix milliseconds. A length of time is that far ahead, and no zone means this machine's.

    A whole day stands for its start, or with `is_end` for its end. A time with no day lies today, or
    if `after_ms` is given, is the first such time after that.
    """
    shown, place = quoted(str(moment)), zone_named(zone) if zone else None
    try:
        if isinstance(moment, str):
            text = " ".join(moment.lower().split())
            after = None if after_ms is None else datetime.fromtimestamp(after_ms // 1000, place)
            moment = _parsed(text, now.astimezone(place).replace(tzinfo=None), after)
        if isinstance(moment, timedelta):
            moment = now.astimezone(UTC) + moment
        elif not isinstance(moment, datetime):
            moment = datetime.combine(moment + _ONE_DAY if is_end else moment, time())
        elif moment.tzinfo is None:
            _refuse_clock_change(moment.replace(tzinfo=place), shown)
        instant_s = moment.replace(tzinfo=moment.tzinfo or place).timestamp()
    except (ValueError, OverflowError):
        raise BrokerError(
            f"{shown} is not a time. Write, for example, now, +2h, 'tomorrow 09:00', 'friday 14:00' "
            "or 2027-03-30T09:00."
        ) from None
    if not 0 <= instant_s <= 10**11:
        raise BrokerError(f"{shown} is too far from today.")
    return int(instant_s) * 1000


def _refuse_clock_change(moment: datetime, shown: str) -> None:
    first, second = (moment.replace(fold=fold).timestamp() for fold in (0, 1))
    if first > second:
        raise BrokerError(f"{shown} does not exist: the clocks go forward then. Choose another time.")
    if first < second:
        either = (datetime.fromtimestamp(each, UTC).astimezone(moment.tzinfo) for each in (first, second))
        raise BrokerError(
            f"{shown} is ambiguous: the clocks go back then. "
            f"Write {' or '.join(each.isoformat() for each in either)}."
        )


def _parsed(text: str, now: datetime, after: datetime | None) -> date | timedelta:
    if text == "now":
        return timedelta()
    if found := re.fullmatch(r"(?:(?:now ?)?\+|in )(.+)", text):
        return timedelta(seconds=parse_duration_s(found[1]))
    if found := _DATE.fullmatch(text) or _BASIC_DATE.fullmatch(text):
        day = date(int(found[1]), int(found[2]), int(found[3]))
        return datetime.combine(day, _clock(found[4])) if found[4] else day
    if _DAY_OR_MONTH_FIRST.fullmatch(text):
        raise BrokerError(f"The date {quoted(text)} is ambiguous. Write the year first, as in 2027-03-04.")
    word, _, rest = text.replace(",", "").partition(" ")
    if word == "next":
        raise BrokerError(f"{quoted(text)} is ambiguous. Give the date, or leave out `next` for the nearest.")
    weekdays = [number for number, name in enumerate(_WEEKDAYS) if len(word) >= 3 and name.startswith(word)]
    if word not in _DAYS_AHEAD and not weekdays:
        return _with_no_day(text, now, after)
    day = now.date() + _ONE_DAY * ((weekdays[0] - now.weekday()) % 7 if weekdays else _DAYS_AHEAD[word])
    if weekdays and day == now.date() and (not rest or _clock(rest).replace(tzinfo=None) < now.time()):
        raise BrokerError(
            f"{quoted(text)} is ambiguous, since today is that day. Write today, or {day + 7 * _ONE_DAY}."
        )
    return datetime.combine(day, _clock(rest)) if rest else day


def _with_no_day(text: str, now: datetime, after: datetime | None) -> datetime:
    clock = _clock(text, needs_colon=True)
    if after:
        after = after.astimezone(clock.tzinfo) if clock.tzinfo else after
        return datetime.combine(after.date() + _ONE_DAY * (clock.replace(tzinfo=None) <= after.time()), clock)
    moment = datetime.combine(now.date(), clock)
    if moment.tzinfo is None and moment < now.replace(second=0, microsecond=0):
        raise BrokerError(f"{quoted(text)} has passed today. Write 'today {text}' or 'tomorrow {text}'.")
    return moment


def _clock(text: str, needs_colon: bool = False) -> time:
    text = text.removeprefix("at ")
    if text == "midnight":
        raise BrokerError("`midnight` is ambiguous. Write 00:00 of the day that begins then.")
    if text == "noon":
        return time(12)
    if found := _TWELVE_HOURS.fullmatch(text):
        return time(int(found[1]) % 12 + 12 * (found[3] == "p"), int(found[2] or 0))
    if needs_colon and ":" not in text:
        raise ValueError(text)
    text = re.sub(r"^(?=[0-9]:)", "0", text.replace(" ", "").replace("utc", "z"))
    return time.fromisoformat(text.upper())
