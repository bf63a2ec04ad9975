"""Our answers beside those of HTCondor's own library."""

import importlib.util
import json
from itertools import product

import pytest

from broker_daemon import classad
from broker_daemon.classad import tree
from broker_daemon.classad.functions import BUILTINS
from tests.classad.generator import expressions
from tests.classad.oracle import Comparison, load_classad2
from tests.support.needs import need, shared_data

GENERATED = expressions(seed=7, count=5_000)


@pytest.fixture
def classad2():
    need(importlib.util.find_spec("classad2"), "HTCondor's Python package is not installed")
    return load_classad2()


def test_the_generator_covers_every_operator_and_repeatable_function():
    nodes = [node for text in GENERATED for node in tree.walk(classad.parse(text).tree)]
    called = {node.name.lower() for node in nodes if isinstance(node, tree.Call)}
    assert set(BUILTINS) - called == {"time", "currenttime", "daytime", "timezoneoffset", "random"}
    assert {getattr(node, "operator", None) for node in nodes} == {*tree.PRECEDENCE, "?:", "!", "~", None}


def test_generated_expressions_give_htcondors_results(classad2):
    comparison = Comparison()
    different = [text for text in GENERATED if comparison.ours(text) != comparison.theirs(text)]
    assert [text for text in different if not comparison.documented_cause(text)] == []


def test_generated_expressions_print_as_htcondor_parses_them(classad2):
    for text in GENERATED[:2_000]:
        printed = str(classad.parse(text))
        assert str(classad.Expression(classad.parse(printed).tree)) == printed
        assert repr(classad2.ExprTree(printed)) == repr(classad2.ExprTree(text))


def their_ads(classad2, text):
    """HTCondor's Python package cannot read its JSON, so those ads are put together here."""
    if not text.lstrip().startswith(("[\n{", "[{", "[\n  {")):
        return list(classad2.parseAds(text))

    def convert(item):
        if isinstance(item, str) and item.startswith("/Expr("):
            return classad2.ExprTree(item[6:-2])
        if isinstance(item, dict):
            return classad2.ClassAd({name: convert(inner) for name, inner in item.items()})
        return [convert(inner) for inner in item] if isinstance(item, list) else item

    return convert(json.loads(text))


def real_ads(classad2, pattern):
    texts = [path.read_text() for path in sorted(shared_data("ads").glob(pattern))]
    return [
        pair for text in texts for pair in zip(classad.read_ads(text), their_ads(classad2, text), strict=True)
    ]


@pytest.mark.parametrize("form", ["long", "new", "json"])
def test_htcondor_reads_the_real_ads_that_we_write(classad2, form):
    for ours, theirs in real_ads(classad2, "*"):
        [reread] = their_ads(classad2, classad.write_ads([ours], form))
        assert repr(reread) == repr(theirs)


def test_real_jobs_and_machines_match_as_htcondor_says(classad2):
    now_s = classad2.ExprTree("time()").eval()
    outcomes = set()
    for (job, their_job), (machine, their_machine) in product(
        real_ads(classad2, "job*"), real_ads(classad2, "machines*")
    ):
        assert classad.matches(job, machine, now_s) == their_job.symmetricMatch(their_machine)
        for ads, theirs in (
            ((job, machine), (their_job, their_machine)),
            ((machine, job), (their_machine, their_job)),
        ):
            holds = classad.is_true(classad.evaluate_attribute("Requirements", *ads, now_s=now_s))
            assert holds == (classad2.ExprTree("MY.Requirements && true").eval(*theirs) is True)
            outcomes.add(holds)
    assert outcomes == {True, False}


def test_every_attribute_of_the_real_machines_has_htcondors_value(classad2):
    job, their_job = real_ads(classad2, "jobs.json")[0]
    for machine, their_machine in real_ads(classad2, "machines*.ads"):
        machine, their_machine = (parse(pinned(machine)) for parse in (classad.parse_value, classad2.ClassAd))
        for name in [name for name, stored in machine.items() if isinstance(stored, classad.Expression)]:
            ours = classad.evaluate_or_raise(classad.parse(f"string({name})"), machine, job, now_s=0)
            theirs = classad2.ExprTree(f"string({name})").eval(their_machine, their_job)
            special = {classad2.Value.Undefined: None, classad2.Value.Error: classad.ERROR}
            assert ours == special.get(theirs, theirs), name


def pinned(ad):
    """The ad in the new form, with the clock stopped at the moment when it was written."""
    moment = str(ad.get("MyCurrentTime", 0))
    return str(classad.ClassAd(ad, CurrentTime=int(moment))).replace("time()", moment)
