from functools import partial

import pytest

from broker_daemon import classad
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import EarlySignal
from broker_daemon.model.templates import output_path


@pytest.fixture
def offer(offer_of):
    return partial(offer_of, "#SBATCH")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-t 90", {"time": 5400}),
        ("-t 2:30", {"time": 180}),
        ("-t 90:00", {"time": 5400}),
        ("-t1-2", {"time": 93600}),
        ("--time 1-0:5", {"time": 86700}),
        ("--time=0", {"time": None}),
        ("--time=UNLIMITED", {"time": None}),
        ("--mem=1500K", {"memory": 2}),
        ("--mem 0", {"memory": None, "exclusive": True}),
        ("-Hc2 --job-n=z", {"hold": True, "cpus": 2, "name": "z"}),
        ("-J a#b", {"name": "a"}),
        ("""-J "it's # here" # not this""", {"name": "it's # here"}),
        ("-J nf-ALIGN_(1)", {"name": "nf-ALIGN_(1)"}),
        (r'-o "/a\ b/\(c\).log"', {"stdout": "/a b/(c).log"}),
        ("-o a -e a", {"stdout": "a", "stderr": None}),
        ("-i in.txt --open-mode=append", {"stdin": "in.txt", "append": True}),
        ("--array 1-9:2,12%3", {"array": "1-9:2,12%3"}),
        ("-d afterok:1:2_3,afternotok:4,5", {"after": ("success:1", "success:2_3", "failure:4", "any:5")}),
        ("-d aftercorr:7", {"after": ("each:7",)}),
        ("--signal=B:10", {"early_signal": EarlySignal(10, 60, to_steps=False)}),
        ("--signal SIGUSR2@90", {"early_signal": EarlySignal(12, 90, to_steps=True)}),
        ("--nice", {"priority": -100}),
        ("-L matlab:2,ansys@db --gres=fpga:1k", {"assets": {"matlab": 2, "ansys": 1, "fpga": 1024}}),
        ("-n 4", {"resources": ("/core=4",), "cpus": 4}),
        ("-N1 -n4 -c2", {"resources": None, "cpus": 8}),
        ("-N2 -n1", {"resources": None, "cpus": 1}),
        ("-N2 -n5 -c2", {"resources": ("/host=2/core=6",)}),
        ("-n2 -c3", {"resources": ("/host=1/core=6", "/host=2/core=3")}),
        ("-n8 --ntasks-per-node=4", {"resources": ("/host=2/core=4",)}),
        ("-N 1-2 --tasks-per-node=3", {"resources": ("/host=2/core=3", "/host=1/core=3")}),
        ("-w n[1-2]", {"resources": ("/host=2/core=1",)}),
        ("-O -n 50 -c 2", {"resources": None, "cpus": 2}),
        ("--gres=gpu", {"gpus": 1}),
        ("-N2 -G4 --cpus-per-gpu=3", {"gpus": 2, "resources": ("/host=2/core=6",)}),
        ("--gpus-per-node=2 --mem-per-gpu=1G", {"gpus": 2, "memory": 2048}),
        ("-n2 -c4 --gpus-per-task=1", {"resources": ("/host=1/gpu=2/core=4", "/host=2/gpu=1/core=4")}),
        ("-G2 --ntasks-per-gpu=2", {"gpus": 2, "cpus": 4}),
    ],
)
def test_an_option_means_what_it_does_to_sbatch(offer, line, expected):
    job = offer(line)
    assert {name: getattr(job, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--tiem=5", "'--tiem' is not a known option. Did you mean '--time'?"),
        ("--m=5", "ambiguous"),
        ("--time", "--time needs a value"),
        ("--ntasks = 4", "'4' is not an option"),
        ("-J two words", "'words' is not an option"),
        ("-J 'open", "not closed"),
        ("-t 1h", "-t '1h': Write minutes"),
        ("-c 0", "-c '0'"),
        ("--mem=1G --mem-per-cpu=1G", "cannot go with --mem"),
        ("--begin=now+1hour", "--begin 'now+1hour' is not supported"),
        ("--container=x", "--container 'x' is not supported"),
        ("-d after:1", "'after' is not supported"),
        ("-d afterok:1?afterok:2", "any one of several"),
        ("-d afterok:", "Job ids must follow"),
        ("-C '[a*2&b]'", "not supported"),
        ("-C 'a&(b'", "Write, for example"),
        pytest.param("-C " + "&".join(["fast"] * 50_000), "4,000 names and signs", id="long constraint"),
        ("--mem-per-gpu=1G", "needs GPUs"),
        ("-N3 -w a,b", "must name all"),
        pytest.param("-w n[" + "1" * 5000 + "-2]", "not a list of hosts", id="thousands of digits"),
        pytest.param("-x n" + "[1]" * 2000, "not a list of hosts", id="thousands of brackets"),
        ("hetjob", "hetjob is not supported"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name_and_line(offer, line, cause):
    with pytest.raises(BrokerError, match=r"^job\.sh, line 3: ") as refusal:
        offer("-H", line)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "passing", "failing"),
    [
        ("-C 'a|b'", {"Features": "x,b"}, {"Features": "ab"}),
        ("-C 'a|b&c'", {"Features": ["a", "c"]}, {"Features": ["a"]}),
        ("-C 'a,(b|c)'", {"Features": "a c"}, {}),
        ("--gres=gpu:a10:1", {"GPUModel": "NVIDIA A10"}, {"GPUModel": "NVIDIA A100-SXM4-40GB"}),
        ("-G rtx3090:1", {"GPUModel": "GeForce RTX 3090"}, {}),
        ("-x n[01-03]", {"Name": "n04"}, {"Name": "n02"}),
    ],
)
def test_constraints_choose_hosts_by_their_ads(offer, line, passing, failing):
    condition = classad.parse(offer(line).require)

    def passes(host):
        return classad.is_true(classad.evaluate(condition, {}, classad.ad_from_json(host), now_s=0))

    assert (passes(passing), passes(failing)) == (True, False)


def test_file_names_are_filled_in_as_slurm_fills_them(offer):
    pattern = "-o y_%j_%J_%A_%a_%t_%n_%s_%4j_%z_%%_%{job}_%x_%u_%N"
    filled = output_path(offer(pattern).stdout, job_id=5, index=None, name="x", user="u", host="h")
    assert filled == "y_5_5_5_4294967294_0_0_batch_0005_%z_%_%{job}_x_u_h"


def test_a_path_may_start_at_home_and_a_variable_in_one_is_pointed_out(read, monkeypatch):
    monkeypatch.setenv("HOME", "/h")
    ((job, _),), (warning,) = read("#SBATCH -D ~ -o ~/o -e $USER/e\ntrue\n")
    assert (job.directory, job.stdout, job.stderr) == ("/h", "/h/o", "$USER/e")
    assert "-e has a $" in warning


def test_a_harmless_option_gets_one_warning(read):
    _, warnings = read("#SBATCH --mail-type=END\n#SBATCH --mail-type=FAIL --no-requeue\ntrue\n")
    assert warnings == ["job.sh, line 2: --mail-type is ignored: the broker sends no mail."]


def test_the_command_line_wins_and_the_variables_follow(offer):
    job = offer(
        "-N2 -n8 --mem-per-cpu=1G -t 5 --export=ALL,A=1,B=2",
        cpus=3,
        memory=100,
        array="4-6",
        variables={"B": "3"},
    )
    assert (job.cpus, job.resources, job.memory, job.memory_per_cpu, job.time) == (3, None, 100, None, 300)
    wanted = {
        "SLURM_CPUS_PER_TASK": "3",
        "SLURM_ARRAY_TASK_COUNT": "3",
        "SLURM_MEM_PER_NODE": "100",
        "A": "1",
        "B": "3",
    }
    assert job.variables.items() >= wanted.items()
    assert "SLURM_NTASKS" not in job.variables


def test_export_chooses_the_environment_and_a_parent_jobs_variables_stay_behind(offer, monkeypatch):
    monkeypatch.setenv("KEPT", "50%")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "7")
    whole, named = offer("-H"), offer("--export=KEPT,NEW=x")
    assert whole.environment["KEPT"] == "50%"
    assert "SLURM_ARRAY_TASK_ID" not in whole.environment | whole.variables
    assert named.environment is None
    assert (named.variables["KEPT"], named.variables["NEW"]) == ("50%%", "x")
