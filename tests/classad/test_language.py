"""The language by example. Each line is an expression, `=>`, and its result as printed."""

import pickle

import pytest

from broker_daemon import classad
from broker_daemon.classad import ERROR, ClassAd, Expression, evaluate, parse, tree

NOW = 1_700_000_000

EXAMPLES = r"""
"a" == "A" && "a" < "B" && 1 == 1.0 && true == 1 && error is error => true
"a" =?= "A" || 1 =?= 1.0 || true =?= 1 || (false ?: 3) || !5 => false
"É" == "é" => false
{undefined == undefined, undefined + "a"} => { undefined,undefined }
{undefined ? 1 : 2, [a=1].b} => { undefined,undefined }
{"a" == 1, "a" + "b", 1/0, 1%0, 1.0/0, 7.5%2, 1e308*10} => { error,error,error,error,error,error,error }
{true & false, {1} =?= {1}, {10,20}[2], {10,20}[-1]} => { error,error,error,error }
{nosuch(1), size(1,2)} => { error,error }
{7/2, -7/2, -7%2, 7/2.0, true + 1} => { 3,-3,-1,3.5,2 }
9223372036854775807 + 1 => -9223372036854775808
{1 ?: 2 + 10, -8 >> 1, -8 >>> 60} => { 11,-4,15 }
{{10,20}[1], [a=1]["A"], [a=1; b=[c=a+1]].b.c, {[a=1],[a=2]}.a} => { 20,1,2,{ 1,2 } }
[;; a = 1;; A = 2;].a => 2
['a b' = 1; c = 'A B' /* why */ + 1].c // the end => 2
[a=b; b=a].a => undefined
[a = {1, a[0] + 1}].a => { 1,2 }
"a" "b\t\101\303\251" => "ab\tAé"
{int(-2.7), round(2.5), round(3.5), pow(2,-1), sum({1,undefined})} => { -2,2,4,0.5,1 }
{quantize(0,4), quantize(0,{4}), quantize(5,{1,2,4}), quantize(undefined,{1})} => { 0,4,8,error }
{substr("abcdef",1,-2), strcat("a",1,true), split("a, b"), size("é")} => { "bcd","a1true",{ "a","b" },2 }
{member("A",{"a"}), stringListMember("a","A,b"), regexp("B","abc","i")} => { true,false,true }
{string(1.5), string(-0.0), string(real("INF"))} => { "1.500000000000000E+00","-0.0","real(\"INF\")" }
regexp("a(?=b)", "ab") => error
{time(), CurrentTime, int(currentTime()), int(absTime())} => { 1700000000,1700000000,1700000000,1700000000 }
int(dayTime() - timeZoneOffset()) % 3600 => 800
int(absTime("1970-01-01T:00:00:01Z")) => 1
absTime("2003-01-25T09:00:00-06:00") + relTime("1d 1h") => absTime("2003-01-26T10:00:00-06:00")
absTime(strcat("2100-03-01", "Z")) - absTime("2100-02-28Z") => relTime("1+00:00:00")
{relTime("2+25:14:16.125"), relTime("-1:30")} => { relTime("3+01:14:16.125"),relTime("-01:30") }
{time() - 1699990000 > relTime("1:00:00"), relTime("1:30") + 1, relTime(90) > 60} => { true,91.0,error }
{isReltime(relTime("1:30")), relTime("1:30") * 2 > 100, max({relTime("1:30"), 3})} => { true,true,90.0 }
{split("a") =!= {}, split("a") =?= split("a")} => { true,error }
relTime(1) / 3 => relTime(0.3333333333333333)
{absTime("soon"), relTime("1 2"), absTime(1e18), relTime(1) / 0} => { error,error,error,error }
splitTime(relTime("1d2h3m4.5s")).Seconds => 4.5
formatTime(absTime("1997-08-30T16:04:05-0500")) => "Sat Aug 30 16:04:05 1997"
formatTime(absTime("2004-07-01 12:00"), "%F %R") => "2004-07-01 12:00"
[g = {x, y}; x = [p=1]; y = [p=2]; all = evalInEachContext(p, g)].all => { 1,2 }
[n = [r = p + q]; l = evalInEachContext(n.r, {[p=1; q=2]}); u = {l, unresolved(n.r)}].u => { { 3 },"p,q" }
{random(0), random("a"), random(1)} => { error,error,0 }
""".strip().splitlines()


def result(text, my=None, target=None, **settings):
    return evaluate(parse(text), my, target, now_s=NOW, **settings)


@pytest.mark.parametrize("example", EXAMPLES)
def test_example(example):
    text, printed = example.split(" => ")
    assert classad.unparse(result(text)) == printed


@pytest.mark.parametrize(
    ("operator", "table"), [("&&", "TFUE FFFF UFUE EEEE"), ("||", "TTTT TFUE TUUE EEEE")]
)
def test_logic_tables(operator, table):
    words = {"T": "true", "F": "false", "U": "undefined", "E": "error"}
    for left, row in zip(words.values(), table.split(), strict=True):
        results = [classad.unparse(result(f"{left} {operator} {right}")) for right in words.values()]
        assert results == [words[cell] for cell in row]


def test_my_and_target_swap_on_crossing():
    job = {"size": 1, "asks": parse("TARGET.Offers")}
    host = {"size": 10, "offers": parse("MY.Size - TARGET.Size"), "only": 5}
    assert result("{Asks, Size, Only, MY.Only, TARGET.Size}", job, host) == [9, 1, 5, None, 10]


def test_an_undefined_attribute_still_hides_the_targets():
    assert result("x", {"x": None}, {"x": 1}) is None


def test_any_object_with_get_is_an_ad():
    class Overlay:
        def get(self, name, default):
            return {"cpus": 4, "half": parse("Cpus / 2")}.get(name, default)

    assert result("{Half, TARGET.Half, size(MY)}", Overlay(), Overlay()) == [2, 2, ERROR]


def test_matching_needs_both_requirements():
    job = ClassAd(Requirements=parse("Cpus >= 2"), Owner="ann")
    assert classad.matches(job, ClassAd(Cpus=2, Requirements=parse('Owner == "ANN"')), NOW)
    assert not classad.matches(job, ClassAd(Cpus=2, Requirements=parse('Owner == "bob"')), NOW)
    assert not classad.matches(job, ClassAd(Cpus=1, Requirements=True), NOW)
    assert not classad.matches(job, ClassAd(Cpus=2), NOW)


@pytest.mark.parametrize(
    ("text", "rank"), [("Cpus", 4), ("true", 1), ('"9"', 0), ("x", 0), ('real("NaN")', 0)]
)
def test_rank_is_always_a_number(text, rank):
    assert classad.rank(ClassAd(Rank=parse(text)), ClassAd(Cpus=4), NOW) == rank


def test_random_repeats_for_one_seed_and_varies_otherwise():
    draws = [
        *result("{random(), random()}"),
        result("random()", seed=1),
        result("random()", None, {"name": "n1"}),
        result("random()", None, {"name": "n2"}),
    ]
    assert len(set(draws)) == 5
    assert all(0 <= draw < 1 for draw in draws)
    assert result("random()", seed=1) == draws[2]


def test_a_result_can_be_changed_without_changing_its_source():
    ad = classad.read_ads("[l = {1}; n = [a = 1]]")[0]
    result("l", ad).append(2)
    result("n", ad)["a"] = 2
    assert str(ad) == "[ l = { 1 }; n = [ a = 1 ] ]"


@pytest.mark.parametrize(
    ("text", "column", "reason"),
    [
        ("Cpus >= ", 9, "expected a value, found the end"),
        ("Cpus = 4", 6, "compare with =="),
        ("Memory > 4G", 10, "'4G' is not a number"),
        ('OpSys == "LINUX', 10, "never closed"),
        ("(a || b", 8, "expected ')'"),
        ("a b", 3, "expected an operator"),
        ("9223372036854775808", 1, "64 bits"),
        ("1 + 010", 5, "leading zeros"),
        (r'"a\0"', 1, "cannot hold"),
        ('"\udcff"', 1, "not UTF-8"),
        ("1 /* 2", 3, "never closed"),
        ("1.", 1, "not a number"),
        ("", 1, "expected a value"),
    ],
)
def test_a_syntax_error_points_at_its_column(text, column, reason):
    with pytest.raises(classad.ClassAdSyntaxError) as caught:
        parse(text)
    assert caught.value.column == column
    assert reason in caught.value.reason
    assert str(caught.value).splitlines()[-1] == " " * (column + 1) + "^"


def test_a_syntax_error_shows_no_control_characters():
    with pytest.raises(classad.ClassAdSyntaxError) as caught:
        parse('"\x1b[2J" \x1b')
    assert "\x1b" not in str(caught.value)


def test_equal_texts_share_one_expression():
    expression = parse("a + 1")
    assert parse("a + 1") is expression
    assert {expression, parse("a+1"), pickle.loads(pickle.dumps(expression))} == {expression}
    assert parse("1") != parse("1.0") != parse("true")


def test_an_expression_says_what_it_reads():
    expression = parse("MY.A > TARGET.b && (C && nosuch(c))")
    assert [str(Expression(part)) for part in tree.conjuncts(expression.tree)] == [
        "MY.A > TARGET.b",
        "C",
        "nosuch(c)",
    ]
    assert not (expression.reads_clock or parse("formatTime(5)").reads_clock)
    assert all(parse(text).reads_clock for text in ["time()", "CurrentTime", "formatTime()", "eval(x)"])


def test_a_rebuilt_tree_prints_the_parentheses_it_needs():
    rebuilt = tree.Binary("*", parse("1 + 2").tree, parse("1 + 2").tree)
    assert str(Expression(rebuilt)) == "(1 + 2) * (1 + 2)"
