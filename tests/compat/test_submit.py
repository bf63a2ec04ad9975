"""What only running a job file can show."""

from pathlib import Path

import pytest

from broker_daemon.client import BrokerError, make_offer

pytestmark = pytest.mark.xdist_group("compat")


def script(text, name="job.sh"):
    Path(name).write_text(text)
    return name


def test_the_command_line_wins_over_broker_lines_and_those_over_slurms(broker):
    name = script(
        "#!/bin/sh\n#SBATCH -c 1 -t 7 --mem=1G -J slurm\n#BROKER --cpus 2 --mem-per-cpu 100M  # why not\n"
        "#BROKER --name 'é #1' --env A=1 --env B=2 -a 1-2 -o %a.out\necho $A$B $SLURM_CPUS_PER_TASK\n"
    )
    job = broker.ended(broker("submit", "--cpus", 3, "--env", "B=3", "--max-running", 1, name))
    assert (job["name"], job["memory_mb"], job["time_limit_s"], job["array"]) == ("é #1", 300, 420, "1-2%1")
    assert Path("2.out").read_text() == "13 3\n"


@pytest.mark.parametrize("line", ["--time 5", "--cpu 2", "--config /x", "--help", "stray", "--array x"])
def test_a_bad_broker_line_is_refused_by_its_number(broker, line):
    result = broker.attempt("submit", script(f"#!/bin/sh\n#BROKER --hold\n#BROKER {line}\ntrue\n"))
    assert (result.code, result.out) == (1, "")
    assert "job.sh, line 3: " in result.err


def test_broker_lines_are_checked_together(broker):
    assert "needs --signal" in broker.attempt("submit", script("#BROKER --signal-steps\ntrue\n")).err
    assert broker("submit", script("#BROKER --signal-steps --hold\n#BROKER --signal USR1@1m\ntrue\n"))


def test_htcondor_jobs_get_their_own_directories_variables_and_the_cluster_id(broker):
    for folder in ("run 0", "run 1"):
        Path(folder).mkdir()
        Path(folder).chmod(0o777)
    name = script(
        "executable = /bin/sh\ninitialdir = run $(Process)\nenvironment = ID=$(Cluster).$(Process)\n"
        """arguments = "-c 'echo ${PWD##*/} $ID $0' $(Cluster)$;"\noutput = out\nqueue 2\n""",
        "job.sub",
    )
    job = broker("submit", "--wait", name)
    assert Path("run 1/out").read_text() == f"run 1 {job}.1 {job}$;\n"


def test_htcondor_jobs_find_their_scratch_folder_and_the_usual_machine_attributes(broker):
    name = script(
        "executable = /usr/bin/printenv\narguments = _CONDOR_SCRATCH_DIR TMPDIR\noutput = out\n"
        "requirements = HasFileTransfer && TARGET.TotalCpus == 8\nqueue\n",
        "job.sub",
    )
    broker.ended(broker("submit", name))
    scratch, tmpdir = Path("out").read_text().splitlines()
    assert scratch == tmpdir


def test_grid_engine_jobs_wait_by_name_and_learn_their_hosts(broker):
    first = broker("submit", script("#$ -N align -h -q all.q -cwd\ntrue\n"))
    second = broker("submit", script('#$ -cwd -hold_jid ali* -pe mpi 12 -o out\ncat "$PE_HOSTFILE"\n'))
    assert broker.json("show", second)["after"] == [f"any:{first}"]
    broker("release", first)
    broker("wait", second)
    assert sum(int(line.split()[1]) for line in Path("out").read_text().splitlines()) == 12


def test_install_leaves_a_real_command_alone(broker):
    Path("sinfo").write_text("the real one")
    result = broker.attempt("compat", "install", ".")
    assert (result.code, [path.name for path in Path().iterdir()]) == (1, ["sinfo"])
    assert Path("sinfo").read_text() == "the real one"


def test_the_python_client_reads_files_as_the_command_does(slurm):
    name = script("#!/bin/sh\n#SBATCH -c 4 -t 7 -p main --mail-type=END\n#BROKER --mem 1G -c 3\necho $1\n")
    with pytest.warns(UserWarning, match="line 2: --mail-type is ignored"):
        job = slurm.client.wait(slurm.client.submit(["x"], script=name, cpus=2))
    assert (job.cpus, job.memory_mb, job.time_limit_s) == (2, 1024, 420)
    assert Path(f"slurm-{job.id}.out").read_text() == "x\n"
    with pytest.raises(BrokerError, match="has #SBATCH lines"):
        make_offer(script=name)
    name = script("executable = /bin/true\nqueue request_cpus in 1 2\n", "two.sub")
    with pytest.raises(BrokerError, match="several jobs"):
        slurm.client.submit(script=name)
    assert [job.cpus for job in slurm.client.jobs(slurm.client.submit_many([[]], script=name))] == [1, 2]
