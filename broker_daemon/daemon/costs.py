"""How much work a request is likely to be, before it is read. A unit is a few tens of microseconds."""

from typing import Any

from broker_daemon.protocol import ads, agents, jobs, peers
from broker_daemon.protocol.envelope import Operation

BYTES_PER_UNIT = 4096
SCANNING = 200  # any request that is not named below may have to look at every job, host or ad
_SMALL = {jobs.OFFER, ads.UPDATE, ads.MERGE, agents.REPORT, agents.CALL_RESULT, peers.ASK, peers.TELL}
_MEDIUM = {jobs.UPDATE, agents.CALL, peers.CALL_GRANTED}
_BY_ID = {jobs.WAIT, jobs.SHOW_JOB}
_BYTES_PER_ID = 16


def cost_of(operation: Operation[Any, Any], payload: bytes) -> int:
    if operation in _BY_ID and b"_[" not in payload:  # no range of tasks
        return 5 + len(payload) // _BYTES_PER_ID
    base = 1 if operation in _SMALL else 5 if operation in _MEDIUM else SCANNING
    return base + len(payload) // BYTES_PER_UNIT
