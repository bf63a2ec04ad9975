import grp
import pwd

from broker_daemon.config.callers import Callers
from broker_daemon.model.principals import Principal


def groups_of(user):
    return Callers([]).identify(Principal.parse(f"user.{user}")).groups


def test_only_an_unknown_user_has_no_groups(monkeypatch):
    assert groups_of("no-such-user") == ()
    monkeypatch.setattr(grp, "getgrgid", {}.__getitem__)  # no group has a name
    assert groups_of("root")[0] == str(pwd.getpwnam("root").pw_gid)
