from functools import partial

import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import EarlySignal


@pytest.fixture
def offer(offer_of):
    return partial(offer_of, "#$")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-N x", {"directory": None, "environment": None, "append": True, "stderr": "%{name}.e%{job}"}),
        ("-l h_rt=:90:", {"time": 5400}),
        ("-l h_rt=100,s_rt=70", {"time": 100, "early_signal": EarlySignal(10, 30)}),
        ("-notify", {"early_signal": EarlySignal(12, 60)}),
        ("-l mem_free=1G, h_vmem=1.5G", {"memory_per_cpu": 1536}),
        ("-l vf=2000m", {"memory_per_cpu": 1908}),
        ("-l gpu=2 -l excl -l matlab=1", {"gpus": 2, "exclusive": True, "assets": {"matlab": 1}}),
        ("-l h_rt=5 -clear -N kept", {"time": None, "name": "kept"}),
        ("-soft -l ssd -hard -l h_rt=5", {"time": 5, "require": None}),
        ("-pe smp 2-3", {"resources": ("/host=1/core=3", "/host=1/core=2")}),
        ("-pe orte 8", {"resources": ("/core=8",), "parallel_environment": "orte"}),
        ("-q long.q@n1*", {"queue": "long.q", "require": 'regexp("^(n1.*)$", TARGET.Name, "i")'}),
        ("-pe openmpi 8", {"resources": ("/core=8",)}),
        ("-pe openmp 8", {"resources": None, "cpus": 8}),
        ("-soft -l gpu=1", {"rank": None, "gpus": None}),
        ("-t 1-9:4 -tc 2", {"array": "1-9:4%2", "stdout": "%{name}.o%{job}.%{task}"}),
        ("-j yes -e lost -o :$USER-$JOB_ID.5%", {"stdout": "%{user}-%{job}.5%%", "stderr": None}),
        ("-hold_jid 3,4 -hold_jid_ad 5 -h -p -5", {"after": ("any:3", "any:4", "each:5"), "priority": -5}),
        ("-wd /data -i in", {"directory": "/data", "stdin": "in"}),
        ("-S /bin/bash", {"script": "#!/bin/bash\n#$ -S /bin/bash\ntrue\n"}),
    ],
)
def test_an_option_means_what_it_does_to_qsub(offer, line, expected):
    job = offer(line)
    assert {name: getattr(job, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-a 01011200", "-a '01011200' is not supported"),
        ("-ckpt blcr", "-ckpt 'blcr' is not supported"),
        ("-now y", "-now 'y' is not supported"),
        ("-l h_rt=1:30", "-l h_rt '1:30'"),
        ("-l h_vmem=2000", "a bare number is bytes"),
        ("-q all.q@@fast", "no host groups"),
        ("-t 0-4", "starts at 1"),
        ("-o n1:a,n2:b", "one path for all hosts"),
        ("-pe smp", "-pe needs a value"),
        ("-xyz", "'-xyz' is not a known option"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name_and_line(offer, line, cause):
    with pytest.raises(BrokerError, match=r"^job\.sh, line 3: ") as refusal:
        offer("-cwd", line)
    assert cause in str(refusal.value)


def test_a_folder_gets_the_usual_file_names_and_an_option_file_is_read(offer, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "usual").write_text("# mine\n-cwd\n-o logs\n")
    assert offer("-@ usual").stdout == "logs/%{name}.o%{job}"


def test_a_job_can_wait_for_others_by_name(read):
    (job,) = read("#$ -hold_jid 7,align*\ntrue\n").jobs
    assert (job.offer.after, job.after_names) == (("any:7",), ("align*",))
