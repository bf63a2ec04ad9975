"""SIGKILL in the middle of 1,000 jobs loses none, and runs none twice."""

import pytest

from tests.support.mosquitto import wait_until
from tests.support.sites import ClusterSite, PersonalSite

JOBS = 1000
APPEND_ID = ["sh", "-c", "echo $BROKER_JOB_ID >> ids"]


def ids_in(site):
    path = site.work / "ids"
    return path.read_text().split() if path.exists() else []


def survive(site, outages):
    """Each outage is a `kill` and a `start`. A job that ends during one keeps its exit code."""
    options = {"directory": site.work, "stdout": "/dev/null"}
    with site.client() as client:
        enders = []
        for number in range(len(outages)):
            script = f"touch on{number}; until [ -e off{number} ]; do sleep 0.02; done; touch done{number}"
            enders.append(client.submit(["sh", "-c", f"{script}; exit {40 + number}"], **options))
            wait_until((site.work / f"on{number}").exists, "the job runs")
        jobs = client.submit_many([APPEND_ID] * JOBS, **options)
        for number, victims in enumerate(outages):
            before = len(ids_in(site))
            wait_until(lambda: len(ids_in(site)) > before + 50, "more jobs have run")  # noqa: B023
            for victim in victims:
                victim.kill()
            assert len(ids_in(site)) < JOBS, "the outage came too late to test anything"
            (site.work / f"off{number}").touch()
            wait_until((site.work / f"done{number}").exists, "the job ends during the outage")
            for victim in victims:
                victim.start()
        assert {job.state for job in client.wait_all(jobs, timeout_s=120)} == {"succeeded"}
        assert [job.exit_code for job in client.wait_all(enders)] == [40 + n for n in range(len(outages))]
    assert sorted(ids_in(site)) == sorted(jobs)


def test_killing_broker_up(tmp_path):
    with PersonalSite(tmp_path, cpus=6) as site:
        survive(site, [[site.up], [site.up]])


def test_killing_the_daemon_then_the_server_then_the_agents(tmp_path, submitter):
    with ClusterSite(tmp_path, submitter, cpus=4) as site:
        survive(site, [[site.daemon], [site.mosquitto], list(site.agents.values())])


@pytest.mark.parametrize("kind", ["personal", "cluster"])
def test_a_clean_stop_leaves_jobs_running_and_commands_say_so(tmp_path, submitter, kind):
    with (
        PersonalSite(tmp_path)
        if kind == "personal"
        else ClusterSite(tmp_path, submitter, hosts=["n1"]) as site
    ):
        job = site.broker(
            "submit", "--", "sh", "-c", "touch on; until [ -e off ]; do sleep 0.02; done"
        ).stdout
        wait_until((site.work / "on").exists, "the job runs")
        assert site.daemon.stop() == 0
        refused = site.broker("jobs", check=False)
        assert refused.returncode == 1
        assert ("not running" if kind == "personal" else "daemon") in refused.stderr
        assert "Traceback" not in refused.stderr + site.daemon.log.read_text()
        site.daemon.start()
        assert site.json("show", job.strip())["state"] == "running"
        (site.work / "off").touch()
        site.broker("wait", job.strip())
