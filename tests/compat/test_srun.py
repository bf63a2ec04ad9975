import os
import pty
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mosquitto import wait_until
from tests.support.needs import need

pytestmark = pytest.mark.xdist_group("compat")


@pytest.fixture
def inside(slurm, lab):
    """Jobs here call `srun`, which their user must be able to run."""
    as_user = {"user": lab.user} if os.geteuid() == 0 else {}
    try:
        is_open = subprocess.run([sys.executable, "-c", "import broker_daemon"], **as_user).returncode == 0
    except PermissionError:
        is_open = False
    need(is_open, "this Python is closed to other users")
    return slurm


def test_tasks_spread_over_the_jobs_hosts_with_their_ranks_files_and_gpus(inside):
    report = (
        "$SLURM_PROCID/$SLURM_NTASKS $SLURM_NODEID.$SLURM_LOCALID $BROKER_HOST $CUDA_VISIBLE_DEVICES $LATE"
    )
    printed = inside.output(
        f"export LATE=x; srun -o %t.%s.out sh -c 'echo {report}'\n"
        "echo in | srun -l -N1 -n2 cat | sort; srun -n5 -c2 true 2>/dev/null || echo refused",
        *("-N2", "--ntasks-per-node=2", "--gpus-per-task=1", "--export=NONE"),
    )
    first, second = inside.client.jobs(newest_first=True, limit=1)[0].hosts
    assert [Path(f"{rank}.0.out").read_text() for rank in range(4)] == [
        f"0/4 0.0 {first} 0 x\n",
        f"1/4 0.1 {first} 1 x\n",
        f"2/4 1.0 {second} 0 x\n",
        f"3/4 1.1 {second} 1 x\n",
    ]
    assert printed == "0: in\n1: in\nrefused\n"


def test_steps_side_by_side_take_turns_at_the_jobs_cores(inside):
    alone = "mkdir $BROKER_HOST && sleep 0.5 && rmdir $BROKER_HOST && echo done"
    step = f"srun -Q -N1 -n1 --exclusive sh -c '{alone}' &"
    assert inside.output(f"for _ in 1 2 3; do {step} done; wait", "-N2", "-c2") == "done\n" * 3


def test_a_task_of_an_array_has_a_number_that_names_its_files_and_itself(inside):
    job = inside.submit(
        "echo $((SLURM_JOB_ID)); srun --jobid=$SLURM_JOB_ID -o %j.step true", "-a", "8-9", "-o", "%j.out"
    )
    inside.client.wait(job, timeout_s=30)
    numbers = inside("sacct", "-nPj", job, "-o", "JobIDRaw").split()
    assert [Path(f"{number}.out").read_text().strip() for number in set(numbers)] == list(set(numbers))
    assert sorted(path.stem for path in Path().glob("*.step")) == numbers
    assert inside("sacct", "-nPj", numbers[1], "-o", "JobID") == f"{job}_9\n"
    uid = pwd.getpwnam(inside.client.show(job).owner).pw_uid
    assert inside("squeue", "-h", "-tall", "-j", numbers[0], "-u", uid, "-o%A") == f"{numbers[0]}\n"


def test_a_signal_goes_to_the_steps_and_not_the_batch_shell(inside):
    step = """srun sh -c 'trap "echo got; exit 0" USR2; touch up; sleep 100 & wait' """
    job = inside.submit(f"{step}; echo after")
    wait_until(Path("up").exists, "the step runs")
    inside("scancel", job, "--signal", "USR2")
    assert inside.client.wait(job, timeout_s=30).state == "succeeded"
    assert Path(f"slurm-{job}.out").read_text() == "got\nafter\n"


def test_mpirun_starts_the_jobs_tasks_on_each_host(inside):
    need(shutil.which("mpirun"), "Open MPI is not installed")
    # Not stderr, where Open MPI tells of a harmless race of its own on a busy machine.
    inside.output("mpirun sh -c 'echo $BROKER_HOST' | sort > hosts", "-N2", "--ntasks-per-node=1", "-c2")
    assert Path("hosts").read_text().split() == ["n1", "n2"]


def test_outside_a_job_it_makes_one_and_gives_the_highest_exit_code(slurm):
    done = slurm.spawn(
        "srun", "-Q", "-N2", "-l", "-J", "mine", "sh", "-c", "cat; exit $SLURM_PROCID", input="in\n"
    )
    assert (done.returncode, sorted(done.stdout.splitlines())) == (1, ["0: in", "1: in"])
    assert [(job.exit_code, len(job.hosts)) for job in slurm.client.jobs(name="mine")] == [(1, 2)]
    assert slurm.spawn("srun", "sh", "-c", "exit 3").stderr.endswith(": task 0: Exited with exit code 3\n")


def test_pty_gives_a_terminal(slurm):
    ours, theirs = pty.openpty()
    with subprocess.Popen(["srun", "--pty", "sh"], stdin=theirs, stdout=theirs, stderr=theirs) as srun:
        os.write(ours, b"test -t 0 && exit 7\n")
        assert srun.wait(60) == 7
    os.close(ours)
    os.close(theirs)
