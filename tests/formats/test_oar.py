from functools import partial

import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import EarlySignal


@pytest.fixture
def offer(offer_of):
    return partial(offer_of, "#OAR")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["-l walltime=0:30"], {"resources": ("/core=1",), "time": 1800}),
        (["-l walltime=2,core=3"], {"resources": ("core=3",), "time": 7200}),
        (["--resource=nodes=2/core=3   # six"], {"resources": ("nodes=2/core=3",), "cpus": 6}),
        (['-l "{mem > 64}/host=1",walltime=1'], {"resources": ("{mem > 64}/host=1",), "time": 3600}),
        (
            ["-l core=4,walltime=1", "-l core=2,walltime=2"],
            {"resources": ("core=4,walltime=1", "core=2,walltime=2")},
        ),
        (
            ["""-p "gpu = 'YES'" """, "-p x > -1 AND y='a -b'"],
            {"require": '(gpu == "YES") && (x > -1 && y == "a -b")'},
        ),
        (["-n mesh -q long --hold"], {"name": "mesh", "queue": "long", "hold": True}),
        (["--checkpoint 60", "--signal 10"], {"early_signal": EarlySignal(10, 60)}),
        (
            ["-a 3", "--anterior 4", "-t token:matlab=2"],
            {"after": ("any:3", "any:4"), "assets": {"matlab": 2}},
        ),
        (
            ["-n a", "--array 3", "-O %jobname%.%jobid%.5%"],
            {"array": "1-3", "stdout": "%{name}.1%8{job}%7{task}.5%%"},
        ),
    ],
)
def test_an_option_means_what_it_does_to_oarsub(offer, lines, expected):
    job = offer(*lines)
    assert {name: getattr(job, name) for name in expected} == expected


@pytest.mark.parametrize(
    "line",
    [
        "-t besteffort",
        "-q besteffort",
        "-t deploy",
        "-r 2030-01-01",
        "--notify exec:/x",
        "-l nodes=1/cpu=2",
        "-I",
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name_and_line(offer, line):
    with pytest.raises(BrokerError, match=rf"^job\.sh, line 3: {line.split()[0]} .*is not supported"):
        offer("-n x", line)


def test_a_parameter_file_gives_each_task_its_arguments(offer, tmp_path):
    (tmp_path / "points").write_bytes(b"\xef\xbb\xbf# x y\r\n1 'two words'\r\n\r\n3 # last\r\n")
    job = offer("--array-param-file points")
    assert (job.array, [item.arguments for item in job.items]) == ("1-2", [("1", "two words"), ("3",)])


def test_an_overlong_request_is_refused_unread(offer):
    with pytest.raises(BrokerError, match="4,096 characters"):
        offer(f"-l /{' ' * 5000}core=1")


def test_a_walltime_on_a_line_of_its_own_is_pointed_out(read):
    (warning,) = read("#OAR -l core=4\n#OAR -l walltime=2\n").warnings
    assert "line 2: -l with only a walltime" in warning


def test_a_time_on_the_command_line_wins_over_every_walltime(offer):
    job = offer("-l core=4,walltime=1", "-l core=2,walltime=2", time=60)
    assert (job.resources, job.time) == (("core=4", "core=2"), 60)
