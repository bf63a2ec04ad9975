"""Three sites, each with a Mosquitto of its own. Jobs are submitted at `home`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from broker_daemon.client.connection import Connection
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.peers import CALL_GRANTED, GrantCall
from tests.support.mosquitto import wait_until
from tests.support.sites import ClusterSite

pytestmark = pytest.mark.xdist_group("three-sites")
QUIET = "[metrics]\nenabled = false\n"


@pytest.fixture(scope="module")
def sites(tmp_path_factory, submitter):
    folder = tmp_path_factory.mktemp("sites")
    lending = f'{QUIET}[delegation]\ndisclose = ["size"]\n[peers.home]\nusers.{submitter} = "{submitter}"\n'

    def start(name, cpus, settings):
        return exits.enter_context(ClusterSite(folder / name, submitter, [name], cpus, settings, name=name))

    with ExitStack() as exits:
        with ThreadPoolExecutor() as pool:
            east, west = pool.map(start, ["east", "west"], [2, 4], [lending] * 2)
        logins = [
            f'peers.{peer.name}.login = "{peer.mosquitto.login("site.home").file}"\n' for peer in (east, west)
        ]
        home = start("home", 1, "".join(logins) + QUIET)
        client = exits.enter_context(home.client())
        wait_until(lambda: [peer.state for peer in client.sites()] == ["up", "up"], "both peers answer")
        yield SimpleNamespace(home=home, east=east, west=west, client=client)


def test_a_burst_spills_over_each_job_runs_once_and_an_unmarked_one_stays(sites):
    client, work = sites.client, sites.home.work
    script = "echo $BROKER_JOB_ID >> ran; until [ -e go ]; do sleep 0.05; done"
    place = {"directory": work, "stdout": "/dev/null"}
    marked = client.submit_many([["sh", "-c", script]] * 30, sites="any", **place)
    unmarked = client.submit_many([["sh", "-c", script]] * 5, **place)
    wait_until(
        lambda: (work / "ran").exists() and len((work / "ran").read_text().split()) == 7, "all cores work"
    )
    (work / "go").touch()
    jobs = {job.id: job for job in client.wait_all([*marked, *unmarked], timeout_s=60)}
    assert {job.state for job in jobs.values()} == {"succeeded"}
    assert sorted((work / "ran").read_text().split()) == sorted(jobs)
    assert {jobs[each].site for each in marked} == {None, "east", "west"}
    assert {jobs[each].site for each in unmarked} == {None}
    for ours in client.sites():
        with getattr(sites, ours.name).client() as there:
            [theirs] = there.sites()
        assert (ours.delegated, ours.borrowed_core_s) == (theirs.foreign, theirs.lent_core_s)


def test_an_unmapped_user_is_refused_and_told_why(sites):
    with sites.home.client("admin") as stranger:
        job = stranger.submit(["true"], cpus=2, sites="east")
        wait_until(lambda: "has no account at east" in str(stranger.why(job).reasons), "east declines")
        stranger.cancel([job])
        assert stranger.wait(job, timeout_s=30).site is None


def test_the_commands_work_from_the_origin(sites):
    home, client = sites.home, sites.client
    command = ["sh", "-c", "echo I am $BROKER_JOB_ID; exec sleep 100"]
    job = home.broker("submit", "--site", "west", "--cpus", 4, "--", *command).stdout.strip()
    wait_until(lambda: client.show(job).hosts and client.output(job), "the job has written")
    assert home.broker("logs", job).stdout == f"I am {job}\n"
    shown = home.json("show", job)
    assert (shown["state"], shown["provenance"]) == ("delegated", ["home", "west"])
    assert shown["stdout"] == f"broker-{job}.home.out" and (home.work / shown["stdout"]).exists()
    assert "runs at site west" in str(client.why(job).reasons)
    with sites.west.client() as there:
        [guest] = there.jobs(states=["running"])
    assert f"job {job} of {home.user} at home" in sites.west.broker("show", guest.id).stdout
    client.cancel([job])
    assert client.wait(job, timeout_s=30).state == "cancelled"
    assert "core-h" in home.broker("sites").stdout


def test_a_missing_directory_is_the_cause(sites):
    job = sites.client.wait(
        sites.client.submit(["true"], cpus=4, sites="any", directory="/no/such"), timeout_s=30
    )
    assert (job.state, job.reason) == ("failed", "launch_failed")
    assert "At site west" in job.message and "/no/such" in job.message


async def test_an_origin_reaches_only_the_job_of_the_grant_that_it_names(sites):
    east = sites.east
    async with east.async_client() as there, sites.home.async_client() as here:
        local = await there.submit(["true"], directory=east.work)
        await here.wait(await here.submit(["true"], cpus=2, sites="east", directory=east.work), timeout_s=30)
    connection = Connection.to_site(east.mosquitto.login("site.home"))
    try:
        for job_id in (local, int(local) + 1):
            with pytest.raises(BrokerError, match="did not come with that grant"):
                await connection.call(CALL_GRANTED, GrantCall(job_id, {"type": "read_output"}, number=1))
    finally:
        await connection.close()


def test_the_doctor_tries_each_peer(sites):
    sites.east.mosquitto.kill()
    done = sites.home.broker("doctor", "--config", sites.home.daemon_file, check=False)
    sites.east.mosquitto.start()
    east, west = [line for line in done.stdout.splitlines() if " peer " in line]
    assert east.startswith("problem") and "east" in east
    assert west.startswith("ok") and "west" in west
