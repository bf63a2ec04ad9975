"""`broker eval`."""

import json

import pytest

from broker_daemon.cli.main import run_command_line


@pytest.fixture
def broker_eval(capsys):
    def run(*arguments):
        code = run_command_line(["eval", *map(str, arguments)])
        return code, *capsys.readouterr()

    return run


def test_prints_one_result_a_line_and_takes_leading_minus_signs(broker_eval):
    assert broker_eval("-7/2", "--3", "-x", '"a\\n"', "1/0", "--", "--y") == (
        0,
        '-3\n3\nundefined\n"a\\n"\nerror\nundefined\n',
        "",
    )


def test_reads_both_ads_in_any_form(broker_eval, tmp_path):
    (tmp_path / "job").write_bytes(b"\xef\xbb\xbfRequestCpus = 2\r\nFits = RequestCpus <= Cpus\r\n")
    (tmp_path / "hosts").write_text('[{"Cpus": 4}, {"Cpus": 1}]')
    code, out, err = broker_eval(
        "Fits", "--ad", tmp_path / "job", f"--target={tmp_path}/hosts", "-TARGET.cpus"
    )
    assert (code, out) == (0, "true\n-4\n")
    assert "holds several ads; using the first" in err


def test_a_result_with_invisible_characters_reads_back_the_same(broker_eval):
    text = '"é\xa0👩\u200d🔧"'
    assert broker_eval(f"{broker_eval(text)[1]} =?= {text}")[1] == "true\n"


def test_prints_json(broker_eval):
    assert json.loads(broker_eval("--json", "{1, x}", "1/0")[1]) == [[1, None], "/Expr(error)/"]


def test_a_syntax_error_prints_no_results(broker_eval):
    code, out, err = broker_eval("1", "2 + * 3")
    assert (code, out) == (1, "")
    assert err.endswith(
        "Expression 2: Syntax error at column 5: expected a value, found '*'\n  2 + * 3\n      ^\n"
    )


def test_says_why_a_call_gave_error(broker_eval):
    code, out, err = broker_eval("sizeof({})")
    assert (code, out) == (0, "error\n")
    assert "no function 'sizeof'" in err


@pytest.mark.parametrize(
    ("content", "message"), [(b"A = \xff", "not UTF-8"), (b"A = (", "line 1"), (None, "No such")]
)
def test_a_bad_file_is_named(broker_eval, tmp_path, content, message):
    if content:
        (tmp_path / "host.ad").write_bytes(content)
    code, _, err = broker_eval("--ad", tmp_path / "host.ad", "1")
    assert code == 1
    assert "host.ad" in err and message in err


@pytest.mark.parametrize("arguments", [[], ["1", "--ad"], ["--add", "1"]])
def test_wrong_usage(broker_eval, arguments):
    assert broker_eval(*arguments)[0] == 2
