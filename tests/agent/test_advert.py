"""The host's ad, its settings and its health."""

import os
import shutil
import sys
from types import SimpleNamespace

import pynvml
import pytest

from broker_daemon.agent.advert import describe_host
from broker_daemon.agent.hardware import find_gpus, survey
from broker_daemon.agent.health import check_health
from broker_daemon.classad import ad_from_json, evaluate_attribute
from broker_daemon.config.agent import AgentSettings, Gpu, load_agent_settings
from broker_daemon.model.errors import BrokerError
from tests.support.hosts import ordered_host, until
from tests.support.sites import ME

SETTINGS = """
state_dir = "state"
memory = "8G"
requirements = "TARGET.RequestCpus <= 4"
gpus = ["0", { id = "1", model = "A100", memory = "40G", capability = 8.0 }]

[resources]
FPGAs = 2

[attributes]
Switch = "s1"
Big = "/Expr(Memory > 4096)/"
"""


def ad_of(tmp_path, text, single_user=True):
    (tmp_path / "agent.toml").write_text(text)
    settings = load_agent_settings(tmp_path / "agent.toml")
    return describe_host("n1", settings, survey(settings), single_user=single_user)


def test_the_ad_holds_what_the_settings_say(tmp_path):
    ad = ad_of(tmp_path, SETTINGS)
    assert ad["MachineResources"] == "Cpus Memory GPUs FPGAs"
    assert [ad[key] for key in ("Memory", "GPUs", "FPGAs", "GPUMemory", "Switch")] == [
        8192,
        2,
        2,
        40960,
        "s1",
    ]
    assert evaluate_attribute("big", ad_from_json(ad), None, now_s=0) is True
    assert load_agent_settings(tmp_path / "agent.toml").state_dir == tmp_path / "state"


def test_by_default_it_offers_the_real_cores_and_keeps_memory_for_the_system(tmp_path):
    ad = ad_of(tmp_path, "gpus = []")
    assert ad["Cpus"] == len(os.sched_getaffinity(0)) and 0.7 < ad["Memory"] / ad["TotalMemory"] < 1


def test_an_agent_that_is_not_root_takes_only_its_own_users_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: 1234)
    monkeypatch.setattr("pwd.getpwuid", lambda uid: SimpleNamespace(pw_name=ME))
    ad = ad_from_json(ad_of(tmp_path, "", single_user=False))
    verdicts = [evaluate_attribute("requirements", ad, {"owner": user}, now_s=0) for user in (ME, "other")]
    assert verdicts == [True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cpu = 4", "Did you mean 'cpus'"),
        ('memory = "lots"', "not a size"),
        ('gpus = ["0", "0"]', "twice"),
        ('gpus = ["0,1"]', "not the id of one GPU"),
        ('gpus = [{ id = "0", memory = "much" }]', "not a size"),
        ('requirements = "a >"', "requirements"),
        ('health_every = "0s"', "at least one second"),
        ("[attributes]\ncpus = 4", "sets cpus itself"),
        ('[resources]\n"a b" = 1', "cannot name"),
        ("[attributes]\nBought = 2024-01-31", "Bought"),
        ("[rlimits]\nfiles = 4", "files"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    with pytest.raises(BrokerError, match=cause):
        ad_of(tmp_path, text)


def test_gpus_are_found_through_nvml_and_a_broken_one_is_left_out(monkeypatch):
    def handle(index):
        if index == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return index

    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": handle,
        "nvmlDeviceGetUUID": lambda _: "GPU-ab",
        "nvmlDeviceGetName": lambda _: "NVIDIA L4",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=2**34),
        "nvmlDeviceGetMinorNumber": lambda _: 3,
        "nvmlDeviceGetCudaComputeCapability": lambda _: (8, 9),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setattr("ctypes.CDLL", lambda name: None)
    assert find_gpus() == [Gpu("GPU-ab", "NVIDIA L4", 16384, 8.9, "/dev/nvidia3")]


def test_more_cpus_than_cores_are_not_bound():
    assert survey(AgentSettings(cpus=10_000, gpus=())).cores == ()


async def test_the_ad_is_renewed_by_merging_and_health_is_reported(tmp_path):
    (sick := tmp_path / "sick").write_text("scratch is\nfull\n")
    command = ("sh", "-c", f"! cat {sick} 2>/dev/null")
    async with ordered_host(tmp_path, health_command=command, health_every=1, advertise_every=1) as host:
        assert host.report.unhealthy == "scratch is full"
        sick.unlink()
        await until(lambda: host.report.unhealthy is None and len(host.ads) > 2)
    (first_verb, first), *renewals = host.ads
    assert first_verb == "update" and first["Cpus"] == 16
    assert all(verb == "merge" and "Cpus" not in ad for verb, ad in renewals)


async def test_a_health_command_that_hangs_or_is_missing_is_a_complaint():
    assert "did not finish" in await check_health(["sleep", "600"], patience_s=0.05)
    assert "cannot run" in await check_health(["/no/such"])
    assert await check_health([sys.executable, "-S", "-c", "raise SystemExit(3)"]) == (
        "the health command failed with status 3"
    )


async def test_the_free_space_of_the_scratch_folder_is_advertised(host):
    await until(lambda: host.ads)
    assert host.ads[0][1]["Disk"] == pytest.approx(shutil.disk_usage(host.scratch).free / 1024, rel=0.2)
