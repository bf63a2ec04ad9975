"""Limits, warnings and GPUs, from the command line to the job's processes."""

import sys
from pathlib import Path

from tests.support.mosquitto import wait_until
from tests.support.sites import PersonalSite

HOG = "import time; kept = b'x' * (80 << 20); time.sleep({})"


def test_memory_for_each_cpu_is_multiplied_and_enforced(broker):
    def run(cpus, sleep_s):
        hog = HOG.format(sleep_s)
        return broker.ended(
            broker("submit", "--mem-per-cpu", "40M", "-c", cpus, "--", sys.executable, "-c", hog)
        )

    roomy, tight = run(3, 0), run(1, 60)
    assert (roomy["state"], roomy["memory_mb"]) == ("succeeded", 120)
    assert (tight["reason"], tight["memory_mb"]) == ("out_of_memory", 40)
    assert tight["peak_memory_kb"] >= 40 * 1024


def test_a_time_limit_ends_a_job_unless_an_admin_has_extended_it(broker):
    waits = "touch started; until test -e go; do sleep 0.02; done"
    extended = broker("submit", "--time", "2s", "--", "sh", "-c", waits)
    wait_until(Path("started").exists, "the job to start")
    broker("update", extended, "--time", "1m")
    limited = broker.ended(broker("submit", "--time", "2s", "--", "sleep", 60))
    assert (limited["state"], limited["reason"]) == ("failed", "timeout")
    assert "time limit of 2s" in broker("logs", limited["id"])
    Path("go").touch()
    assert broker.ended(extended)["state"] == "succeeded"


def test_a_warning_and_a_signal_can_go_to_the_steps_alone(broker):
    Path("step.sh").write_text(
        "trap 'touch warned' USR1; trap 'exit 42' USR2; touch ready; while :; do sleep 0.02; done\n"
    )
    line = f"{sys.executable} -m broker_daemon exec -- sh step.sh; exit"
    # The job's own shell has no trap, so either signal would end it.
    job = broker("submit", "--time", "1m", "--signal", "USR1@1h", "--signal-steps", "--", "sh", "-c", line)
    wait_until(Path("ready").exists, "the step to start")
    broker("update", job, "--time", "2m")  # a new limit brings a new warning
    wait_until(Path("warned").exists, "the step to be warned")
    broker("signal", "--steps", "USR2", job)
    assert broker.ended(job)["exit_code"] == 42


def test_listed_gpus_are_advertised_and_never_given_out_twice(tmp_path):
    gpus = 'gpus = [{ id = "a", model = "T4", memory = "16G" }, { id = "b", model = "T4", memory = "16G" }]'
    alone = 'mkdir "$CUDA_VISIBLE_DEVICES" && sleep 0.02 && rmdir "$CUDA_VISIBLE_DEVICES"'
    with PersonalSite(tmp_path, agent_toml=gpus) as site, site.client() as client:
        here = {"directory": site.work, "variables": {"CUDA_VISIBLE_DEVICES": "inherited"}}
        wanted = 'GPUModel == "T4" && GPUMemory == 16384'
        sweep = client.submit(["sh", "-c", alone], array="1-12", gpus=1, require=wanted, **here)
        both, none = (client.submit(["printenv", "CUDA_VISIBLE_DEVICES"], gpus=n, **here) for n in (2, 0))
        assert {job.state for job in client.wait_all([sweep, both, none])} == {"succeeded"}
        assert (sorted(client.output(both).strip().split(b",")), client.output(none)) == ([b"a", b"b"], b"\n")
