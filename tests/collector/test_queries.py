"""Queries: the index must give what evaluating ad by ad gives, in pages of bounded work."""

import random

import pytest

from broker_daemon import classad
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol import ads as wire
from tests.support.ads import Collector, expr, random_attributes, random_condition


def passing_one_by_one(ads, where, now_s):
    condition = classad.parse(where)
    return sorted(ad["Name"] for ad in ads if classad.is_true(classad.evaluate(condition, ad, now_s=now_s)))


@pytest.mark.parametrize("seed", range(3))
def test_the_index_agrees_with_plain_evaluation_while_ads_change(seed):
    rng, site = random.Random(seed), Collector()
    answers = set()
    for _ in range(4):
        site.update([{"Name": f"a{rng.randrange(500)}", **random_attributes(rng)} for _ in range(450)])
        site.remove(name=f"a{rng.randrange(500)}")
        ads = [classad.ad_from_json(ad) for ad in site.query()]
        for _ in range(25):
            where = random_condition(rng, ["", "", "MY.", "TARGET."])
            expected = passing_one_by_one(ads, where, site.now_s)
            assert site.names(where) == expected, where
            answers.add(len(expected))
    assert len(answers) > 20


def test_a_part_that_few_ads_reach_gives_the_same_before_and_after_it_has_a_column():
    rng, site = random.Random(0), Collector()
    site.update([{"Name": f"a{n}", "Rack": n % 80, **random_attributes(rng)} for n in range(1000)])
    ads = [classad.ad_from_json(ad) for ad in site.query()]
    for rack in range(8):
        for part in ("Many < 500", 'Text >= "t5"', "Odd =?= 1", "Flag == true", "Missing =!= 1"):
            where = f"Rack == {rack} && {part}"
            assert site.names(where) == passing_one_by_one(ads, where, site.now_s), where


def test_a_column_survives_more_values_than_it_has_codes():
    site = Collector()
    site.update([{"Name": f"a{n}", "X": 0} for n in range(20)])
    for value in range(1, 300):
        site.update({"Name": "a3", "X": value})
        assert site.names(f"X == {value}") == ["a3"]


def test_projection_limit_type_and_name():
    site = Collector()
    site.update([{"Name": f"a{n}", "Cpus": n} for n in range(5)] + [{"MyType": "Freezer", "Name": "a1"}])
    assert site.query("Cpus == 3", attributes=["CPUS", "cpus", "Missing"]) == [{"Cpus": 3}]
    assert [len(site.query(limit=limit)) for limit in (2, 0, -1)] == [2, 6, 6]
    assert site.names(type="freezer") == ["a1"]
    assert site.names(type="Unknown") == site.names(name="A1") == []
    assert [ad["MyType"] for ad in site.query(name="a1")] == ["Freezer", "Machine"]


def test_a_name_wins_over_a_constraint_and_neither_removes_nothing():
    site = Collector()
    site.update([{"Name": "a"}, {"Name": "b"}])
    assert site.remove(name="a", where="false") == 1
    assert site.remove(name="missing", where="true") == 0
    with pytest.raises(BrokerError, match="Say which"):
        site.remove()
    assert site.names() == ["b"]


def test_large_answers_and_removals_come_in_pages():
    site = Collector()
    for kind in ("A", "B", "C"):
        site.update([{"MyType": kind, "Name": f"{kind}{n}", "Text": "x" * 1500} for n in range(1000)])
    for request in ({}, {"attributes": ["Name", "Text"]}):
        pages = site.pages(wire.QUERY, request)
        assert len(pages) > 3
        assert (
            len({ad["Name"] for page in pages for ad in page.ads}) == sum(len(p.ads) for p in pages) == 3000
        )
    for first in range(0, 3000, 1000):
        site.update([{"Name": f"m{n}"} for n in range(first, first + 1000)])
    assert [page.removed for page in site.pages(wire.REMOVE, {"where": "true"})] == [2000, 1000]


def test_a_costly_constraint_is_answered_rightly_over_several_pages():
    site = Collector()
    site.update([{"Name": f"a{n}", "X": n} for n in range(400)])
    costly = f"sum({{{', '.join(['X'] * 200)}}}) % 600 == 0 && X != 3"
    pages = site.pages(wire.QUERY, {"where": costly})
    assert len(pages) > 1
    assert [ad["X"] for page in pages for ad in page.ads] == [n for n in range(0, 400, 3) if n != 3]


def test_ads_that_double_themselves_are_an_error_and_hide_no_other():
    site = Collector()
    doubling = {f"A{n + 1}": expr(f"A{n} && A{n}") for n in range(60)} | {"A0": True}
    site.update([{"Name": f"bad{n}", **doubling} for n in range(30)] + [{"Name": "good", "A60": True}])
    assert site.names("A60") == ["good"]


@pytest.mark.parametrize(
    ("request_", "cause"), [({"where": "Cpus >"}, "column 7"), ({"page": "x"}, "not a page")]
)
def test_bad_queries_name_their_cause(request_, cause):
    with pytest.raises(BrokerError, match=cause):
        Collector().query(**request_)
