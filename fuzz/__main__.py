"""`python -m fuzz TARGET`: any error but a clean refusal is a finding, and so is a slow input."""

import argparse
import hashlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import atheris

SEEDS = Path(__file__).resolve().with_name("seeds")
SEPARATOR = b"\n====\n"  # between the inputs of a seed file
PARSERS = ("expressions", "ads", "hierarchies", "scripts", "traces", "values")
TARGETS = (*PARSERS, "requests", "messages")
SLOW_S = 1
HUNG_S = 5
MAX_INPUT_BYTES = 2**18


class Hung(BaseException):
    """No `Exception`, since the daemon outlives those."""


def module_of(target):
    return import_module("fuzz.parsers" if target in PARSERS else f"fuzz.{target}")


def interrupt(*_):
    raise Hung


def fault_of(run, data):
    """What went wrong, as its place and its story, or None. Time is CPU time: the machine may be busy."""
    from broker_daemon.classad import ClassAdError
    from broker_daemon.model.errors import BrokerError

    began = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, HUNG_S)
    try:
        with suppress(BrokerError, ClassAdError, Hung):
            run(data)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}", traceback.format_exc()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    took_s = time.process_time() - began
    if took_s > SLOW_S:
        return f"slow-{hashlib.sha256(data).hexdigest()[:8]}", f"It took at least {took_s:.1f} s."
    return None


def fuzz(target, minutes, corpus, findings):
    with atheris.instrument_imports(include=["broker_daemon"]):  # to the end: much is imported on first use
        search(target, minutes, corpus, findings)


def search(target, minutes, corpus, findings):
    from fuzz import stretching, wire

    mutate = stretching.mutate if target in PARSERS else wire.mutate
    run, seeds = getattr(module_of(target), target), (SEEDS / f"{target}.txt").read_bytes().split(SEPARATOR)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed.removesuffix(b"\n"))

    def try_input(data):
        if fault := fault_of(run, data):
            kept = findings / fault[0]
            if not kept.exists() or len(data) < kept.stat().st_size:
                kept.write_bytes(data)

    flags = {
        "max_total_time": max(1, round(minutes * 60)),
        "max_len": MAX_INPUT_BYTES,
        "entropic_scale_per_exec_time": 1,  # or a few long inputs take all the time
        "artifact_prefix": f"{findings}/",
        "report_slow_units": 3600,
        "print_final_stats": 1,
    }
    arguments = ["fuzz", str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
    atheris.Setup(arguments, try_input, custom_mutator=mutate)
    atheris.Fuzz()


def confirm(target, findings):
    """Instruments slow the code down, so what was found is tried again without them."""
    run, count = getattr(module_of(target), target), 0
    for path in sorted(findings.iterdir()):
        if path.name.startswith(("timeout-", "oom-", "crash-")):
            fault = (path.name, "It ended the fuzzer. Delete the file once that is fixed.")
        else:
            fault = fault_of(run, path.read_bytes())
        if fault:
            print(f"\n{path}\n{fault[1]}")
            count += 1
    return count


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--minutes", type=float, default=10, help="0 only tries the findings again")
    parser.add_argument("--folder", type=Path, help="keeps the corpus and findings from run to run")
    options = parser.parse_args()
    folder = (options.folder or Path(tempfile.mkdtemp(prefix="fuzz-"))).resolve() / options.target
    corpus, findings, empty = (folder / name for name in ("corpus", "findings", "empty"))
    for each in (corpus, findings, empty):
        each.mkdir(parents=True, exist_ok=True)
    os.chdir(empty)
    signal.signal(signal.SIGPROF, interrupt)
    has_failed = False
    if options.minutes:  # libFuzzer ends the process that it runs in
        child = multiprocessing.get_context("fork").Process(
            target=fuzz, args=(options.target, options.minutes, corpus, findings)
        )
        child.start()
        child.join()
        has_failed = child.exitcode != 0
        print(f"The search had {os.times().children_user + os.times().children_system:.0f} s of CPU time.")
    count = confirm(options.target, findings)
    print(f"Findings in {findings}: {count}")
    sys.exit(bool(count) or has_failed)


if __name__ == "__main__":
    main()
