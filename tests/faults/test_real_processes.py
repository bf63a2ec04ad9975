import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from broker_daemon.client import Client
from broker_daemon.model.errors import BrokerError
from tests.support.machines import need_machines
from tests.support.needs import REPOSITORY, need
from tests.support.sites import ClusterSite


def test_jobs_survive_kills_and_a_cut_network():
    need_machines()
    need(shutil.which("nft"), "nftables is not installed")
    command = [sys.executable, "-m", "benchmarks.chaos", "--jobs", "200", "--seconds", "1", "--short-cut"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "202 jobs" in done.stdout


@contextmanager
def small_disk(folder):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "none", folder]
    need(subprocess.run(mount, capture_output=True).returncode == 0, "only root can mount a small disk")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))


def test_a_full_disk_acknowledges_nothing_unstored_and_the_site_recovers(tmp_path, submitter):
    with small_disk(tmp_path / "state") as disk, ClusterSite(tmp_path, submitter, hosts=("n1",)) as site:
        place = {"directory": site.work, "stdout": "/dev/null"}
        script = "echo ran >> record; until [ -e go ]; do sleep 0.05; done"
        with site.client() as client:
            acknowledged = [client.submit(["sh", "-c", script], **place)]
        fill(disk)
        with Client(site.config(), patience_s=1) as client, pytest.raises(BrokerError):
            for _ in range(1000):  # the log may have a little room of its own left
                acknowledged.append(client.submit(["true"], **place))
        assert site.daemon.process.wait(30) == 1
        assert "disk is full" in site.daemon.log.read_text()

        (site.work / "go").touch()
        site.daemon.start(wait=False)  # as systemd would
        assert site.daemon.process.wait(30) == 1
        assert "Traceback" not in site.daemon.log.read_text()

        (disk / "ballast").unlink()
        site.daemon.start()
        with site.client() as client:
            acknowledged.append(client.submit(["true"], **place))
            assert {job.state for job in client.wait_all(acknowledged, timeout_s=60)} == {"succeeded"}
        assert (site.work / "record").read_text() == "ran\n"
