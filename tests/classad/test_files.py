"""The long form, the new form and JSON."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker_daemon import classad
from broker_daemon.classad import ClassAd, ClassAdError, parse, read_ads, write_ads
from tests.support.needs import shared_data

FORMS = ["long", "new", "json"]
ADS = [
    ClassAd(Name="a", Cpus=4, Load=0.1, Idle=True, Gone=None, Start=parse("TARGET.Cpus >= 2 && (x =?= y)")),
    ClassAd(
        {"odd name": [1, parse("a + 1"), ClassAd(b=classad.ERROR)], "Dir": "c:\\dir\\", "Text": "/Expr(1)/"}
    ),
]


def printed(ads):
    return [str(ad) for ad in ads]


def test_real_ads_survive_all_three_forms():
    for path in shared_data("ads").iterdir():
        ads = original = read_ads(path.read_text())
        for form in FORMS:
            ads = read_ads(write_ads(ads, form))
        assert original and printed(ads) == printed(original)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n \n" + text.replace("\n\n", "\n\t\n\n") + "\n\n",
        lambda text: "# from the rack\n" + text.replace("\n", "  \n").rstrip(),
        lambda text: text.replace('"Cpus"', '"CPUS"').replace("Idle = true", "IDLE = True"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(form, save):
    assert read_ads(save(write_ads(ADS, form))) == ADS


@pytest.mark.parametrize(
    "text",
    [
        "-- Schedd: head\nA = 1\n*** Offset = 0\n  A=2\n",
        "[A = 1] [A = 2]",
        "{ [A = 1], [A = 2] }",
        '{"A": 1}\n{"A": 2}\n',
        '[{"A": 1}, {"A": "\\/Expr(2)\\/"}]',
    ],
)
def test_other_tools_layouts(text):
    assert read_ads(text) == [ClassAd(A=1), ClassAd(A=2)]


@pytest.mark.parametrize("text", ["", " \n", "[]", "[\n]\n"])
def test_a_file_may_hold_no_ads(text):
    assert read_ads(text) == []


def test_in_the_long_form_only_the_quote_is_escaped():
    assert read_ads(r'A = "c:\new \"x\""')[0]["a"] == r'c:\new "x"'


def test_only_expressions_get_the_escaped_slashes_that_htcondor_needs():
    text = write_ads([ClassAd(A=parse("x / 2"), B="/tmp/", C="/Expr(x)/")], "json")
    assert r'"A": "\/Expr(x / 2)\/"' in text
    assert '"B": "/tmp/"' in text
    assert json.loads(text)[0]["C"] == '/Expr("/Expr(x)/")/'


TEXTS = st.text(st.sampled_from("a \\\"'\n\t\r\x1b/=#é\u2028"), max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(name=TEXTS.filter(bool), value=VALUES)
def test_any_value_keeps_its_meaning_in_every_form(name, value):
    for form in FORMS:
        [ad] = read_ads(write_ads([{name: value}], form))
        assert classad.unparse(classad.evaluate_attribute(name, ad, now_s=0)) == classad.unparse(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A = 1\n\nB = 2 +\n", "line 3, column 8: expected a value"),
        ("A = 1\nB: 2\n", "line 2, column 1: expected Name = expression"),
        ("# note\n[\n A = 1\n B = 2\n]", "line 4, column 2: expected ';' or ']'"),
        ('{\n"A": 1,\n}', "not JSON"),
        ('{"Start": "/Expr(1 +)/"}', "In attribute 'Start': Syntax error at column 4"),
        ('{"A": 9223372036854775808}', "64 bits"),
        ('{"A": ' + "9" * 5_000 + "}", "too many digits"),
        ('{"A": "\\ud800"}', "surrogate"),
        ('{"": 1}', "cannot be empty"),
        ('[{"A": 1}, 2]', "is an object"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(text, message):
    with pytest.raises(ClassAdError, match=message):
        read_ads(text)


def test_names_ignore_case_and_keep_their_latest_spelling():
    ad = ClassAd(Cpus=1, Memory=2)
    copy = ad.copy()
    ad["CPUS"] = 3
    del ad["memory"]
    assert dict(ad) == {"CPUS": 3}
    assert "cpus" in ad
    assert dict(copy) == {"Cpus": 1, "Memory": 2}
