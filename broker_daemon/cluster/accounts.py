"""Unix accounts: finding them, and putting credentials in their homes."""

import grp
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from broker_daemon.config.login import CLIENT_FILE, Login, load_login
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import did_you_mean, quoted

Account = pwd.struct_passwd


def is_root() -> bool:
    return os.geteuid() == 0


def own_account() -> Account:
    return pwd.getpwuid(os.geteuid())


def find_account(name: str) -> Account | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def ids_of(account: Account) -> tuple[int, int]:
    return account.pw_uid, account.pw_gid


def members_of(group_name: str) -> list[str]:
    """Those listed in the group, and those whose primary group it is."""
    try:
        group = grp.getgrnam(group_name)
    except KeyError:
        hint = did_you_mean(group_name, [group.gr_name for group in grp.getgrall()])
        raise BrokerError(f"There is no Unix group {quoted(group_name)}.{hint}", Code.NOT_FOUND) from None
    primary = [account.pw_name for account in pwd.getpwall() if account.pw_gid == group.gr_gid]
    if not primary and not group.gr_mem:
        raise BrokerError(f"The Unix group {quoted(group_name)} has no members.", Code.NOT_FOUND)
    return sorted({*group.gr_mem, *primary})


def install_in_home(user: str, login: Login) -> Path:
    """Save the login where the user's commands look for it."""
    account = find_account(user)
    if account is None:
        raise BrokerError(f"There is no Unix account {quoted(user)} on this machine.", Code.NOT_FOUND)
    path = Path(account.pw_dir, ".config", "broker", CLIENT_FILE)
    with _acting_as(account):
        try:
            for folder in (path.parent.parent, path.parent):
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise BrokerError(f"Cannot make {error.filename}: {error.strerror}.", Code.FAILED) from None
        refuse_to_replace_another(path, login)
        login.save(path)
    return path


def refuse_to_replace_another(path: Path, login: Login) -> None:
    """A credential file may only give way to a newer one of the same login."""
    if not os.path.lexists(path):
        return
    present = load_login(path) if os.path.isfile(path) else None
    if present is None or (present.site, present.principal) != (login.site, login.principal):
        raise BrokerError(
            f"{path} exists, and is not the login of {login.principal} at site {login.site}. Move it away.",
            Code.CONFLICT,
        )


@contextmanager
def _acting_as(account: Account) -> Iterator[None]:
    """Root must not follow the links that a user has laid in their home, and on NFS cannot enter it."""
    if account.pw_uid == os.geteuid():
        yield
        return
    if not is_root():
        raise BrokerError(f"Only root can write to the home of {account.pw_name}. Use sudo.", Code.FORBIDDEN)
    group, groups = os.getegid(), os.getgroups()
    os.initgroups(account.pw_name, account.pw_gid)
    os.setegid(account.pw_gid)
    os.seteuid(account.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)
