"""A running personal HTCondor with 16 free slots and nothing else to do. It syncs each submission."""

import sys
import tempfile
from pathlib import Path

from measuring import (
    DRAINED_JOBS,
    LISTED_JOBS,
    WAITING_JOBS,
    median_ms,
    poll,
    report,
    resident_mb,
    run,
    seconds,
)

# The bindings must be those that came with the daemons: others may fail to authenticate.
sys.path.sort(key=lambda folder: "dist-packages" not in folder)
import htcondor2

NO_OP = {
    "executable": "/bin/true",
    "transfer_executable": "false",
    "should_transfer_files": "NO",
    "request_memory": "1",
    "request_disk": "1",
}
schedd = htcondor2.Schedd()


def submit(count, **more):
    schedd.submit(htcondor2.Submit(NO_OP | more), count=count)


def run_jobs(count):
    with tempfile.NamedTemporaryFile("r", dir=htcondor2.param["LOG"]) as log:
        submit(count, log=log.name)
        schedd.reschedule()
        poll(
            lambda: Path(log.name).read_text().count("(return value 0)") == count,
            0.002 if count == 1 else 0.1,
        )


def schedd_process():
    log = Path(htcondor2.param["MASTER_LOG"]).read_text()
    return int(log.rpartition('condor_schedd", pid and pgroup = ')[2].split()[0])


def restart(jobs):
    """With no jobs to keep, it drops the queue, which is much quicker than removing each."""
    old = Path(f"/proc/{schedd_process()}")
    run("condor_off", "-fast", "-daemon", "schedd")
    poll(lambda: not old.exists(), 0.01)
    if not jobs:
        Path(htcondor2.param["SPOOL"], "job_queue.log").unlink()
    run("condor_on", "-daemon", "schedd")
    poll(lambda: f"query: {jobs} jobs" in run("sh", "-c", "condor_q -totals; true"), 0.05)


assert not schedd.query(limit=1), "this would delete the queue, so it must be empty"
run_jobs(1)
figures = {
    "one_idle": median_ms(run_jobs, 1, times=3, pause_s=2),
    "command": median_ms(run, "condor_q", "-totals", times=15),
    "drain_array": DRAINED_JOBS / seconds(run_jobs, DRAINED_JOBS),
    "submit_serial": 200 / seconds(lambda: [submit(1, hold="true") for _ in range(200)]),
}
submit(LISTED_JOBS - 200, hold="true")
figures["listing"] = median_ms(run, "condor_q", "-nobatch", times=5)
submit(WAITING_JOBS - LISTED_JOBS, hold="true")
figures["memory"] = resident_mb(schedd_process())
figures["restart"] = seconds(restart, WAITING_JOBS)
restart(0)
report(figures)
