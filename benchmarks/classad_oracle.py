"""Evaluates seeded random expressions here and in HTCondor's `classad2`, and lists every difference.

Run from the repository root: python -m benchmarks.classad_oracle [--count 100000] [--seed 1]
"""

import argparse
import sys
from collections import Counter

from tests.classad.generator import expressions
from tests.classad.oracle import Comparison


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="how many distinct expressions")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    comparison = Comparison()
    tally: Counter[str] = Counter()
    for text in expressions(options.seed, options.count):
        ours, theirs = comparison.ours(text), comparison.theirs(text)
        if ours != theirs:
            cause = comparison.documented_cause(text)
            tally["documented" if cause else "different"] += 1
            print(f"{text}\n    here: {ours}    HTCondor: {theirs}    cause: {cause or 'UNKNOWN'}")
        else:
            tally["error" if ours == "ERROR" else "undefined" if ours == "None" else "value"] += 1
    print(
        f"{options.count:,} expressions, seed {options.seed}. The same: {tally['value']:,} values, "
        f"{tally['undefined']:,} undefined, {tally['error']:,} errors. "
        f"Different: {tally['documented']:,} as documented, {tally['different']:,} otherwise."
    )
    return 1 if tally["different"] else 0


if __name__ == "__main__":
    sys.exit(main())
