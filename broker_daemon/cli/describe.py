"""A job's facts in words."""

import signal

from broker_daemon.model.jobs import Reason, State
from broker_daemon.model.needs import MEMORY, Resources
from broker_daemon.model.units import format_duration, format_size
from broker_daemon.protocol.jobs import JobStatus

_HOSTS_SHOWN = 3


def ending_of(job: JobStatus) -> str:
    """How a job ended, or what it waits for, or how far its tasks have come."""
    parts = []
    if job.tasks:
        parts.append(", ".join(f"{count} {state}" for state, count in job.tasks.items() if count))
    if job.out_of_contact:
        parts.append("out of contact")
    if job.reason and job.state is not State.SUCCEEDED:
        parts.append(_cause(job.reason, job))
    if job.message and job.message != job.state:
        parts.append(job.message)
    return "; ".join(parts)


def _cause(reason: Reason, job: JobStatus) -> str:
    if reason is Reason.EXIT:
        return f"exit {job.exit_code}"
    if reason is Reason.SIGNAL and job.signal:
        return f"signal {signal_name(job.signal)}"
    return reason


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name.removeprefix("SIG")
    except ValueError:
        return str(number)


def hosts_of(job: JobStatus) -> str | None:
    more = len(job.hosts) - _HOSTS_SHOWN
    hosts = ",".join(job.hosts[:_HOSTS_SHOWN]) + (f",+{more}" if more > 0 else "")
    return f"{hosts}@{job.site}" if job.site else hosts or None


def elapsed_s(job: JobStatus, now_ms: int) -> float | None:
    return None if job.started_ms is None else max(0, (job.ended_ms or now_ms) - job.started_ms) / 1000


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{seconds:.1f}s" if seconds < 10 and seconds % 1 else format_duration(seconds)


def size(size_mb: float | None) -> str | None:
    return None if size_mb is None else format_size(size_mb)


def peak(size_kb: int) -> str | None:
    return f"{size_kb}K" if 0 < size_kb < 1024 else size(size_kb / 1024 or None)


def percent(part: float, whole: float | None) -> str | None:
    return f"{100 * part / whole:.0f}%" if whole else None


def amounts(resources: Resources) -> str:
    return ", ".join(f"{name} {amount_of(name, amount)}" for name, amount in resources.items())


def amount_of(name: str, amount: int) -> str:
    return format_size(amount) if name == MEMORY else str(amount)
