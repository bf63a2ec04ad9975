"""A bound on the work that a few characters of job ids can ask for."""

from collections import Counter
from typing import Any

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ids import Selector

# Ranges with a step, and those that overlap, are walked index by index.
MAX_WALKED_INDICES = 100_000


def check_ranges(request: Any) -> None:
    """One plain range may be of any length, if no other id names its job."""
    ids = getattr(request, "ids", None) or (getattr(request, "id", None),)
    ranges = [text for text in ids if isinstance(text, str) and "[" in text]
    if not ranges:
        return
    times_named = Counter(Selector.parse(str(text).partition("_")[0]).job_id for text in ids)
    total = longest_plain = 0
    for text in ranges:
        job_id, spans = Selector.parse(text)
        extent = sum(last - first + 1 for first, last, _ in spans or ())
        total += extent
        if times_named[job_id] == 1 and "," not in text and ":" not in text:
            longest_plain = max(longest_plain, extent)
        if total - longest_plain > MAX_WALKED_INDICES:
            raise BrokerError(
                f"The ranges of tasks span over {MAX_WALKED_INDICES:,} indices. "
                "Name the whole job, one plain range such as 12_[1-500000], or fewer tasks at a time.",
                Code.TOO_LARGE,
            )
