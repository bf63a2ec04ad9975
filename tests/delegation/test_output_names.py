import pytest

from broker_daemon.client.descriptions import source_of
from broker_daemon.formats.scripts import read_job_file
from broker_daemon.model.templates import away_from, output_path
from tests.delegation.federation import delegated, pair


@pytest.mark.parametrize(
    ("directive", "index", "name"),
    [
        ("", None, "broker-12.paris.out"),
        ("", 3, "broker-12_3.paris.out"),
        ("#SBATCH -c 1", None, "slurm-12.paris.out"),
        ("#SBATCH --array 3", 3, "slurm-12_3.paris.out"),
        ("#$ -cwd", None, "fit.o12.paris"),
        ("#$ -o logs/ -t 3", 3, "logs/fit.o12.3.paris"),
        ("#OAR -n fit", None, "OAR.fit.12.paris.stdout"),
        ("#OAR --array 3", 3, "OAR.1000000120000003.paris.stdout"),
        ("#SBATCH -o run-%j.out", None, "run-12.out"),
        ("#SBATCH -o slurm-%j.out/log", None, "slurm-12.out/log"),
    ],
)
def test_only_a_default_name_gains_the_origins(directive, index, name):
    (job,), _ = read_job_file(source_of("job.sh", f"#!/bin/sh\n{directive}\ntrue\n", ()))
    template = away_from("paris", job.offer.stdout)
    assert output_path(template, job_id=12, index=index, name="fit", user="ann", host="n1") == name


def test_the_peer_renames_both_streams_and_the_variables_that_name_them():
    world, a, b = pair()
    stdout, stderr = "%{name}.o%{job}", "%{name}.e%{job}"
    delegated(world, a, stdout=stdout, stderr=stderr, variables={"OUT": f"/w/{stdout}", "X": "broker-%j.out"})
    launch = b.site.state.ledger.jobs[1].spec.launch
    assert (launch.stdout, launch.stderr) == (f"{stdout}.a", f"{stderr}.a")
    assert dict(launch.variables) == {"OUT": f"/w/{stdout}.a", "X": "broker-%j.out"}
