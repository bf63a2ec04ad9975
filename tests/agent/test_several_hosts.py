"""Jobs across two real agents, which run as root and change to the job's user."""

import json
import os
import pwd
import shlex
import shutil
import socket
import sys

import pytest

from tests.support.hosts import is_alive
from tests.support.mosquitto import wait_until
from tests.support.needs import need, need_our_python
from tests.support.sites import BROKER, ClusterSite, unix_user

pytestmark = pytest.mark.xdist_group("several hosts")

MPI_PROGRAM = """
import os
from ctypes import CDLL, RTLD_GLOBAL, byref, c_char, c_int

mpi = CDLL("libmpi.so.40", RTLD_GLOBAL)
names = ("comm_world", "int", "op_sum")
world, integer, add = (byref(c_char.in_dll(mpi, f"ompi_mpi_{name}")) for name in names)
rank, total = c_int(), c_int()
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, byref(rank))
mpi.MPI_Allreduce(byref(rank), byref(total), 1, integer, add, world)
os.write(1, f"{os.environ['BROKER_HOST']} {total.value}\\n".encode())
mpi.MPI_Finalize()
"""
BOTH_HOSTS = ["/host=2/core=2"]
EXEC = shlex.join([*BROKER, "exec"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with unix_user() as user, ClusterSite(tmp_path_factory.mktemp("site"), user) as site:
        yield site


@pytest.fixture
def client(site):
    with site.client() as client:
        yield client


def run_on_both(site, client, script):
    job = client.submit(
        ["sh", "-ec", script], directory=site.work, resources=BOTH_HOSTS, clean_environment=True
    )
    return job, site.work / f"broker-{job}.out"


def test_exec_runs_on_the_other_host_through_restarts_and_all_ends_with_the_job(site, client):
    need_our_python(site.user)
    remote = (
        "sleep 600 >/dev/null 2>&1 & echo $BROKER_HOST $(id -un) $!; until [ -e go ]; do sleep 0.02; done"
    )
    script = (
        f"uniq -c $BROKER_HOSTFILE; {EXEC} $(tail -1 $BROKER_HOSTFILE) -- sh -c '{remote}; echo done; exit 6'"
    )
    job, output = run_on_both(site, client, script)
    wait_until(lambda: output.exists() and output.read_text().count("\n") == 3, "the remote command runs")
    first, second, (remote_host, user, pid) = map(str.split, output.read_text().splitlines())
    assert sorted([first, second]) == [["2", "n1"], ["2", "n2"]] and (remote_host, user) == (
        second[1],
        site.user,
    )
    for service in (site.daemon, *site.agents.values()):
        service.kill()
    (site.work / "go").touch()
    for service in (*site.agents.values(), site.daemon):
        service.start()
    assert client.wait(job).exit_code == 6 and output.read_text().endswith("done\n")
    assert not is_alive(int(pid))


def test_the_local_socket_serves_only_the_jobs_own_user_and_hosts(site, client):
    job = client.submit(
        ["sh", "-c", "echo $BROKER_AGENT_SOCKET $BROKER_HOST; sleep 600"], directory=site.work
    )
    output = site.work / f"broker-{job}.out"
    wait_until(lambda: output.exists() and output.read_text(), "it runs")
    name, own_host = output.read_text().split()

    def ask(uid, host):
        with socket.socket(socket.AF_UNIX) as peer:
            os.seteuid(uid)
            try:
                peer.connect(f"\0{name}")
            finally:
                os.seteuid(0)
            peer.sendall(
                json.dumps({"id": job, "host": host, "call": {"type": "keep_alive"}}).encode() + b"\n"
            )
            return json.loads(peer.makefile().readline())

    uid, (other_host,) = pwd.getpwnam(site.user).pw_uid, site.agents.keys() - {own_host}
    assert ask(uid, own_host) == {"result": {}}
    assert ask(uid + 1, own_host)["error"]["code"] == ask(uid, other_host)["error"]["code"] == "forbidden"
    client.cancel(job)


def test_logs_reads_only_what_the_jobs_user_may(site, client):
    (secret := site.folder / "secret").write_text("root's")
    job = client.submit(["ln", "-sf", secret, "swapped"], directory=site.work, stdout="swapped")
    assert client.wait(job).state == "succeeded"
    assert "Permission denied" in site.broker("logs", job, check=False).stderr


def test_mpirun_spans_two_agents_with_no_flags_and_no_ssh(site, client):
    need(shutil.which("mpirun"), "Open MPI is not installed")
    need_our_python(site.user)
    (site.work / "sum.py").write_text(MPI_PROGRAM)
    # Open MPI names its shared memory after the machine, and here two hosts are one machine.
    over_loopback = "export OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo"
    job, output = run_on_both(site, client, f"{over_loopback}; mpirun {sys.executable} sum.py")
    assert client.wait(job, timeout_s=60).state == "succeeded", output.read_text()
    # Open MPI races with its own child to set a process group, and warns when it loses.
    lines = [line for line in output.read_text().splitlines() if "plm:rsh: Warning: setpgid" not in line]
    assert sorted(lines) == ["n1 6", "n1 6", "n2 6", "n2 6"]
