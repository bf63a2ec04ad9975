"""Instants on the calendar of a named time zone."""

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted


def zone_named(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)  # a bare container has no zone files
    except (ZoneInfoNotFoundError, ValueError, OSError, RecursionError):  # each / is an import
        raise BrokerError(f"{quoted(name)} is not a time zone. Write, for example, Europe/Paris.") from None


def days_later(time_ms: int, days: int, zone: str) -> int:
    """The same time on the wall clock. One that the clocks skip moves forward with them."""
    if not days:
        return time_ms  # the sum below forgets which of two like hours was meant
    later = datetime.fromtimestamp(time_ms // 1000, zone_named(zone)) + timedelta(days=days)
    return round(later.timestamp()) * 1000


def format_moment(time_ms: int, zone: str | None) -> str:
    """Such as `2027-03-30 09:00 +02:00`, which can be typed back. No zone means this machine's."""
    moment = datetime.fromtimestamp(time_ms // 1000, UTC).astimezone(zone_named(zone) if zone else None)
    text = moment.isoformat(" ")
    return f"{text[:19].removesuffix(':00')} {text[19:]}"
