"""Hostile input is answered or refused, and what users really write fits. Timings are in benchmarks/."""

import subprocess
import sys

import pytest

from broker_daemon import classad
from broker_daemon.classad.errors import MAX_DEPTH, MAX_STEPS
from tests.classad.hostile import HOSTILE, doubling
from tests.support.needs import REPOSITORY

ANSWERED = {"longest chain": None, "long eval": None, "backtracking": False}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_input_is_answered_or_refused(name):
    ad_text, text = HOSTILE[name]()

    def result():
        return classad.evaluate_or_raise(classad.parse(text), *classad.read_ads(ad_text), now_s=0)

    if name in ANSWERED:
        assert result() is ANSWERED[name]
    else:
        with pytest.raises(classad.ClassAdError):
            result()


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_hostile_input_fits_under_a_cap_on_memory():
    finished = subprocess.run(
        [sys.executable, "-m", "benchmarks.classad_limits"], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert finished.stderr == ""
    assert "The slowest took" in finished.stdout


def test_past_a_limit_the_result_is_error_and_cannot_be_caught():
    [ad] = classad.read_ads(doubling("1", "@ + @"))
    assert classad.evaluate(classad.parse("a10"), ad, now_s=0) == 1024
    assert classad.evaluate(classad.parse("isError(a50)"), ad, now_s=0) is classad.ERROR
    assert classad.evaluate_counting(classad.parse("a50"), ad, now_s=0) == (classad.ERROR, MAX_STEPS)


@pytest.mark.parametrize(
    ("opening", "closing"), [("(", ")"), ("{", "}"), ("[a=", "]"), ("int(", ")"), ("-", "")]
)
def test_the_deepest_expression_evaluates_prints_and_reads_back(opening, closing):
    depth = MAX_DEPTH - 1
    ad = classad.ClassAd(A=classad.parse_value(opening * depth + "x" + closing * depth), x=1)
    classad.evaluate_or_raise(ad["a"], ad, now_s=0)
    for form in ("long", "new", "json"):
        assert str(classad.read_ads(classad.write_ads([ad], form))[0]) == str(ad)


def test_what_could_not_be_read_back_is_refused_at_once():
    with pytest.raises(classad.ClassAdLimitError):
        classad.parse('x == "' + "\n" * 100_000 + '"')
    data = "/Expr(" + "{" * 100 + "}" * 100 + ")/"
    for _ in range(100):
        data = [data]
    with pytest.raises(classad.ClassAdLimitError):
        classad.value_from_json(data)


def test_a_fleets_worth_of_names_fits():
    names = [f"node{number:05}" for number in range(10_000)]
    ad = {"name": names[3_999], "names": names, "text": ",".join(names)}
    chain = " || ".join(f'Name == "{name}"' for name in names[:4_000])
    pattern = 'regexp("^({})$", Name)'.format("|".join(names[3_000:4_000]))
    for text in (chain, pattern, "member(Name, Names)", "stringListMember(Name, Text)"):
        assert classad.evaluate_or_raise(classad.parse(text), ad, now_s=0) is True
