import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from broker_daemon.cli.main import run_command_line
from tests.support.workloads import swf_line

TRACE = "; MaxProcs: 4\n" + "".join(
    [
        swf_line(1, run=100, limit=100, cpus=4),
        swf_line(2, at=10, run=900, limit=900, cpus=4, user=2),
        swf_line(3, at=20, run=10, limit=10, cpus=4, user=3),
        swf_line(4, at=20, run=0),
    ]
)


@pytest.fixture
def simulate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("lab.swf").write_text(TRACE)

    def simulate(*words, code=0):
        returned, printed = run_command_line(["simulate", *words]), capsys.readouterr()
        assert returned == code, printed.err
        return printed

    return simulate


def test_json_holds_the_figures_of_each_site(simulate):
    printed = simulate("lab.swf", "--order", "fcfs", "--json")
    figures = {"bounded_slowdown": 33.7, "mean_wait": 1070 / 3, "max_wait": 980, "awrt": 910_900 / 1010}
    assert json.loads(printed.out) == {"sites": [pytest.approx({"name": "lab", "jobs": 3, **figures})]}
    assert "1 with no run time" in printed.err


def test_orders_and_sites_stand_side_by_side(simulate):
    lines = simulate("lab.swf", "lab.swf", "--alone", "--order", "fcfs,fair").out.splitlines()
    assert [line.split()[:2] for line in lines[1:]] == [
        [site, order] for site in ("lab", "lab-2") for order in ("fcfs", "fair")
    ]
    sites = json.loads(simulate("lab.swf", "--order", "fcfs", "--order", "fair", "--json").out)["sites"]
    assert [(site["order"], site["max_wait"]) for site in sites] == [("fcfs", 980), ("fair", 100)]


def test_it_writes_each_jobs_result_and_a_plot_in_which_names_stay_text(simulate):
    Path("=<b>\x01.swf").write_text(TRACE)
    simulate("=<b>\x01.swf", "--order", "fcfs,fair", "--csv", "jobs.csv", "--plot", "plot.svg")
    rows = list(csv.DictReader(Path("jobs.csv").read_text().splitlines()))
    assert [float(row["wait_s"]) for row in rows] == [0, 90, 980, 0, 100, 80]
    assert rows[0]["site"].startswith("'=")
    picture = ElementTree.parse("plot.svg")
    assert len(picture.findall(".//{*}polyline")) == 4
    assert "=<b>: jobs waiting" in [text.text for text in picture.iterfind(".//{*}text")]


def test_a_daemons_settings_give_the_order_and_the_policies(simulate):
    Path("daemon.toml").write_text(
        '[policies]\norder = "fcfs"\nacceptance = [{ policy = "time_limit", longest = "10m" }]\n'
    )
    printed = simulate("lab.swf", "--settings", "daemon.toml")
    assert printed.out.splitlines()[1].split()[:3] == ["lab", "fcfs", "2"]
    assert "lab refused 1 job. The first was job 2" in printed.err


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ([], 2, "Name a trace"),
        (["absent.swf"], 1, "Cannot read absent.swf"),
        (["lab.swf", "--order", "FCFS"], 1, "Did you mean 'fcfs'"),
        (["lab.swf", "--since", "1d"], 2, "needs --history"),
        (["lab.swf", "--plot", "plot.png"], 2, ".svg"),
        (["lab.swf", "--csv", "lab.swf"], 2, "would be overwritten"),
        (["lab.swf", "--csv", "no/jobs.csv"], 1, "Cannot write"),
    ],
)
def test_mistakes_are_refused_before_the_replay(simulate, words, code, message):
    printed = simulate(*words, code=code)
    assert message in printed.err
    assert not printed.out
    assert Path("lab.swf").read_text() == TRACE
