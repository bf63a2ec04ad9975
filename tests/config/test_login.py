import pytest
from msgspec.structs import replace

from broker_daemon.config import login as logins
from broker_daemon.config.login import Login, find_login, load_login, offered_login
from broker_daemon.model.errors import BrokerError

ALICE = Login(address="head", site="lab", principal="user.alice", password="s\"e\\c'ret", ca="-- a --\nb\n")


def test_a_login_survives_its_file_and_keeps_its_password_out_of_logs(tmp_path):
    ALICE.save(tmp_path / "a.toml")
    assert replace(load_login(tmp_path / "a.toml"), file=None) == ALICE
    assert "ret" not in repr(ALICE)


def test_a_name_cannot_be_a_wildcard(tmp_path):
    (tmp_path / "a.toml").write_text(ALICE.to_toml().replace("user.alice", "user.#"))
    with pytest.raises(BrokerError, match=r"a\.toml: '#' cannot be the name of a user"):
        load_login(tmp_path / "a.toml")


def test_places_are_searched_in_order(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "up"))
    monkeypatch.setattr(logins, "SYSTEM_FOLDER", tmp_path / "system" / "broker")
    monkeypatch.delenv("BROKER_CONFIG", raising=False)

    def place(name):
        (tmp_path / name / "broker").mkdir(parents=True)
        replace(ALICE, site=name).save(tmp_path / name / "broker" / "client.toml")
        return tmp_path / name / "broker" / "client.toml"

    with pytest.raises(BrokerError, match="No broker was found"):
        find_login()
    for name in ("up", "system", "user"):
        place(name)
        assert find_login().site == name
    monkeypatch.setenv("BROKER_CONFIG", str(place("variable")))
    assert find_login().site == "variable"
    assert find_login(place("option")).site == "option"
    with pytest.raises(BrokerError, match="No such file"):
        find_login(tmp_path / "mistyped.toml")


def test_the_login_of_broker_up_is_good_only_while_it_is_offered(tmp_path):
    with offered_login(tmp_path, ALICE) as path:
        login = load_login(path)
        assert login.current().password == ALICE.password
        assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(BrokerError, match="not running"):
        login.current()


def test_a_job_from_another_site_uses_only_a_login_that_it_names(tmp_path, monkeypatch):
    ALICE.save(tmp_path / "client.toml")
    monkeypatch.setattr(logins, "SYSTEM_FOLDER", tmp_path)
    monkeypatch.delenv("BROKER_CONFIG", raising=False)
    monkeypatch.setenv("BROKER_FOREIGN", "1")
    with pytest.raises(BrokerError, match="came from another site"):
        find_login()
    assert find_login(tmp_path).principal == "user.alice"
