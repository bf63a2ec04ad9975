"""Every command, and the calls, requests and pages beside them, at a usual size and at ten times that.

python -m benchmarks.interfaces [--cpu] [PATTERN...]

A pattern picks the rows that it occurs in. Commands run inside this process, so that Python's start-up does
not hide their growth; `process` rows include it. A command calls the client's methods, which send the
requests, so `client` and `mqtt` rows are only for what no command does. "Others waited" is the longest that
another process's `show` took meanwhile, on the larger site.
"""

import argparse
import gc
import json
import os
import re
import sys
import tempfile
import time
from contextlib import chdir, nullcontext
from functools import cache
from itertools import count, groupby

from benchmarks.busy_site import Size, busy_site, large_ad
from benchmarks.stopwatch import Stopwatch
from broker_daemon.cli.commands import SECTIONS
from tests.support.workloads import swf_line

USUAL = Size(hosts=500, users=20, unfinished=10_000, history=20_000)
REPEATS = 3
REPEATING_S = 0.3  # a slower row is timed once

# A <word> is made by the method of `Inputs` that has its name, before each timing.
ROWS = """
process python -c 'import typer, aiomqtt, orjson, msgspec'
process broker show 1
process broker jobs --last <thousands>
broker status
broker jobs
broker jobs --mine
broker jobs --mine --state running
broker jobs --mine --all
broker jobs --last 20
broker jobs --last 20 --state failed
broker jobs --state held
broker jobs --name merge-user7-*
broker jobs --all --name '*-1234'
broker jobs <range>
broker jobs --tasks <array>
broker jobs --tasks --state pending <array>
broker show <waiting>
broker show <array>
broker why <waiting>
broker history --since 1d
broker history --since 30d --mine --csv
broker history --since 60d --until 59d
broker usage
broker usage --since 7d --user user7
broker shares
broker hosts
broker hosts --where 'Rack == "r3"' --attributes Text1
broker sites
broker audit
broker ads list --type Machine
broker ads list --where 'Rack == "r3"' --json
broker ads show n7
broker eval --ad <ad> 'Number1 + Number2'
squeue
squeue --me
squeue --me --start
squeue --me --format '%i %Z'
squeue -j <waiting>
sacct
sacct -j 1000
sacct --allusers --starttime now-10days --parsable2
sinfo
sinfo --Node --long
scontrol show node
scontrol show job <waiting>
mqtt jobs/list '{"states": ["pending"], "limit": 100}'
mqtt site/overview {}
mqtt jobs/offer '{"command": ["true"], "hold": true}'
client.jobs(since="1h", limit=100)
client.submit(["true"], hold=True, environment=<environment>)
client.submit_many([["true", n] for n in range(<thousands>)], hold=True)
client.submit(["true"], hold=True, items=range(10 * <thousands>))
page overview
page hosts
page hosts?in=s1
page hosts/n7
page jobs
page jobs?state=running
page jobs?state=failed&owner=user7
page jobs?q=ALIGN-123
page jobs/<waiting>
page gantt
page gantt?offset=100&span=604800
page sites
broker submit --hold -- true
broker submit --dry-run --cpus 4 --require 'Number1 > 500' -- true
broker submit --hold --commands <commands>
broker submit --hold --scripts <scripts>
broker submit --hold --each-line <commands> -- echo
broker submit --hold --array 1-<thousands>00 -- true
broker submit --after <held> -- true
broker submit --hold <condor>
sbatch --hold <script>
broker submit --wait --require '<here>' -- true
broker run --no-input --require '<here>' -- head -c <thousands>000 /dev/zero
broker exec --no-input --job <running> -- true
broker logs <printed>
broker signal CONT <running>
broker wait <ended>
broker update <held> --mem 2G
broker release <held>
broker hold <pending>
broker requeue <cancelled>
broker cancel <held>
broker cancel --name <named>
scancel --name <named>
broker reserve add --cpus 8 --start +30d --duration 2h
broker reserve list
broker ads publish --type Probe <ads>
broker ads merge n7 Scratch=true
broker ads remove --type Probe --where 'Number1 < 10'
broker drain <hosts>
broker resume <hosts>
broker backup --dir <home> <file>
broker simulate --cpus 16 <trace>
""".strip().splitlines()

WITHOUT_ROW = {
    ("dashboard",): "The `page` rows time it.",
    ("up", "serve", "agent"): "Services, whose start `benchmarks.scale` times.",
    ("init", "user", "host", "site", "cert", "compat", "doctor"): "They work on settings files, not on jobs.",
    ("restore",): "It needs the daemon stopped, and copies what `backup` copies.",
    ("forget", "reclaim"): "They need a host or a peer that is gone for good.",
}


class Inputs:
    """What grows is ten times as large on the larger site. Each user has as many jobs on both."""

    def __init__(self, site, client, scale):
        self._site, self._client, self._scale = site, client, scale
        self._numbers = count()

    def fill(self, row):
        return re.sub(r"<([a-z]+)>", lambda found: str(getattr(self, found[1])()), row)

    def thousands(self):
        return 1000 * self._scale

    def here(self):
        return "Rack =?= undefined"

    def home(self):
        return self._site.home

    def hosts(self):
        return f"n[0-{100 * self._scale - 1}]"

    def range(self):
        first = int(self._client.jobs(owner=self._site.user, states="pending", limit=1)[0].id)
        return f"{first}-{first + 20}"

    def environment(self):
        return {f"VARIABLE_{next(self._numbers)}": "x" * 100 for _ in range(200 * self._scale)}

    def file(self, lines=None):
        path = self._site.work / f"file-{next(self._numbers)}"
        if lines is not None:
            path.write_text("\n".join(lines))
        return path

    def commands(self):
        return self.file(f"analyse --input data/{n}.csv" for n in range(self.thousands()))

    def script(self):
        return self.file(["#!/bin/sh", "#SBATCH --time=2:00:00 --mem=2G", f"analyse {next(self._numbers)}"])

    def scripts(self):
        return " ".join(self.script().name for _ in range(self.thousands()))

    def condor(self):
        return self.file(["executable = /bin/echo", "output = out.$(Process)", f"queue {self.thousands()}"])

    def ad(self):
        return self.file([json.dumps({f"Number{n}": n for n in range(150 * self._scale)})])

    def ads(self):
        return self.file([json.dumps([large_ad(n) | {"Name": f"p{n}"} for n in range(100 * self._scale)])])

    def trace(self):
        return self.file(
            swf_line(n, 60 * n, 50 + n % 500, 600, 1 + n % 4) for n in range(1, 300 * self._scale)
        )

    def waiting(self):
        return self._client.submit(["true"], cpus=16, require="Number1 > 500", time="1h")

    def pending(self, **options):
        commands = [["true"]] * self.thousands()
        return ",".join(self._client.submit_many(commands, cpus=16, require="Number1 > 0", **options))

    def held(self):
        return self.pending(hold=True)

    def named(self):
        name = f"batch-{next(self._numbers)}"
        self.pending(name=name)
        return name

    def cancelled(self):
        ids = self.held()
        self._client.cancel(ids.split(","))
        return ids

    def ended(self):
        jobs = self._client.jobs(states="succeeded", limit=self.thousands())
        return ",".join(job.id for job in jobs)

    @cache  # noqa: B019
    def array(self):
        """Ended, and each of its tasks has a record."""
        job = self._client.submit(["true"], array=range(self.thousands()), cpus=16, require="Number1 > 0")
        self._client.hold(f"{job}_[0-{self.thousands() - 1}]")
        self._client.cancel(job)
        return self._client.wait(job).id

    @cache  # noqa: B019
    def running(self):
        job = self._client.submit(["sleep", "3600"], require=self.here())
        while self._client.show(job).state != "running":
            time.sleep(0.01)
        return job

    @cache  # noqa: B019
    def printed(self):
        command = ["head", "-c", 1000 * self.thousands(), "/dev/zero"]
        return self._client.wait(self._client.submit(command, require=self.here())).id


def check_coverage():
    timed = {row.split()[1] for row in ROWS if row.startswith("broker ")}
    commands = {name for section in SECTIONS.values() for name, _, _ in section}
    if missing := commands - timed - {name for names in WITHOUT_ROW for name in names}:
        sys.exit(f"Give these commands a row, or a reason in WITHOUT_ROW: {', '.join(sorted(missing))}.")


def median_timing(stopwatch, inputs, row):
    timings = [stopwatch.time(inputs.fill(row))]
    # The dashboard would answer a repeat from its cache.
    while len(timings) < REPEATS and timings[-1].seconds < REPEATING_S and not row.startswith("page "):
        timings.append(stopwatch.time(inputs.fill(row)))
    return sorted(timings)[(len(timings) - 1) // 2]


def measure(rows, scale, by_cpu):
    with (
        tempfile.TemporaryDirectory() as folder,
        busy_site(folder, Size(*(scale * part for part in USUAL))) as site,
        site.client() as client,
        Stopwatch(site, client, by_cpu) as stopwatch,
        chdir(site.work),
    ):
        os.environ["BROKER_CONFIG"] = str(site.config())
        inputs = Inputs(site, client, scale)
        for are_pages, some in groupby(rows, lambda row: row.startswith("page ")):
            with stopwatch.browsing() if are_pages else nullcontext():
                for row in some:
                    yield median_timing(stopwatch, inputs, row)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""], metavar="PATTERN")
    parser.add_argument("--cpu", action="store_true", help="CPU time of both sides, for a busy machine")
    options = parser.parse_args()
    check_coverage()
    gc.set_threshold(50_000)  # as the commands do
    rows = [row for row in ROWS if any(pattern in row for pattern in options.patterns)]
    print(f"Usual: {', '.join(f'{amount:,} {what}' for what, amount in USUAL._asdict().items())}.\n")
    print("| | Usual, ms | Ten times, ms | Ratio | Ratio of the answers | Others waited, ms |")
    print("|---|---|---|---|---|---|", flush=True)
    usual_timings = list(measure(rows, 1, options.cpu))
    for row, usual, large in zip(rows, usual_timings, measure(rows, 10, options.cpu), strict=True):
        answers = f"{large.answer_bytes / usual.answer_bytes:.1f}" if usual.answer_bytes else ""
        print(
            f"| `{row}` | {1000 * usual.seconds:,.1f} | {1000 * large.seconds:,.1f} "
            f"| {large.seconds / usual.seconds:.1f} | {answers} | {1000 * large.others_waited_s:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
