"""A bound on what one user's unfinished jobs keep in memory. It would all come back at each start."""

from dataclasses import dataclass

import msgspec

from broker_daemon.core.ledger import Ledger
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import JobSpec

LARGE_BYTES = 4096  # smaller jobs are bounded by their number
MAX_BYTES = 256 * 2**20
_RECOUNT_MS = 10_000

_encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class _Estimate:
    size: int  # never too low: it grows with each large job, and falls only by a recount
    counted_ms: int


class Bulk:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._estimates: dict[str, _Estimate] = {}

    def add(self, owner: str, spec: JobSpec, now_ms: int) -> None:
        """Raises if there is no room for the job."""
        size = _size_if_large(spec)
        if not size:
            return
        known = self._estimates.get(owner)
        if not known or (known.size + size > MAX_BYTES and abs(now_ms - known.counted_ms) >= _RECOUNT_MS):
            owned = (job.spec for job in self._ledger.jobs.values() if job.owner == owner)
            known = self._estimates[owner] = _Estimate(sum(map(_size_if_large, owned)), now_ms)
        if known.size + size > MAX_BYTES:
            raise BrokerError(
                f"Your recent and unfinished jobs hold over {MAX_BYTES >> 20} MiB of commands and requests. "
                "Wait for some to end, or put long lists of arguments in files.",
                Code.TOO_LARGE,
            )
        known.size += size


def _size_if_large(spec: JobSpec) -> int:
    size = len(_encode(spec))
    return size if size > LARGE_BYTES else 0
