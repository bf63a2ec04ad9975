"""Settings that are wrong, or that no longer suit the jobs, and policies that fail."""

import gc
import weakref

import pytest

from broker_daemon.config.daemon import load_daemon_config
from broker_daemon.model.errors import BrokerError
from tests.support.daemons import wired_daemon, write_settings

LIMIT = '[policies]\nacceptance = [{policy = "time_limit", longest = "1h"}]\n'
FAULTY = """
class Raising:
    def __init__(self, at_once=False):
        if at_once:
            raise KeyError("at once")

    def __getattr__(self, name):
        return lambda *_: 1 / 0

class Mute:
    def __getattr__(self, name):
        return lambda *_: None
"""
BAD = [
    "[jobs",
    '[planner]\ndefault_queue = "none"',
    '[planner.queues.short]\nwhere = "Cpus >"',
    '[planner.queues.short]\nmax_time = "soon"',
    '[reservations]\nhorizon = "far"',
    '[peers."a/b"]',
    '[policies]\ntransfer = [{policy = "expression", allow = "1 +"}]',
    '[policies]\norder = {policy = "raising", at_once = true}',
]
BAD_HERE = ['[peers.lyon]\nlogin = "missing.toml"', '[peers.lyon]\nusers = {ann = "admin"}']


@pytest.fixture
def faulty_policies(tmp_path, monkeypatch):
    (tmp_path / "faulty_policies.py").write_text(FAULTY)
    metadata = tmp_path / "faulty-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    points = "raising = faulty_policies:Raising\nmute = faulty_policies:Mute\n"
    (metadata / "entry_points.txt").write_text(
        "".join(f"[broker_daemon.{kind}]\n{points}" for kind in ("acceptance", "order"))
    )
    monkeypatch.syspath_prepend(tmp_path)


async def test_no_bad_file_replaces_the_settings(tmp_path, faulty_policies, caplog):
    async with wired_daemon(tmp_path, LIMIT) as wire:
        for settings in BAD + BAD_HERE:
            caplog.clear()
            await wire.reload(settings)
            assert ("Kept the old" in caplog.text, "Traceback" in caplog.text) == (True, False), settings
            assert "time_limit" in str(await wire.ask("user.ann", "jobs/offer", command=["x"], time="2h"))


@pytest.mark.parametrize("settings", BAD)
def test_reading_the_file_finds_what_is_wrong_in_it(tmp_path, faulty_policies, settings):
    write_settings(tmp_path, settings)
    with pytest.raises(BrokerError, match=r"daemon\.toml"):
        load_daemon_config(tmp_path / "daemon.toml")


async def test_jobs_outlast_the_queue_counter_and_environment_that_they_name(tmp_path):
    settings = (
        "[planner]\ncounters = {licence = 2}\n[planner.queues.short]\n[planner.parallel_environments.mpi]"
    )
    wants = [{"queue": "short"}, {"assets": {"licence": 1}}, {"parallel_environment": "mpi"}]
    async with wired_daemon(tmp_path, settings) as wire:
        await wire.join("n1")
        for cpus in (1, 4):
            for each in wants:
                await wire.result("user.ann", "jobs/offer", command=["x"], cpus=cpus, **each)
        await wire.reload("")
        exits = [
            {"attempt": each, "outcome": {"reason": "exit", "exit_code": 0}} for each in wire.attempts("n1")
        ]
        await wire.report("n1", exits=exits)
        for job, missing in ((4, "short"), (5, "licence"), (6, "mpi")):
            assert missing in str((await wire.result("user.ann", "jobs/why", id=job))["reasons"])
        assert (await wire.result("user.ann", "jobs/cancel"))["changed"] == 3


async def test_a_reload_frees_the_old_core(tmp_path):
    async with wired_daemon(tmp_path) as wire:
        old = weakref.ref(wire.daemon.site)
        gc.freeze()  # as the daemon's process does
        await wire.reload(LIMIT)
        gc.unfreeze()
        assert old() is None


@pytest.mark.parametrize("name", ["raising", "mute"])
async def test_a_failing_policy_stops_nothing(tmp_path, faulty_policies, caplog, name):
    async with wired_daemon(tmp_path, f'[policies]\norder = "{name}"') as wire:
        await wire.join("n1")
        for user in ("ann", "bob", "cid"):
            await wire.result(f"user.{user}", "jobs/offer", command=["x"], cpus=4)
        await wire.report("n1", exits=[{"attempt": wire.attempts("n1")[0], "outcome": {"reason": "timeout"}}])
        assert len(wire.attempts("n1")) == 2
        assert caplog.text.count(f"policy {name} failed in key") == 1
        await wire.reload(f'[policies]\nacceptance = ["{name}"]')
        refusal = (await wire.ask("user.ann", "jobs/offer", command=["x"]))["error"]["message"]
        assert f"policy {name}: The policy has failed" in refusal
