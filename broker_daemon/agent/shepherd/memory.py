"""How much memory a job's processes hold."""

import os
import resource

from broker_daemon.agent.cgroups import MemoryGauge
from broker_daemon.agent.processes import descendants, field_of, read_proc

_PAGE_KB = resource.getpagesize() // 1024


class MemoryWatch:
    def __init__(self, limit_mb: int, gauge: MemoryGauge | None) -> None:
        self.peak_kb = 0
        self.touched_kb = 0  # an estimate, for a job too small and too brief to be measured
        self._limit_kb, self._gauge = limit_mb * 1024, gauge
        self._seen_over_limit = False
        self._seen_before: set[int] = set()

    def note_reaped(self, usage: resource.struct_rusage) -> None:
        """A process's recorded peak starts at its parent's, so only a higher one is its own."""
        if usage.ru_maxrss > self.peak_kb and usage.ru_maxrss > _own_peak_kb():
            self.peak_kb = usage.ru_maxrss
        self.touched_kb = max(self.touched_kb, min(usage.ru_minflt * _PAGE_KB, usage.ru_maxrss))

    def sample(self) -> None:
        statuses = {pid: read_proc(f"{pid}/status") for pid in descendants(os.getpid())}
        self.peak_kb = max([self.peak_kb, *(field_of(status, b"VmHWM:") for status in statuses.values())])
        sizes_kb = {pid: _unreclaimable_kb(status) for pid, status in statuses.items()}
        # A newcomer may be between vfork and exec, when it shows all of its parent's memory as its own.
        settled, self._seen_before = statuses.keys() & self._seen_before, set(statuses)
        together_kb = sum(sizes_kb[pid] for pid in settled)
        if len(settled) > 1 and together_kb > min(self.peak_kb, self._limit_kb or self.peak_kb):
            together_kb = sum(map(_own_share_kb, settled))
        held_kb = max([together_kb, *sizes_kb.values()])
        self.peak_kb = max(self.peak_kb, held_kb)
        self._seen_over_limit |= self._gauge is None and 0 < self._limit_kb < held_kb

    def ran_out(self) -> bool:
        if self._gauge and self._gauge.ran_out():
            self.peak_kb = max(self.peak_kb, self._limit_kb)
            return True
        return self._seen_over_limit


def _own_peak_kb() -> int:
    # The kernel's counters lag by a few pages for each core.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024


def _unreclaimable_kb(status: bytes) -> int:
    """Pages of mapped files are left out, since the kernel can drop them."""
    return field_of(status, b"RssAnon:") + field_of(status, b"RssShmem:")


def _own_share_kb(pid: int) -> int:
    """Counts once the pages that forked processes share. It is slower to find."""
    shares = read_proc(f"{pid}/smaps_rollup")
    if b"\nPss_Anon:" not in shares:
        return _unreclaimable_kb(read_proc(f"{pid}/status"))  # afresh, as it may just have ended
    return field_of(shares, b"Pss_Anon:") + field_of(shares, b"Pss_Shmem:")
