"""The expected text is what Slurm 22.05.8 printed. That of `sacct` follows its manual."""

import re
from pathlib import Path

import pytest

from broker_daemon.cli.slurm import common
from tests.support.mosquitto import wait_until
from tests.support.sites import PersonalSite

pytestmark = pytest.mark.xdist_group("compat")

NEXTFLOW = """#SBATCH -J nf-ALIGN_(1)
#SBATCH -o .command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@{ahead}
#SBATCH -c 4
#SBATCH -t 00:01:00
#SBATCH --mem 4096M
#SBATCH -p long.q
#SBATCH -A lab
trap 'echo 140 > .exitcode; exit 140' USR2
trap 'echo 143 > .exitcode; exit 143' TERM
echo started; sleep 100 & wait
"""


def has_started(path):
    return wait_until(lambda: Path(path).exists() and Path(path).read_text(), f"{path} is written")


def test_nextflows_command_lines(slurm, lab):
    def listing(*filters):
        return slurm("squeue", "--noheader", "-o", "%i %t", "-t", "all", *filters).splitlines()

    Path(".command.run").write_text("#!/bin/bash\n" + NEXTFLOW.format(ahead=30))
    submitted = slurm.spawn("sbatch", ".command.run")
    job = re.fullmatch(r"Submitted batch job (\d+)\n", submitted.stdout + submitted.stderr)[1]
    array = slurm.spawn(
        "sbatch", "-H", input="#!/bin/sh\n#SBATCH --array 0-9\n#SBATCH -o /dev/null\n:"
    ).stdout.split()[-1]
    has_started(".command.log")
    assert f"{job} R" in listing("-p", "long.q", "-u", lab.user)
    assert {f"{job} R", f"{array}_[0-9] PD"} <= set(listing("--only-job-state"))
    assert slurm.attempt("scancel", job, f"{array}_3", 99999999) == (0, "", "")
    slurm.client.wait(job)
    assert {f"{job} CA", f"{array}_[0-2,4-9] PD"} <= set(listing("-u", lab.user))
    assert Path(".exitcode").read_text() == "143\n"


def test_the_batch_shell_is_warned_ahead_of_its_limit(slurm):
    job = slurm.submit(NEXTFLOW.format(ahead=59))
    assert slurm.client.wait(job, timeout_s=30).exit_code == 140
    assert slurm("squeue", "-h", "-o%i %t %T", "-t", "all", "-j", job) == f"{job} F FAILED\n"


def test_squeue_prints_slurms_columns(slurm, lab):
    running = slurm.submit("echo up; sleep 100", "-J", "a long name", "-t", 5, "-w", "n1")
    has_started(f"slurm-{running}.out")
    waiting = slurm.submit(":", "-d", f"afterok:{running}", "-N2")
    held = [slurm.submit(":", "-H", "-a", tasks) for tasks in ("0-9%10", "7", "1-9:2")]
    user = f"{lab.user[:8]:>8}"
    assert re.sub(r" R       0:0\d", " R       0:00", slurm("squeue")).splitlines() == [
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)",
        f"{waiting:>18}      main   job.sh {user} PD       0:00      2 (Dependency)",
        f"{held[2] + '_[1,3,5,7,9]':>18}      main   job.sh {user} PD       0:00      1 (JobHeldUser)",
        f"{held[1] + '_[7]':>18}      main   job.sh {user} PD       0:00      1 (JobHeldUser)",
        f"{held[0] + '_[0-9%10]':>18}      main   job.sh {user} PD       0:00      1 (JobHeldUser)",
        f"{running:>18}      main a long n {user}  R       0:00      1 n1",
    ]
    assert slurm("squeue", "-j", waiting, "-o", "%K|%T|%a|%b|%E|%Z").splitlines() == [
        "ARRAY_TASK_ID|STATE|ACCOUNT|TRES_PER_NODE|DEPENDENCY|WORK_DIR",
        f"N/A|PENDING|(null)|N/A|afterok:{running}(unfulfilled)|{Path.cwd()}",
    ]
    assert slurm("squeue", "--me", "-tR", "-O", "jobid,name:10,state:.12,timelimit").splitlines() == [
        "JOBID               NAME             STATETIME_LIMIT          ",
        f"{running:20}a long nam     RUNNING5:00                ",
    ]
    assert slurm("squeue", "-hr", "-S-i", "-o%K", f"-j{held[2]}").split() == ["9", "7", "5", "3", "1"]
    assert slurm.attempt("squeue", "-j", 99999999) == (
        1,
        "",
        "slurm_load_jobs error: Invalid job id specified\n",
    )


def test_sacct_answers_submitit_and_people(slurm):
    failed = slurm.submit("exit 3", "-J", "a long job name", "-A", "lab", "-w", "n2")
    array = slurm.submit("echo up; sleep 100", "-a", "0-9%1", "-w", "n1")
    slurm.client.wait(failed)
    has_started(f"slurm-{array}_0.out")
    assert slurm(
        "sacct", "-o", "JobID,State,NodeList", "--parsable2", "-j", failed, "-j", array
    ).splitlines() == [
        "JobID|State|NodeList",
        f"{failed}|FAILED|n2",
        f"{array}_0|RUNNING|n1",
        f"{array}_[1-9%1]|PENDING|None assigned",
    ]
    assert slurm("sacct", "-X", "-S", "now-1hour", "--name", "a long job name").splitlines() == [
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        f"{failed:12} a long jo+       main        lab          1     FAILED      3:0 ",
    ]
    assert slurm("squeue", "-h", "-tPD", "-o%r") == "JobArrayTaskLimit\n"


def test_filters_that_the_site_applies_lose_no_job(slurm):
    def ids(*filters):
        return slurm("sacct", "-nP", "-oJobID", "-j", f"{first},{second},{array}", *filters).split()

    first = slurm.submit("exit 1", "-J", "a[1]")
    second = slurm.submit(":", "-J", "a*", "-p", "long.q", "-A", "lab", "-d", f"afterok:{first}")
    array = slurm.submit("exit $SLURM_ARRAY_TASK_ID", "-a", "0-1", "-J", "a,b")
    slurm.client.wait_all([first, second, array], timeout_s=60)
    assert (ids("--name=a[1]"), ids("--name=a*"), ids("--name=a[1],a*")) == (
        [first],
        [second],
        [first, second],
    )
    assert (ids("-sF"), ids("-sCA"), ids("-sCD,PD")) == ([first, f"{array}_1"], [second], [f"{array}_0"])
    assert ids("-r", "main") == [first, f"{array}_0", f"{array}_1"]
    assert ids("-r", "long.q") == ids("-A", "lab") == [second]
    assert (ids("-E", "now-1hour"), len(ids("-E", "now+1hour"))) == ([], 4)


def test_sinfo_prints_slurms_columns(slurm):
    assert slurm("sinfo").splitlines() == [
        "PARTITION  AVAIL  TIMELIMIT  NODES  STATE NODELIST",
        "main*         up   infinite      2   idle n[1-2]",
        "gpu           up 2-00:00:00      1   idle n1",
        "production    up   infinite      2   idle n[1-2]",
        "long.q        up   infinite      2   idle n[1-2]",
    ]
    has_started(f"slurm-{slurm.submit('echo up; sleep 100', '-c3', '-wn2')}.out")
    assert slurm("sinfo", "-N", "-p", "main").splitlines() == [
        "NODELIST   NODES PARTITION STATE ",
        "n1             1     main* idle  ",
        "n2             1     main* mix   ",
    ]
    assert slurm("sinfo", "-h", "-pmain", "-o", "%C|%F|%m|%G|%f") == "3/13/0/16|1/1/0/2|65536|gpu:2|icelake\n"


def test_scontrol_holds_changes_releases_shows_and_requeues(slurm):
    job = slurm.submit("echo run${SLURM_RESTART_COUNT-}", "-H", "--open-mode=append")
    slurm("scontrol", "hold", job)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=90")
    shown = slurm("scontrol", "show", "job", job).splitlines()
    assert shown[0] == f"JobId={job} JobName=job.sh"
    assert "   JobState=PENDING Reason=JobHeldUser Dependency=(null)" in shown
    assert "   RunTime=00:00:00 TimeLimit=01:30:00 TimeMin=N/A" in shown
    assert f"   StdOut={Path.cwd()}/slurm-{job}.out" in shown
    slurm("scontrol", "release", job)
    slurm.client.wait(job)
    assert slurm.spawn("scontrol", "requeue", job).returncode == 0
    slurm.client.wait(job)
    assert Path(f"slurm-{job}.out").read_text() == "run\nrun1\n"
    assert slurm("scontrol", "show", "hostnames", "n[01-02]") == "n01\nn02\n"
    assert "CPUTot=8" in slurm("scontrol", "-o", "show", "node", "n1")


def test_sbatch_takes_options_from_its_command_line_then_the_environment_then_the_script(slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_JOB_NAME", "environment")
    monkeypatch.setenv("SBATCH_TIMELIMIT", "2")
    job = slurm.client.show(slurm.submit("#SBATCH -J script -t 1 --mem=1G -c2\n:", "-t3", "--mem-per-cpu=9"))
    assert (job.name, job.time_limit_s, job.memory_mb) == ("environment", 180, 18)
    assert slurm.attempt("sbatch", "-W", "-a", "1-3", "--wrap", "exit $SLURM_ARRAY_TASK_ID").code == 3


def test_a_singleton_waits_for_its_namesakes_and_scancel_filters(slurm):
    first, other = slurm.submit(":", "-H", "-J", "one"), slurm.submit(":", "-H", "-J", "other")
    second = slurm.submit(":", "-J", "one", "--dependency=singleton")
    assert slurm.client.show(second).after == (f"any:{first}",)
    assert slurm.attempt("scancel", "--name", "").code == 1
    slurm("scancel", "-n", "one", "-t", "PENDING")
    assert [job.state for job in slurm.client.jobs([first, other, second])] == [
        "cancelled",
        "held",
        "cancelled",
    ]


@pytest.mark.parametrize("command", ["sbatch", "squeue", "scancel", "sacct", "srun", "sinfo", "scontrol"])
def test_an_unknown_flag_is_refused_by_name(slurm, command):
    result = slurm.attempt(command, "--frobnicate")
    assert (result.code, result.out) == (1, "")
    assert result.err.startswith(f"{command}: error: '--frobnicate' is not a known option.")


def test_a_command_works_with_its_output_closed(slurm):
    done = slurm.spawn("sh", "-c", "sbatch -H -J unheard --wrap : >&-")
    assert (done.returncode, done.stderr, len(slurm.client.jobs(name="unheard"))) == (0, "", 1)


def test_with_the_site_down_squeue_fails_and_snakemake_hears_running(slurm, tmp_path, monkeypatch):
    with PersonalSite(tmp_path) as site:
        monkeypatch.setenv("BROKER_CONFIG", str(site.config()))
        assert slurm("snakemake", "status", 5) == "failed\n"
    monkeypatch.setattr(common.talk, "__defaults__", (0.2,))
    assert slurm.attempt("squeue", "-h")[:2] == (1, "")
    assert slurm("snakemake", "status", 5) == "running\n"
