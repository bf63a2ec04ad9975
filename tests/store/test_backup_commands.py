import sqlite3
from contextlib import closing

import pytest

from broker_daemon.cli.main import run_command_line
from broker_daemon.store import schema


@pytest.fixture
def broker(tmp_path, capsys):
    """Runs a command on a head node's folder whose settings put the state elsewhere."""
    for name in ("etc", "var"):
        (tmp_path / name).mkdir()
    (tmp_path / "etc" / "daemon.toml").write_text('login = "login.toml"\nstate_dir = "../var"\n')
    path = tmp_path / "var" / schema.DATABASE_NAME
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        schema.prepare(database, path)

    def run(command, file):
        code = run_command_line([command, str(tmp_path / file), "--dir", str(tmp_path / "etc")])
        return code, capsys.readouterr().err

    return run


def test_the_folder_of_a_head_node_leads_to_its_state(broker, tmp_path):
    assert broker("backup", "copy.db") == broker("restore", "copy.db") == (0, "")
    assert len(list((tmp_path / "var").glob("replaced-*.db"))) == 1
    assert not (tmp_path / "etc" / "state").exists()


@pytest.mark.parametrize(
    ("command", "file", "cause"),
    [("backup", "nowhere/copy.db", "no folder"), ("restore", "etc/daemon.toml", "a sound backup")],
)
def test_a_wrong_file_is_named(broker, command, file, cause):
    code, complaint = broker(command, file)
    assert (code, cause in complaint) == (1, True)


def test_without_a_head_node_the_site_of_a_plain_up_is_meant(broker, tmp_path, monkeypatch):
    (tmp_path / "var").rename(tmp_path / "state")
    monkeypatch.setattr("broker_daemon.config.daemon.DEFAULT_DAEMON_CONFIG", tmp_path / "absent.toml")
    monkeypatch.setattr("broker_daemon.config.login.default_up_folder", lambda: tmp_path)
    assert run_command_line(["backup", str(tmp_path / "copy.db")]) == 0
    assert (tmp_path / "copy.db").exists()
