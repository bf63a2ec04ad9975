"""What becomes of jobs when the agent or the keeper goes away, or the disk fills."""

import os
import subprocess

import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Reason
from tests.support.hosts import OrderedHost, is_alive, ordered_host, until
from tests.support.needs import need


async def test_a_job_that_ends_while_no_agent_runs_keeps_its_exit_code(host, tmp_path):
    attempt = host.shell("echo $$; until [ -e go ]; do sleep 0.01; done; exit 9")
    await host.pids(attempt)
    keeper, journal = host.keeper(), host.report.journal
    await host.stop_agent()
    assert host.report.leaving
    await host.start_agent()
    assert host.keeper() == keeper and [each.attempt for each in host.report.running] == [attempt]
    await host.stop_agent()
    (tmp_path / "go").touch()
    await until(lambda: not is_alive(keeper.pid))
    await host.start_agent()
    assert (await host.outcome(attempt)).exit_code == 9 and host.report.journal == journal


@pytest.mark.parametrize("shepherds_too", [False, True])
async def test_after_a_keepers_death_its_jobs_are_ended_and_reported_lost(either_host, shepherds_too):
    host = either_host
    attempt = host.shell("touch $TMPDIR/file; env -i setsid sleep 600 & echo $$ $!; wait")
    pids, keeper = await host.pids(attempt), host.keeper()
    doomed = [keeper, *(keeper.children() if shepherds_too else ())]
    for process in doomed:
        process.suspend()
    for process in reversed(doomed):
        process.kill()
    assert (await host.outcome(attempt)).reason is Reason.HOST_LOST
    assert not any(map(is_alive, pids))
    await until(lambda: not os.listdir(host.scratch))
    assert await host.printed(host.start("echo", "again")) == "again\n"


async def test_a_second_agent_on_the_folder_is_refused(host, tmp_path):
    with pytest.raises(BrokerError, match="Another agent"):
        await OrderedHost(tmp_path).start_agent()


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True
    ).returncode:
        need(False, "file systems cannot be mounted here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


async def test_on_a_full_disk_nothing_starts_unjournalled_and_exits_are_kept(tmp_path, small_disk):
    async with ordered_host(tmp_path, state_dir=small_disk / "agent") as host:
        subprocess.run(["cp", "/dev/zero", small_disk / "filler"], capture_output=True)
        refused = await host.exit_of(host.start("touch", "ran"))
        assert refused.host_fault and "No space left" in refused.outcome.message
        assert not (tmp_path / "ran").exists()
        (small_disk / "filler").unlink()
        host.acknowledges = False
        attempt = host.shell(f"cp /dev/zero {small_disk}/filler; exit 5")
        await host.outcome(attempt)
        host.exits.clear()
        host.keeper().kill()
        assert (await host.outcome(attempt)).exit_code == 5
