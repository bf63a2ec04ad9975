"""Times how fast hostile expressions are answered or refused, under a cap on memory.

Run from the repository root: python -m benchmarks.classad_limits
"""

import resource
import sys
import time

from broker_daemon import classad
from tests.classad.hostile import HOSTILE

MEMORY_CAP = 256 * 2**20
TARGET_MS = 100


def outcome(ad_text: str, text: str) -> str:
    try:
        ad = next(iter(classad.read_ads(ad_text)), None)
        return "= " + classad.unparse(classad.evaluate_or_raise(classad.parse(text), ad, now_s=0))
    except classad.ClassAdError as error:
        return str(error).partition("\n")[0]


def main() -> int:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    outcome("", 'regexp("a", "a")')  # loads the functions and RE2, which a daemon does once
    slowest_ms = 0.0
    for name, build in HOSTILE.items():
        ad_text, text = build()
        start = time.process_time()
        result = outcome(ad_text, text)
        spent_ms = (time.process_time() - start) * 1000
        slowest_ms = max(slowest_ms, spent_ms)
        print(f"{name:26}{spent_ms:7.1f} ms  {result[:70]}")
    print(f"The slowest took {slowest_ms:.0f} ms of CPU time; the target is {TARGET_MS} ms.")
    return 1 if slowest_ms > TARGET_MS else 0


if __name__ == "__main__":
    sys.exit(main())
