import csv
import json

from rich.cells import cell_len

from broker_daemon.cli import output

HOSTILE = "[red]a\x1b]0;title\x07\r\n\x9b2J\u202eb"


def test_escapes_and_markup_show_as_text(capsys):
    output.print_table(["NAME"], [[HOSTILE]])
    output.print_fields([("Name", HOSTILE)])
    output.print_csv(["name"], [[HOSTILE]])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5
    assert sum(r"[red]a\x1b]0;title\x07\r\n\x9b2J\u202eb" in line for line in lines) == 3


def test_json_is_exact_and_harmless_on_a_terminal(capsys):
    output.print_json({"name": HOSTILE + "\x7f"})
    output.print_json("\x7f")
    first, second = capsys.readouterr().out.splitlines()
    assert first.isprintable() and second.isprintable()
    assert json.loads(first) == {"name": HOSTILE + "\x7f"}


def test_bytes_that_are_not_utf8_show_in_hex():
    assert output.plain("caf\0e9") == output.plain("caf\udce9") == r"caf\xe9"


def test_columns_line_up_whatever_the_script(capsys):
    output.print_table(["NAME", "N"], [["実験", 1], ["e\u0301", 200], [None, 3]], right=["N"])
    assert set(map(cell_len, capsys.readouterr().out.splitlines())) == {9}


def test_a_spreadsheet_runs_no_formula(capsys):
    output.print_csv(["a"], [["=1+1"], [" @SUM(A1)"], ["-2"], [-2], ['x,"y"'], ["a;=1"]])
    cells = [row[0] for row in csv.reader(capsys.readouterr().out.splitlines())]
    assert cells == ["a", "'=1+1", "' @SUM(A1)", "'-2", "-2", 'x,"y"', "a;'=1"]
