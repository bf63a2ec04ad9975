"""Absolute and relative times as text."""

from .values import AbsTime, RelTime


def time_literal(function: str, text: str) -> AbsTime | RelTime | None:
    return None


def format_abstime(time: AbsTime) -> str:
    return str(time.seconds)


def format_reltime(time: RelTime) -> str:
    return str(time.seconds)
