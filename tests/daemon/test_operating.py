"""Reloading, backing up and restoring a real site."""

import subprocess

import pytest

from broker_daemon.model.errors import BrokerError
from tests.support.mosquitto import wait_until
from tests.support.sites import BROKER, PersonalSite

LIMIT = '[policies]\nacceptance = [{policy = "time_limit", longest = "1h"}]\n'


def test_sighup_reloads_policies_and_a_bad_file_leaves_the_old_ones(tmp_path):
    with PersonalSite(tmp_path) as site, site.client() as client:
        options = {"directory": site.work, "time": "2h"}
        running = client.submit(["sh", "-c", "until [ -e go ]; do sleep 0.02; done"], **options)
        for text, logged in ((LIMIT, "Reloaded"), (LIMIT.replace("acceptance", "aceptance"), "'acceptance'")):
            (site.home / "daemon.toml").write_text(text)
            site.up.reload()
            site.up.wait_for_log(logged)
            with pytest.raises(BrokerError, match="policy time_limit"):
                client.submit(["true"], **options)
        (site.work / "go").touch()
        assert client.wait(running).state == "succeeded"
        assert client.wait(client.submit(["true"], directory=site.work, time="1m")).state == "succeeded"


def test_a_restored_backup_runs_nothing_twice(tmp_path):
    def offline(*words):
        return subprocess.run(
            [*BROKER, *words, tmp_path / "copy.db", "--dir", site.home], capture_output=True
        )

    def submit(gate, **options):
        script = f"echo $BROKER_JOB_ID >> started; until [ -e {gate} ]; do sleep 0.02; done"
        return client.submit(["sh", "-c", script], directory=site.work, **options)

    def started():
        return sorted((site.work / "started").read_text().split())

    with PersonalSite(tmp_path) as site, site.client() as client:
        (site.work / "started").touch()
        still_running, ended_since = submit("last"), submit("first")
        started_since, ran_since = submit("last", hold=True), submit("first", hold=True)
        assert offline("backup").returncode == 0
        (site.work / "first").touch()
        client.release([started_since, ran_since])
        unknown = submit("last")
        client.wait_all([ended_since, ran_since])
        wait_until(lambda: len(started()) == 5, "all have started")
        assert b"is using" in offline("restore").stderr
        site.up.kill()
        assert offline("restore").returncode == 0
        site.up.start()
        states = {job.id: job.state for job in client.jobs()}
        assert states == {
            still_running: "running",
            ended_since: "held",
            started_since: "running",
            ran_since: "held",
        }
        assert client.hosts()[0].jobs == 3
        (site.work / "last").touch()
        newer = submit("last")
        assert int(newer) > int(unknown)
        assert {job.state for job in client.wait_all([still_running, started_since, newer])} == {"succeeded"}
        assert started() == sorted([*states, unknown, newer])


def test_a_second_daemon_is_refused(personal_site):
    second = subprocess.run([*BROKER, "up", "--dir", personal_site.home], capture_output=True, text=True)
    assert (second.returncode, "is using" in second.stderr) == (1, True)
