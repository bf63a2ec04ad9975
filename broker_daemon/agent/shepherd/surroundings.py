"""What a shepherd knows of its keeper, and the marks by which the next keeper finds a job's remains."""

from msgspec import Struct

from broker_daemon.agent.cgroups import Cgroups
from broker_daemon.agent.messages import Setup


class Surroundings(Struct, frozen=True):
    setup: Setup
    keeper_pid: int
    journal: str
    job_socket: bytes
    shepherds_lock: int
    cgroups: Cgroups | None


def attempt_mark(journal: str, attempt: int) -> tuple[bytes, bytes]:
    """A variable and its value."""
    return b"BROKER_ATTEMPT", f"{attempt}@{journal[:12]}".encode()


def tmpdir_prefix(journal: str, shepherd: int | None = None) -> str:
    return f"broker-{journal[:6]}-" + ("" if shepherd is None else f"{shepherd}-")
