import os

import pytest

from broker_daemon.formats.htcondor.sandbox import Transfer, copy_in, copy_out


@pytest.fixture
def folders(tmp_path):
    for name in ("home", "scratch"):
        (tmp_path / name).mkdir()
    return tmp_path / "home", tmp_path / "scratch"


def test_a_link_to_a_file_arrives_as_a_copy_and_a_circle_of_links_ends(folders):
    home, scratch = folders
    (home / "d").mkdir()
    (home / "data").write_text("x")
    (home / "d/link").symlink_to("../data")
    (home / "d/circle").symlink_to(".")
    assert copy_in(Transfer(str(home), inputs=("d",)), str(scratch)) is None
    (scratch / "d/link").write_text("changed")
    assert ((home / "data").read_text(), os.readlink(scratch / "d/circle")) == ("x", ".")


def test_no_input_lands_outside_the_scratch_folder(folders):
    home, scratch = folders
    (home / "run").mkdir()
    (home / "data").touch()
    transfer = Transfer(str(home / "run"), inputs=("../data", str(home / "data")), keeps_paths=True)
    assert copy_in(transfer, str(scratch)) is None
    assert (os.listdir(scratch), sorted(os.listdir(scratch.parent))) == (["data"], ["home", "scratch"])


def test_outputs_that_cannot_be_copied_are_counted_and_leave_nothing_behind(folders):
    home, scratch = folders
    (home / "taken").mkdir()
    (scratch / "taken").touch()
    (scratch / "good").touch()
    os.mkfifo(scratch / "pipe")
    problem = copy_out(Transfer(str(home), outputs=("taken", "pipe", "good")), str(scratch), {})
    assert problem == f"cannot transfer the output 'taken' to '{home}/taken': Is a directory (and 1 more)"
    assert sorted(os.listdir(home)) == ["good", "taken"]


def test_a_private_folder_stays_private_and_a_pipe_is_not_replaced(tmp_path):
    home, scratch = tmp_path / "h", tmp_path / "s"
    home.mkdir()
    (scratch / "secret").mkdir(0o700, parents=True)
    (scratch / "pipe").touch()
    os.mkfifo(home / "pipe")
    problem = copy_out(Transfer(str(home), outputs=("secret", "pipe")), str(scratch), {})
    assert problem.endswith("it is not a regular file") and (home / "pipe").is_fifo()
    assert (home / "secret").stat().st_mode & 0o777 == 0o700
