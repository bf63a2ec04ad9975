"""Unmodified workflow tools, from the `workflows` extra, on a site of their own."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.support.mosquitto import wait_until
from tests.support.needs import need
from tests.support.sites import PersonalSite

pytestmark = pytest.mark.xdist_group("workflows")

SNAKEFILE = """
rule total:
    input: "a.txt"
    output: "total.txt"
    localrule: True
    shell: "cat {input} > {output}"
rule part:
    output: "{name,a}.txt"
    threads: 2
    resources: mem_mb=700, runtime=5
    shell: "echo {wildcards.name} $BROKER_CPUS > {output}"
rule broken:
    output: "broken.txt"
    shell: "exit 1"
rule endless:
    output: "endless.txt"
    shell: "touch started; sleep 100"
"""


@pytest.fixture(scope="module")
def workflow_site(tmp_path_factory):
    tools = ("snakemake", "snakemake_executor_plugin_cluster_generic", "dask_jobqueue", "submitit")
    need(all(map(find_spec, tools)), "the extra `workflows` is not installed")
    short_grace = "[planner]\nkill_after_s = 2\n"  # submitit's tasks ignore TERM
    with PersonalSite(tmp_path_factory.mktemp("workflows"), cpus=8, daemon_toml=short_grace) as site:
        site.broker("compat", "install", site.folder / "my bin")
        yield site


@pytest.fixture
def client(workflow_site, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROKER_CONFIG", str(workflow_site.config()))
    monkeypatch.setenv("PATH", f"{workflow_site.folder / 'my bin'}:{os.environ['PATH']}")
    with workflow_site.client() as client:
        yield client


def snakemake(site, *targets, poll_s):
    Path("Snakefile").write_text(SNAKEFILE)
    options = [
        "--profile",
        site.folder / "my bin" / "snakemake",
        "--seconds-between-status-checks",
        str(poll_s),
    ]
    return subprocess.Popen([sys.executable, "-m", "snakemake", *targets, "--keep-going", *options])


def test_snakemake_runs_a_workflow_and_learns_of_a_failure(client, workflow_site):
    assert snakemake(workflow_site, "total.txt", "broken.txt", poll_s=1).wait(150) == 1
    assert Path("total.txt").read_text() == "a 2\n"
    assert {(job.memory_mb, job.time_limit_s) for job in client.jobs(name="part")} == {(700, 300)}
    assert [job.state for job in client.jobs(name="broken")] == ["failed"]


def test_snakemake_cancels_its_jobs_when_interrupted(client, workflow_site):
    # Snakemake forgets a job while it asks for its status, so no poll may be under way.
    with snakemake(workflow_site, "endless.txt", poll_s=600) as process:
        try:
            wait_until(Path("started").exists, "the job runs", timeout_s=120)
            process.send_signal(signal.SIGINT)
            assert client.wait(client.jobs(name="endless")[0].id, timeout_s=30).state == "cancelled"
        finally:
            process.kill()


def test_dask_computes_survives_a_failing_job_and_scales_down(client):
    from dask_jobqueue import SLURMCluster
    from distributed import Client

    only_here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    settings = {"cores": 1, "memory": "1GB", "log_directory": "logs", "scheduler_options": only_here}
    first_fails = ["if mkdir first; then exit 9; fi"]
    with SLURMCluster(job_script_prologue=first_fails, **settings) as cluster, Client(cluster) as dask:
        cluster.scale(jobs=2)
        assert dask.submit(sum, dask.map(abs, range(-10, 0))).result(120) == 55
        with pytest.raises(ZeroDivisionError):
            dask.submit(divmod, 1, 0).result(60)
        (worker,) = dask.run(os.getpid).values()
    jobs = client.wait_all([job.id for job in client.jobs(name="dask-worker")], timeout_s=30)
    assert sorted(job.exit_code == 9 for job in jobs) == [False, True]
    assert not psutil.pid_exists(worker)
    assert all(Path(f"logs/dask-worker-{job.id}.err").exists() for job in jobs)


def test_submitit_runs_fails_cancels_checkpoints_and_resumes(client):
    import submitit

    class Counter:
        def __call__(self, resumed=False):
            import time

            if resumed:
                return "resumed"
            open(f"started-{submitit.JobEnvironment().job_id}", "w").close()
            time.sleep(100)
            return "never interrupted"

        def checkpoint(self, resumed=False):
            return submitit.helpers.DelayedSubmission(self, resumed=True)

    def state_of(job):
        return job.get_info(mode="force").get("State")

    executor = submitit.AutoExecutor("logs/%j")
    executor.update_parameters(timeout_min=5, mem_gb=1, slurm_array_parallelism=2)
    assert executor.cluster == "slurm"
    good, bad = executor.map_array(divmod, [7, 1], [2, 0])
    preempted, unwanted = executor.submit(Counter()), executor.submit(Counter())
    executor.update_parameters(tasks_per_node=2)
    ranks = executor.submit(lambda: submitit.JobEnvironment().global_rank)
    wait_until(lambda: len(list(Path().glob("started-*"))) == 2, "both counters run", timeout_s=120)
    unwanted.cancel()
    preempted._interrupt()  # TERM and then USR2, through scancel
    assert (good.result(), ranks.results(), preempted.result()) == ((3, 1), [0, 1], "resumed")
    assert "ZeroDivisionError" in str(bad.exception())
    client.wait_all([job.job_id for job in (bad, preempted, unwanted)], timeout_s=60)
    assert [state_of(job) for job in (bad, preempted, unwanted)] == ["FAILED", "COMPLETED", "CANCELLED"]
    assert preempted.stdout().count("Starting with JobEnvironment") == 2
