"""Becoming the job's user, inside the job's limits. Nothing that the job chose is touched until then."""

import os
import pwd
import resource
from contextlib import suppress

from msgspec import Struct

from broker_daemon.agent import processes
from broker_daemon.agent.cgroups import MemoryGauge
from broker_daemon.agent.messages import Confinement, Setup
from broker_daemon.agent.shepherd.failure import LaunchError
from broker_daemon.agent.shepherd.surroundings import Surroundings
from broker_daemon.model.spelling import quoted

NOBODY = 65534
UNLIMITED = resource.RLIM_INFINITY
# The soft limits of an ordinary login. A job may raise each as far as the hard limit.
LOGIN_RLIMITS = {"core": 0, "nofile": 1024, "stack": 8 * 2**20} | dict.fromkeys(
    ("as", "cpu", "data", "fsize", "rss"), UNLIMITED
)
# These guard the machine and are sized to it, so a job gets the hard limit.
MACHINE_RLIMITS = (resource.RLIMIT_NPROC, resource.RLIMIT_MEMLOCK)


class Account(Struct, frozen=True):
    name: str
    home: bytes
    shell: bytes


def settle_in(confinement: Confinement, surroundings: Surroundings) -> tuple[Account, MemoryGauge | None]:
    setup = surroundings.setup
    entry = _permitted_entry(confinement.user, setup)
    try:
        gauge = _confine(confinement, surroundings) if confinement.runs_jobs else None
        if entry.pw_uid != os.getuid():
            os.initgroups(entry.pw_name, entry.pw_gid)
            os.setresgid(entry.pw_gid, entry.pw_gid, entry.pw_gid)
            os.setresuid(entry.pw_uid, entry.pw_uid, entry.pw_uid)
            processes.forbid_inspection()  # the keeper's memory held other users' jobs
    except OSError as error:
        raise LaunchError(f"{setup.host} cannot confine jobs: {error}", host_fault=True) from None
    return Account(entry.pw_name, os.fsencode(entry.pw_dir), os.fsencode(entry.pw_shell)), gauge


def _permitted_entry(user: str, setup: Setup) -> pwd.struct_passwd:
    own_uid = os.getuid()
    if setup.single_user:
        try:
            return pwd.getpwuid(own_uid)
        except KeyError:  # as in many containers
            return pwd.struct_passwd((user, "", own_uid, os.getgid(), "", os.getenv("HOME", "/"), "/bin/sh"))
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise LaunchError(f"{setup.host} has no account named {quoted(user)}") from None
    if own_uid != 0 and entry.pw_uid != own_uid:
        raise LaunchError(f"the agent of {setup.host} is not root, so it runs only its own user's jobs")
    if own_uid == 0 and (entry.pw_uid < max(setup.min_uid, 1) or entry.pw_uid == NOBODY):
        raise LaunchError(f"{setup.host} runs no job as {user}, a system account (uid {entry.pw_uid})")
    return entry


def _confine(confinement: Confinement, surroundings: Surroundings) -> MemoryGauge | None:
    setup, cgroups, gauge = surroundings.setup, surroundings.cgroups, None
    if cgroups:
        closed = [path for gpu, path in setup.gpu_devices.items() if gpu not in confinement.gpus]
        cgroups.enter(str(os.getpid()), confinement, closed)
        gauge = cgroups.gauge(str(os.getpid()))
    if confinement.cores:
        os.sched_setaffinity(0, confinement.cores)
    for kind in MACHINE_RLIMITS:
        _set_rlimit(kind, resource.getrlimit(kind)[1])
    for name, soft in (LOGIN_RLIMITS | setup.rlimits).items():
        _set_rlimit(getattr(resource, f"RLIMIT_{name.upper()}"), soft)
    # A service's shelter from the kernel's OOM killer is not for its jobs.
    if int(processes.read_proc("self/oom_score_adj") or 0) < 0:
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("0")
    return gauge


def _set_rlimit(kind: int, soft: int) -> None:
    hard = resource.getrlimit(kind)[1]
    if hard == UNLIMITED or (soft != UNLIMITED and soft <= hard):
        resource.setrlimit(kind, (soft, hard))
        return
    try:
        resource.setrlimit(kind, (soft, soft))
    except (ValueError, OSError):  # only root may raise a hard limit
        resource.setrlimit(kind, (hard, hard))
