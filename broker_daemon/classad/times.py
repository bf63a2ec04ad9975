"""Absolute and relative times as text. Local time is that of the process, as in HTCondor."""

import calendar
import re
import time

from .values import ERROR, AbsTime, RelTime, Value

_FIRST_SECOND, _LAST_SECOND = -62135596800, 253402300799  # the years 1 to 9999
_LONGEST_TEXT = 100
_ZONE = re.compile(r"(?:[zZ]\s*|([+-])(\d\d):?(\d\d))\Z", re.ASCII)
_DATE = re.compile(r"\D*+(\d{4})" + r"\D*+(\d\d)?" * 5 + r"\D*+", re.ASCII)
# Reversed, because a colon's unit depends on how many fields follow it.
_DURATION_BACKWARDS = re.compile(
    r"(?:s?+(\d*+(?:\.\d*+)?))(?:[m:](\d*+))?(?:[h:](\d*+))?(?:[d+](\d*+))?(-)?", re.ASCII | re.IGNORECASE
)


def abstime(seconds: float, offset_s: float | None = None) -> Value:
    """An AbsTime, by default in the local zone, or ERROR where no date can show it."""
    if not _FIRST_SECOND <= seconds <= _LAST_SECOND:
        return ERROR
    if offset_s is None:
        offset_s = time.localtime(int(seconds)).tm_gmtoff
    if not (abs(offset_s) < 100 * 3600 and _FIRST_SECOND <= seconds + offset_s <= _LAST_SECOND):
        return ERROR
    return AbsTime(int(seconds), int(offset_s))


def reltime(seconds: float, is_also_real: bool = False) -> Value:
    return RelTime(float(seconds), is_also_real) if abs(seconds) < 2**63 else ERROR


def parse_abstime(text: str) -> Value:
    """Reads a year and up to five more fields, with any separators, and perhaps a zone."""
    if len(text) > _LONGEST_TEXT:
        return ERROR
    zone = _ZONE.search(text)
    date = _DATE.fullmatch(text[: zone.start()] if zone else text)
    if date is None:
        return ERROR
    year, month, day, hours, minutes, seconds = (int(field or 0) for field in date.groups())
    # Fields that are too large carry over.
    year, month = divmod(year * 12 + (month - 1 if date[2] else 0), 12)
    if not 1 <= year <= 9999:
        return ERROR
    fields = (year, month + 1, day, hours, minutes, seconds)
    if zone is None:
        return abstime(time.mktime((*fields, 0, 0, -1)))
    offset_s = int(zone[1] + "1") * (int(zone[2]) * 3600 + int(zone[3]) * 60) if zone[1] else 0
    return abstime(calendar.timegm(fields) - offset_s, offset_s)


def parse_reltime(text: str) -> Value:
    """Reads `[-][[[days+]hours:]minutes:]seconds`, or the same with units: `1d 2h 3m 4.5s`."""
    if len(text) > _LONGEST_TEXT or re.search(r"[\d.]\s+[\d.]", text):
        return ERROR
    match = _DURATION_BACKWARDS.fullmatch("".join(text.split())[::-1])
    if match is None:
        return ERROR
    seconds, minutes, hours, days = (float("0" + (field or "")[::-1]) for field in match.groups()[:4])
    total = days * 86400 + hours * 3600 + minutes * 60 + seconds
    return reltime(-total if match[5] else total, is_also_real=True)


def time_literal(function: str, text: str) -> AbsTime | RelTime | None:
    """The value of `absTime(text)` or `relTime(text)`, where it is the same in every time zone."""
    value = ERROR
    if function == "reltime":
        value = parse_reltime(text)
    elif function == "abstime" and _ZONE.search(text[-_LONGEST_TEXT:]):
        value = parse_abstime(text)
    return value if isinstance(value, AbsTime | RelTime) else None


def calendar_fields(instant: AbsTime) -> time.struct_time:
    """The date and time of day in the instant's own zone."""
    return time.gmtime(instant.seconds + instant.offset_s)


def split_duration(seconds: int) -> tuple[int, int, int, int]:
    """Days, hours, minutes and seconds, without the sign."""
    days, rest = divmod(abs(seconds), 86400)
    return days, rest // 3600, rest // 60 % 60, rest % 60


def format_abstime(instant: AbsTime) -> str:
    hours, minutes = divmod(abs(instant.offset_s) // 60, 60)
    zone = f"{'+' if instant.offset_s > 0 else '-'}{hours:02}:{minutes:02}"
    return "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*calendar_fields(instant)[:6]) + zone


def format_reltime(duration: RelTime) -> str:
    days, hours, minutes, seconds = split_duration(int(duration.seconds))
    text = f"{seconds + abs(duration.seconds) % 1:02g}"
    if days or hours:
        text = f"{days}+" * bool(days) + f"{hours:02}:{minutes:02}:{text}"
    elif minutes:
        text = f"{minutes:02}:{text}"
    return "-" + text if duration.seconds < 0 else text
