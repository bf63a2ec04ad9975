import pytest

from broker_daemon.model.errors import BrokerError


def test_a_script_without_directives_is_left_as_it_is(read):
    (job,), warnings = read("#$HOME/bin/old\nqueue=fast\necho $queue\n", "x")
    assert (job.offer.stdout, job.offer.command, job.offer.variables, warnings) == (
        "broker-%j.out",
        ("x",),
        None,
        [],
    )


@pytest.mark.parametrize("line", ["  #SBATCH -c 4", "#sbatch -c 4", "true\n#SBATCH -c 4", "#$ -pe smp 4"])
def test_a_directive_that_is_not_read_is_pointed_out(read, line):
    (job,), (warning,) = read(f"#!/bin/sh\n#SBATCH -c 2\n{line}\ntrue\n")
    assert job.offer.cpus == 2
    assert "line is only a comment" in warning


def test_another_schedulers_script_is_not_run_with_defaults(read):
    with pytest.raises(BrokerError, match="line 2: #PBS directives are not supported"):
        read("#!/bin/sh\n#PBS -l nodes=4\ntrue\n")


def test_blank_lines_above_the_interpreter_do_not_lose_it(read):
    (job,), (warning,) = read("\n\n#!/bin/bash\n#SBATCH\u00a0--qos=x\ntrue\n")
    assert job.offer.script.startswith("#!/bin/bash\n")
    assert "line 4" in warning


def test_a_home_whose_name_is_not_utf8_is_only_a_path(offer_of, tmp_path):
    assert offer_of("#SBATCH", "-D ~\0ff/x").directory == f"{tmp_path}/~\0ff/x"


def test_a_submit_file_that_queues_nothing_is_refused(read):
    with pytest.raises(BrokerError, match="no `queue` statement"):
        read("executable = /bin/true\n")
