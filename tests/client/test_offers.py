import os
from codecs import BOM_UTF8
from datetime import timedelta
from pathlib import Path

import pytest

from broker_daemon.client import BrokerError, Item, make_offer
from broker_daemon.model.ostext import from_wire

SCRIPT = "#!/bin/sh\necho 'héllo'\n"


def test_each_job_takes_the_process_as_it_is_at_that_moment(tmp_path, monkeypatch):
    before = make_offer(["true"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRESH", "yes")
    old_umask = os.umask(0o027)
    try:
        after = make_offer(["true"], directory="below")
    finally:
        left = os.umask(old_umask)
    assert "FRESH" not in before.environment
    assert (after.environment["FRESH"], after.directory) == ("yes", str(tmp_path / "below"))
    assert (before.umask, after.umask, left) == (old_umask, 0o027, 0o027)


def test_python_values_are_taken_as_they_come():
    offer = make_offer(
        ["convert", Path("a.png"), 3, b"caf\xe9"],
        time=timedelta(minutes=1.5),
        array=range(0, 10, 3),
        items=["a", ("b", 2), Path("c"), Item(variables={"SEED": "4"})],
        after="12",
        variables={"FORMAT": "%j"},
        clean_environment=True,
    )
    assert list(map(from_wire, offer.command)) == [b"convert", b"a.png", b"3", b"caf\xe9"]
    assert (offer.time, offer.array, offer.after, offer.environment) == (90, "0-9:3", ("12",), None)
    assert [item.arguments for item in offer.items] == [("a",), ("b", "2"), ("c",), ()]
    assert offer.variables == {"FORMAT": "%%j"}


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("echo hi", {}, "list of arguments"),
        (["echo", None], {}, "not NoneType"),
        (["echo", "a\0b"], {}, "NUL"),
        (["true"], {"memroy": "1G"}, "Did you mean 'memory'"),
        (["true"], {"array": range(0)}, "is empty"),
        (["true"], {"items": "abc"}, "one entry for each task"),
    ],
)
def test_mistakes_are_named(command, options, words):
    with pytest.raises(BrokerError, match=words):
        make_offer(command, **options)


@pytest.mark.parametrize(
    "saved",
    [SCRIPT.encode(), SCRIPT.replace("\n", "\r").encode(), BOM_UTF8 + SCRIPT.replace("\n", "\r\n").encode()],
)
def test_a_script_is_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "job.sh").write_bytes(saved)
    offer = make_offer(script=tmp_path / "job.sh")
    assert (offer.script, offer.name) == (SCRIPT, "job.sh")
    assert make_offer(script=tmp_path / "job.sh", name="mine").name == "mine"


@pytest.mark.parametrize(
    ("saved", "words"),
    [(SCRIPT.encode("utf-16"), "UTF-16"), (b" \n", "empty"), (b"#" * 5 * 2**20, "4 MiB")],
    ids=["utf-16", "empty", "large"],
)
def test_a_script_that_cannot_run_is_refused(tmp_path, saved, words):
    (tmp_path / "job.sh").write_bytes(saved)
    with pytest.raises(BrokerError, match=words):
        make_offer(script=tmp_path / "job.sh")
