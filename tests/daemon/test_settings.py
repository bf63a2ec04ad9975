import pytest

from broker_daemon.config.daemon import load_daemon_config
from broker_daemon.model.errors import BrokerError
from tests.support.scenario import Scenario

PLUGIN = """
from broker_daemon.policies.verdicts import Allow, Reject

class Narrow:
    def __init__(self, cpus):
        self.cpus = cpus

    def check(self, job, site):
        return Reject("too wide") if job.needs.cpus > self.cpus else Allow()
"""


def load(tmp_path, text):
    (tmp_path / "daemon.toml").write_text(text)
    return load_daemon_config(tmp_path / "daemon.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("admin = []", "Did you mean 'admins'"),
        ("admins = 3", "admins"),
        ('[jobs]\nleese = "1h"', "'jobs.leese'. Did you mean 'lease'"),
        ('[jobs]\nlease = "1s"', "at least 20s"),
        ('keep_history = "ever"', "not a duration"),
        ('[policies]\nacceptance = ["fit"]', "Did you mean 'fits'"),
        ('[policies]\nacceptance = [{policy = "queue_limit", max_job = 1}]', "Did you mean 'max_jobs'"),
        ('[policies]\nacceptance = ["time_limit"]', "longest"),
        ("[policies]\nacceptance = [{max_jobs = 1}]", "needs a key"),
        ('[policies]\norder = "fifo"', "no order policy"),
    ],
)
def test_a_wrong_key_is_named(tmp_path, text, cause):
    with pytest.raises(BrokerError, match=cause):
        load(tmp_path, text)


def test_another_package_adds_a_policy_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "narrow_policy.py").write_text(PLUGIN)
    metadata = tmp_path / "narrow-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: narrow\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[broker_daemon.acceptance]\nnarrow = narrow_policy:Narrow\n")
    monkeypatch.syspath_prepend(tmp_path)
    config = load(tmp_path, '[policies]\nacceptance = [{policy = "narrow", cpus = 2}]')
    world = Scenario(chains=config.site_settings("lab").chains)
    assert world.submit(cpus=2) == "1"
    with pytest.raises(BrokerError, match="policy narrow: too wide"):
        world.submit(cpus=3)
