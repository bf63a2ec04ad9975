"""How a real keeper confines and ends jobs."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from broker_daemon.agent.cgroups import CgroupsV1, CgroupsV2, locate
from broker_daemon.agent.devices import deny_devices
from broker_daemon.agent.messages import Confinement
from broker_daemon.config.agent import Gpu
from broker_daemon.model.jobs import EarlySignal, Reason
from broker_daemon.protocol.agents import Signal
from tests.support.hosts import is_alive, ordered_host, until
from tests.support.needs import need

ESCAPE = (
    "(env -i setsid sh -c 'echo $$; exec sleep 600' &); until [ -s broker-$BROKER_JOB_ID.out ]; do :; done"
)


def python(host, code, memory_mb, **fields):
    return host.start(sys.executable, "-S", "-c", code, resources={"memory": memory_mb}, **fields)


async def test_a_time_limit_warns_then_terminates_then_kills(host):
    host.kill_after_s = 1
    script = "trap 'echo warned' USR1; trap 'echo asked' TERM; while :; do sleep 0.05; done 2>/dev/null"
    attempt = host.shell(script, time_limit_s=2, launch={"early_signal": EarlySignal(signal.SIGUSR1, 1)})
    outcome = await host.outcome(attempt)
    assert (outcome.reason, outcome.signal) == (Reason.TIMEOUT, signal.SIGKILL)
    note = "broker: job 1 is being stopped: it reached its time limit of 2s"
    assert sorted(host.output(attempt).splitlines()) == ["asked", note, "warned"]


async def test_a_stopped_job_may_save_its_work_after_its_first_process_has_gone(host):
    attempt = host.shell("(trap 'sleep 0.3; echo saved; exit' TERM; echo $$; sleep 600 & wait) & wait")
    await host.pids(attempt)
    host.stop(attempt)
    assert (await host.outcome(attempt)).signal == signal.SIGTERM
    assert "saved" in host.output(attempt)


async def test_a_signal_reaches_the_first_process(host):
    attempt = host.shell("trap 'exit 42' USR2; echo $$; sleep 600 & wait")
    await host.pids(attempt)
    host.order(signal=[Signal(attempt, signal.SIGUSR2, False)])
    assert (await host.outcome(attempt)).exit_code == 42


async def test_no_process_outlives_its_job(either_host):
    host = either_host
    neighbour = host.shell(f"{ESCAPE}; sleep 600")
    for ending in ("exit 0", "kill -KILL $PPID; sleep 600", "kill -STOP $PPID"):
        attempt = host.shell(f"{ESCAPE}; {ending}")
        await host.outcome(attempt)
        assert not is_alive(*await host.pids(attempt))
    assert is_alive(*await host.pids(neighbour))


async def test_passing_the_memory_limit_ends_the_whole_job(either_host):
    host = either_host
    child = "import os, time; os.fork() or (x := b'x' * 150_000_000); time.sleep(600)"
    attempt = python(host, child, 60)
    outcome = await host.outcome(attempt)
    assert outcome.reason is Reason.OUT_OF_MEMORY and 60 * 1024 <= outcome.peak_memory_kb < 200 * 1024
    assert "passed its memory limit of 60M" in host.output(attempt)


async def test_processes_that_pass_the_limit_only_together_end_the_job(either_host):
    code = "import os, time; os.fork(); os.fork(); x = os.urandom(30_000_000); time.sleep(600)"
    assert (await either_host.outcome(python(either_host, code, 80))).reason is Reason.OUT_OF_MEMORY


async def test_only_resident_memory_counts_and_shared_pages_count_once(either_host):
    host = either_host
    mapped = python(host, "import mmap, time; m = mmap.mmap(-1, 2**31); time.sleep(0.4)", 60)
    forked = python(
        host, "import os, time; x = b'x' * 50_000_000; os.fork(); os.fork(); time.sleep(0.4)", 120
    )
    unlimited = python(host, "import time; x = b'x' * 80_000_000; time.sleep(0.2)", 20, enforce_memory=False)
    for attempt in (mapped, forked, unlimited):
        await host.printed(attempt)


async def test_peak_memory_is_the_jobs_own(host):
    large = await host.outcome(python(host, "x = b'x' * 100_000_000", 1024))
    small = await host.outcome(host.start("sleep", "0.2"))
    assert 97_000 < large.peak_memory_kb < 120_000 and 0 < small.peak_memory_kb < 4000
    assert 0 < (await host.outcome(host.start("true"))).peak_memory_kb < 4000


async def test_jobs_are_bound_to_cores_of_their_own(tmp_path):
    cores = sorted(os.sched_getaffinity(0))
    need(len(cores) >= 2, "this takes two cores")
    async with ordered_host(tmp_path, cpus=2) as host:
        script = "grep Cpus_allowed_list /proc/self/status | cut -f2; exec sleep 600"
        first, second = [await host.pids(attempt) for attempt in (host.shell(script), host.shell(script))]
        assert first != second and {*first, *second} <= set(cores)
        await host.need_cgroups()
        host.stop(1)
        await host.outcome(1)
        widening = f"import os; os.sched_setaffinity(0, {cores}); print(*os.sched_getaffinity(0))"
        assert await host.pids(python(host, widening, 100)) == first


@pytest.fixture
def devices(tmp_path):
    """Two harmless character devices that stand in for GPUs."""
    paths = [tmp_path / "gpu0", tmp_path / "gpu1"]
    try:
        for path, model in zip(paths, ("/dev/zero", "/dev/full"), strict=True):
            os.mknod(path, stat.S_IFCHR | 0o666, os.stat(model).st_rdev)
            path.open("rb").close()
    except PermissionError:
        need(False, "device files cannot be made here")
    return paths


async def test_each_gpu_goes_to_one_job_and_is_closed_to_the_others(tmp_path, devices):
    gpus = tuple(Gpu(f"GPU-{number}", device=str(path)) for number, path in enumerate(devices))
    opened = "for d in gpu0 gpu1; do head -c0 $d 2>/dev/null && echo $d; done"
    script = f'echo "$CUDA_VISIBLE_DEVICES" $({opened}); sleep 600'
    async with ordered_host(tmp_path, gpus=gpus) as host:
        await host.need_cgroups()
        attempts = [host.shell(script, resources={"gpus": count}) for count in (1, 1, 0)]
        await until(lambda: all(map(host.output, attempts)))
        assert [host.output(attempt).split() for attempt in attempts] == [
            ["GPU-0", "gpu0"],
            ["GPU-1", "gpu1"],
            [],
        ]


def test_a_v2_cgroup_closes_only_the_devices_named(devices):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    unified = [mount[1] for mount in mounts if mount[2] == "cgroup2" and os.access(mount[1], os.W_OK)]
    if not unified:
        need(False, "no v2 hierarchy can be written here")
    group = Path(unified[0], f"broker-test-{os.getpid()}")
    group.mkdir()
    try:
        deny_devices(str(group), [devices[0].stat().st_rdev, os.makedev(195, 7)])
        script = f"echo 0 > {group}/cgroup.procs; for d; do head -c0 $d && echo $d; done"
        opened = subprocess.run(["sh", "-c", script, "sh", *devices], capture_output=True, text=True).stdout
    finally:
        group.rmdir()
    assert opened.split() == [str(devices[1])]


def test_v2_groups_are_made_below_the_delegated_one(tmp_path):
    mountinfo = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
    (tmp_path / "cgroup.controllers").write_text("cpuset cpu io memory pids\n")
    (tmp_path / "cgroup.procs").write_text("")
    group = tmp_path / "b" / "7"
    group.mkdir(parents=True)
    (group / "cpuset.cpus").touch()
    cgroups = locate("b", mountinfo, "0::/system.slice/broker-agent.service\n", str(tmp_path))
    assert isinstance(cgroups, CgroupsV2)
    cgroups.prepare()
    cgroups.enter("7", Confinement("ann", cores=(2, 3), memory_limit_mb=1016), [])
    assert (tmp_path / "b/cgroup.subtree_control").read_text() == "+memory +cpuset"
    written = {path.name: path.read_text() for path in group.iterdir()}
    assert written == {"memory.max": str(2**30), "cpuset.cpus": "2,3", "cgroup.procs": "0"}


def test_v1_groups_are_made_below_the_keepers_own_even_in_a_container():
    mountinfo = "40 39 0:33 /docker/ab /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    cgroups = locate("b", mountinfo, "4:memory:/docker/ab/agent\n", None)
    assert isinstance(cgroups, CgroupsV1) and cgroups.parents == {"memory": "/sys/fs/cgroup/memory/agent/b"}


async def test_a_hung_launch_holds_up_no_other_job_and_no_lease(host, tmp_path):
    os.mkfifo(tmp_path / "hung")  # opening it blocks, as on a dead file server
    host.lease_s = 3
    hung = host.start("true", launch={"stdout": "hung"}, leased=True)
    stubborn = host.shell("trap '' TERM; echo $$; sleep 600", leased=True)
    unleased = host.shell("echo $$; sleep 600")
    host.acknowledges = False
    assert (await host.exit_of(hung)).lease_ended and (await host.exit_of(stubborn)).lease_ended
    assert not is_alive(*await host.pids(stubborn)) and is_alive(*await host.pids(unleased))
