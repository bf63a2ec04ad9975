"""Functions of times."""

import time
from collections.abc import Callable

from ..ad import ClassAd
from ..scope import Scope, look_up
from ..times import abstime, calendar_fields, parse_abstime, parse_reltime, reltime, split_duration
from ..values import ERROR, AbsTime, RelTime, Value, as_int32, as_number
from .conversions import to_integer
from .registry import builtin

_CALENDAR_NAMES = ("Year", "Month", "Day", "Hours", "Minutes", "Seconds")
_DURATION_NAMES = ("Days", "Hours", "Minutes", "Seconds")
_LONGEST_FORMATTED = 1023  # HTCondor's buffer
_NOW = object()

builtin("time", 0)(lambda scope: scope.run.now_s)
builtin("currentTime", 0)(lambda scope: abstime(scope.run.now_s))
builtin("timeZoneOffset", 0)(lambda scope: reltime(time.localtime(scope.run.now_s).tm_gmtoff))


@builtin("dayTime", 0)
def day_time(scope: Scope) -> Value:
    return reltime((scope.run.now_s + time.localtime(scope.run.now_s).tm_gmtoff) % 86400)


def _seconds(value: Value) -> float | None:
    if type(value) is RelTime:
        return value.seconds
    return value if type(value) in (int, float) else None


@builtin("absTime", 0, 2)
def to_abstime(scope: Scope, value: Value = _NOW, *offset: Value) -> Value:
    offset_s = _seconds(offset[0]) if offset else None
    if offset and offset_s is None:
        return ERROR
    if value is None or type(value) is AbsTime:
        return value
    if type(value) is str:
        return parse_abstime(value)
    seconds = scope.run.now_s if value is _NOW else _seconds(value)
    return ERROR if seconds is None else abstime(seconds, offset_s)


@builtin("relTime", 1)
def to_reltime(scope: Scope, value: Value) -> Value:
    if value is None:
        return None
    if type(value) is str:
        return parse_reltime(value)
    seconds = value.seconds if type(value) is AbsTime else _seconds(value)
    return ERROR if seconds is None else reltime(seconds)


def _register_field(name: str, of_date: Callable[[time.struct_time], int] | None, index: int | None) -> None:
    """`index` says which part of a relative time the function gives."""

    @builtin(name, 1)
    def field(scope: Scope, value: Value) -> Value:
        if type(value) is AbsTime and of_date is not None:
            return of_date(time.localtime(value.seconds))
        if type(value) is RelTime and index is not None:
            return split_duration(int(value.seconds))[index] * (-1 if value.seconds < 0 else 1)
        return ERROR


_register_field("getYear", lambda date: date.tm_year, None)
_register_field("getMonth", lambda date: date.tm_mon, None)
_register_field("getDayOfYear", lambda date: date.tm_yday - 1, None)
_register_field("getDayOfMonth", lambda date: date.tm_mday, None)
_register_field("getDayOfWeek", lambda date: (date.tm_wday + 1) % 7, None)
_register_field("getDays", None, 0)
_register_field("getHours", lambda date: date.tm_hour, 1)
_register_field("getMinutes", lambda date: date.tm_min, 2)
_register_field("getSeconds", lambda date: date.tm_sec, 3)


def _signed_parts(seconds: int) -> list[int]:
    """Days, hours, minutes and seconds. The first that is not zero carries the sign."""
    parts = list(split_duration(seconds))
    if seconds < 0:
        parts[next(index for index, part in enumerate(parts) if part)] *= -1
    return parts


@builtin("splitTime", 1)
def split_time(scope: Scope, value: Value) -> Value:
    scope.run.spend(20)
    if type(value) in (int, float):
        value = abstime(value)
    if type(value) is AbsTime:
        ad = ClassAd(zip(_CALENDAR_NAMES, calendar_fields(value), strict=False))
        ad.update(Type="AbsoluteTime", Offset=value.offset_s)
    elif type(value) is RelTime:
        ad = ClassAd(zip(_DURATION_NAMES, _signed_parts(int(value.seconds)), strict=True))
        seconds = abs(value.seconds) % 60
        ad.update(Type="RelativeTime", Seconds=-seconds if -60 < value.seconds < 0 else seconds)
    else:
        return None if value is None else ERROR
    return Scope(ad, None, {}, scope.run, falls_to_target=False)


@builtin("formatTime", 0, 2)
def format_time(scope: Scope, value: Value = _NOW, layout: Value = "%c") -> Value:
    if value is _NOW:
        value = scope.run.now_s
    if type(value) is Scope:
        value = _join_time(value)
    elif type(value := as_number(value)) in (int, float):
        value = abstime(value)
    if type(value) is not AbsTime or type(layout) is not str or len(layout) > _LONGEST_FORMATTED:
        return ERROR
    scope.run.spend(10 + len(layout))
    text = time.strftime(layout, calendar_fields(value)[:9])
    return text if len(text) <= _LONGEST_FORMATTED else ERROR


def _join_time(parts: Scope) -> Value:
    """The reverse of `splitTime`."""
    values = [look_up(parts, name.lower(), bare=False) for name in _CALENDAR_NAMES]
    defaults = (1900, 1, 1, 0, 0, 0)
    fields = [
        value if type(value) is int else default for value, default in zip(values, defaults, strict=True)
    ]
    return parse_abstime("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z".format(*fields))


@builtin("interval", 1)
def interval(scope: Scope, value: Value) -> Value:
    total = to_integer(scope, value)
    if type(total) is not int:
        return ERROR
    days, hours, minutes, seconds = _signed_parts(as_int32(total))
    if days:
        return f"{days}+{hours:02}:{minutes:02}:{seconds:02}"
    if hours:
        return f"{hours}:{minutes:02}:{seconds:02}"
    return f"{minutes}:{seconds:02}" if minutes else str(seconds)
