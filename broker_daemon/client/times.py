"""The ends of a period, as people give them."""

import re
from datetime import date, datetime, time, timedelta

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted
from broker_daemon.model.units import parse_duration_s

Moment = datetime | date | timedelta | str  # a length of time is that long ago; no zone means local time

_DAYS_AGO = {"today": 0, "yesterday": 1}
_DATE = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})(?:[-/.]([0-9]{1,2})(?:[T ]+(.+))?)?")
_ONE_DAY = timedelta(days=1)


def to_ms(moment: Moment, *, is_end: bool = False) -> int:
    """Unix milliseconds. A whole day or month stands for its start, or with `is_end` for its end."""
    try:
        if isinstance(moment, str):
            moment = _parsed(moment.strip(), is_end)
        if isinstance(moment, timedelta):
            moment = datetime.now().astimezone() - moment
        elif not isinstance(moment, datetime):
            moment = datetime.combine(moment + _ONE_DAY if is_end else moment, time())
        return max(0, round(moment.timestamp() * 1000))
    except (ValueError, OverflowError, BrokerError):
        raise BrokerError(
            f"{quoted(str(moment))} is not a time. Write, for example, 2026-03-31, '2026-03-31 14:00', "
            "2026-03, yesterday, or 7d for that long ago."
        ) from None


def _parsed(text: str, is_end: bool) -> date | timedelta:
    if text.lower() == "now":
        return timedelta()
    if text.lower() in _DAYS_AGO:
        return date.today() - _DAYS_AGO[text.lower()] * _ONE_DAY
    found = _DATE.fullmatch(text.upper())
    if not found:
        return timedelta(seconds=parse_duration_s(text.lower().removesuffix("ago")))
    day = date(int(found[1]), int(found[2]), int(found[3] or 1))
    if found[4]:
        return datetime.combine(day, time.fromisoformat(re.sub(r"^(?=[0-9]:)", "0", found[4])))
    if is_end and not found[3]:
        return (day + 31 * _ONE_DAY).replace(day=1) - _ONE_DAY
    return day
