"""Sizes and durations as people type them, and as they like to read them."""

import math
import re

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgtp])(?:i?b|i)?|(b|bytes?))?")
_MEBIBYTES = {"b": 2**-20, "k": 2**-10, "m": 1, "g": 2**10, "t": 2**20, "p": 2**30}
_CLOCK = re.compile(r"([0-9]{1,6}):([0-5]?[0-9]):([0-5]?[0-9])")
_DAYS_AND_CLOCK = re.compile(r"([0-9]{1,5})-([0-9]{1,2})(?::([0-5]?[0-9])(?::([0-5]?[0-9]))?)?")
_AMOUNT = rf"({_NUMBER})\s*([a-z]+)\s*"
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}


def parse_size_mb(size: str | int) -> int:
    """Whole MiB, rounded up. A bare number is MiB, and `4G`, `4GB` and `4GiB` are all 4096."""
    found = _SIZE.fullmatch(str(size).strip().lower())
    if not found:
        raise BrokerError(f"{quoted(str(size))} is not a size. Write, for example, 512M, 4G or 1.5GiB.")
    unit = found[2] or found[3] or "m"
    return math.ceil(float(found[1]) * _MEBIBYTES[unit[0]])


def parse_duration_s(duration: str | int) -> int:
    """Whole seconds, rounded up. An integer is seconds; text must make its unit plain."""
    if isinstance(duration, int):
        if duration < 0:
            raise BrokerError(f"A duration cannot be negative, as {duration} is.")
        return duration
    text = duration.strip().lower()
    if found := _DAYS_AND_CLOCK.fullmatch(text) or _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = [0, *(int(part or 0) for part in found.groups())][-4:]
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if re.fullmatch(f"(?:{_AMOUNT}){{1,5}}", text):
        amounts = re.findall(_AMOUNT, text)
        if all(unit in _SECONDS for _, unit in amounts):
            return math.ceil(round(sum(float(number) * _SECONDS[unit] for number, unit in amounts), 6))
    # Slurm, Grid Engine and OAR each read these two forms differently.
    if re.fullmatch(_NUMBER, text):
        raise BrokerError(f"The duration {text} has no unit. Write {text}s, {text}m or {text}h.")
    if found := re.fullmatch(r"([0-9]{1,6}):([0-9]{1,2})", text):
        raise BrokerError(
            f"The duration {text} is ambiguous. Write {found[1]}h{found[2]}m or {found[1]}m{found[2]}s."
        )
    raise BrokerError(
        f"{quoted(duration)} is not a duration. Write, for example, 90m, 1h30m, 1:30:00 or 2-00:00:00."
    )


def format_size(size_mb: float) -> str:
    for unit in "PTG":
        if size_mb >= _MEBIBYTES[unit.lower()]:
            return f"{size_mb / _MEBIBYTES[unit.lower()]:.1f}".removesuffix(".0") + unit
    return f"{size_mb:.0f}M"


def format_duration(seconds: float) -> str:
    """Exact to the second, in a form that `parse_duration_s` reads back."""
    left, parts = round(seconds), []
    for unit in "dhms":
        amount, left = divmod(left, _SECONDS[unit])
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts) or "0s"


def format_wait(seconds: float) -> str:
    """To the minute once it is long."""
    return format_duration(round(seconds / 60) * 60 if seconds > 600 else seconds)
