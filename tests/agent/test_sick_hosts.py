"""Hosts that fall ill or die, with a real daemon, Mosquitto and agents."""

import pytest

from tests.support.hosts import is_alive
from tests.support.mosquitto import wait_until
from tests.support.sites import ClusterSite, keepers_of

pytestmark = pytest.mark.xdist_group("sick hosts")

BOTH_HOSTS = ["/host=2/core=1"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, submitter):
    """Host n2 keeps its TMPDIRs in `work/scratch`, and is unhealthy while there is a file `work/ill`."""
    no_delay = '[jobs]\nretry_delay = "0s"\n'
    with ClusterSite(tmp_path_factory.mktemp("site"), submitter, daemon_toml=no_delay) as site:
        make_scratch(site)
        site.agents["n2"].stop()
        site.add_agent(
            "n2",
            f'scratch_dir = "{site.work}/scratch"\n'
            f'health_command = ["sh", "-c", "! cat {site.work}/ill 2>/dev/null"]\n'
            'health_every = "1s"\n',
        )
        yield site


@pytest.fixture
def client(site):
    with site.client() as client:
        wait_until(lambda: [host.state for host in client.hosts()] == ["idle"] * 2, "both hosts are idle")
        yield client


def make_scratch(site):
    (site.work / "scratch").mkdir()
    (site.work / "scratch").chmod(0o1777)


def n2(client):
    return client.hosts()[1]


def started_on(site, client, host, **options):
    """A job that prefers this host, and sleeps only there. Gives its id and its process."""
    line = f'test "$BROKER_HOST" != {host} || {{ echo $$; exec sleep 600; }}'
    job = client.submit(["sh", "-c", line], directory=site.work, rank=f'Name == "{host}"', **options)
    output = site.work / f"broker-{job}.out"
    wait_until(lambda: output.exists() and output.read_text(), "it runs")
    return job, int(output.read_text())


def test_a_host_that_cannot_launch_is_drained_and_its_jobs_go_elsewhere_at_no_cost(site, client):
    on_n2 = {"directory": site.work, "rank": 'Name == "n2"'}
    typos = client.wait_all(client.submit_many([["mistyped"]] * 4, **on_n2, require='Name == "n2"'))
    assert {job.reason for job in typos} == {"launch_failed"} and n2(client).state == "idle"

    (site.work / "scratch").rename(site.work / "unmounted")
    jobs = client.wait_all(client.submit_many([["true"]] * 4, **on_n2), timeout_s=30)
    assert {(job.state, job.hosts) for job in jobs} == {("succeeded", ("n1",))}
    assert n2(client).state == "drained" and f"cannot write in {site.work}/scratch" in n2(client).reason

    make_scratch(site)
    site.broker("resume", "n2", user="admin")
    job = client.wait(client.submit(["true"], **on_n2))
    assert (job.state, job.hosts) == ("succeeded", ("n2",))


def test_a_health_command_closes_its_host_for_as_long_as_it_fails(site, client):
    (site.work / "ill").write_text("fan 2 has stopped")
    wait_until(lambda: "fan 2 has stopped" in (n2(client).reason or ""), "the complaint shows")
    bound = client.submit(["true"], directory=site.work, require='Name == "n2"')
    free = client.submit(["true"], directory=site.work, rank='Name == "n2"')
    assert client.wait(free).hosts == ("n1",) and client.show(bound).state == "pending"
    (site.work / "ill").unlink()
    assert client.wait(bound, timeout_s=30).state == "succeeded"


def test_a_host_declared_lost_ends_its_jobs_or_retries_them_elsewhere(site, client):
    (plain, plain_pid), (retried, retried_pid) = (started_on(site, client, "n2", retries=n) for n in (0, 1))
    assert "in contact" in site.broker("drain", "--lost", "n2", user="admin", check=False).stderr
    site.agents["n2"].stop()
    wait_until(lambda: client.show(plain).out_of_contact, "the host is missed")
    site.broker("drain", "--lost", "n2", user="admin")
    lost, moved = client.wait_all([plain, retried], timeout_s=30)
    assert (lost.state, lost.reason) == ("failed", "host_lost")
    assert (moved.state, moved.hosts) == ("succeeded", ("n1",))
    site.agents["n2"].start()
    wait_until(lambda: not is_alive(plain_pid) and not is_alive(retried_pid), "what was given up is ended")
    site.broker("resume", "n2", user="admin")


def test_losing_one_host_ends_a_job_on_all_of_them(site, client):
    line = "echo $BROKER_HOST $$; exec sleep 600"
    job = client.submit(["sh", "-c", line], directory=site.work, resources=BOTH_HOSTS)
    output = site.work / f"broker-{job}.out"
    wait_until(lambda: output.exists() and output.read_text(), "it runs")
    first, pid = output.read_text().split()
    (other,) = site.agents.keys() - {first}
    site.broker("exec", "--no-input", "--job", job, other, "--", "true")  # so that host holds its part
    for keeper in keepers_of(site.folder):
        if keeper.name() == "broker-keeper" and str(site.folder / other) in keeper.cmdline():
            keeper.kill()
    ended = client.wait(job, timeout_s=30)
    assert (ended.state, ended.reason) == ("failed", "host_lost") and other in ended.message
    assert not is_alive(int(pid))
    assert not any(host.jobs for host in client.hosts())
