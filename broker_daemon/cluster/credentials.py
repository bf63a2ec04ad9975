"""Making and revoking logins. The password file is the record of who has one."""

import secrets
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from broker_daemon.cluster import mosquitto
from broker_daemon.cluster.folder import ClusterFolder, rewrite
from broker_daemon.config.login import Login, load_login
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.hostlists import BadHostlist, expand_hosts
from broker_daemon.model.principals import Kind, Principal, checked_name
from broker_daemon.model.spelling import did_you_mean, quoted

MAX_AT_ONCE = 10_000
_WRITERS = 16  # each file waits for the disk, and those that wait together share the wait


@dataclass(frozen=True)
class Credential:
    name: str
    file: Path | None  # None once the admin has handed it over and deleted it
    is_new: bool = False


def new_password() -> str:
    return secrets.token_hex(24)


def principals_in(kind: Kind, words: Iterable[str]) -> list[Principal]:
    """Each word is a name, a list such as `a,b`, or a range such as `n[01-20]`."""
    names: dict[str, None] = {}
    for word in words:
        try:
            names.update(dict.fromkeys(expand_hosts(word)))
        except BadHostlist as error:
            raise BrokerError(f"Cannot read {quoted(word)} ({error}). Write a range as n[01-20].") from None
        if len(names) > MAX_AT_ONCE:
            raise BrokerError(f"That is over {MAX_AT_ONCE:,} names. Give fewer at a time.", Code.TOO_LARGE)
    if not names:
        raise BrokerError(f"Name at least one {kind}.")
    return [Principal(kind, checked_name(name, kind)) for name in names]


def add(folder: ClusterFolder, principals: Sequence[Principal], *, anew: bool = False) -> list[Credential]:
    """Those who have a login keep it, unless it is to be made `anew`."""
    with folder.changing():
        model = load_login(folder.daemon_login)
        hashes = mosquitto.read_passwords(folder.passwords)
        new = {principal for principal in principals if anew or str(principal) not in hashes}
        logins = [login_like(model, str(principal)) for principal in sorted(new)]
        with ThreadPoolExecutor(_WRITERS) as writers:
            list(writers.map(lambda login: login.save(folder.credential_of(login.principal)), logins))
        hashes |= {login.principal: mosquitto.password_hash(login.password) for login in logins}
        rewrite(folder.passwords, mosquitto.passwords_text(hashes))
    return [_credential(folder, principal, is_new=principal in new) for principal in principals]


def remove(folder: ClusterFolder, principals: Sequence[Principal]) -> list[str]:
    """Revoke all that exist, and return a sentence about each that does not."""
    with folder.changing():
        hashes = mosquitto.read_passwords(folder.passwords)
        unknown = [principal for principal in principals if hashes.pop(str(principal), None) is None]
        rewrite(folder.passwords, mosquitto.passwords_text(hashes))
        for principal in principals:
            folder.credential_of(principal).unlink(missing_ok=True)
    return [
        f"There is no {kind} {quoted(name)}."
        + (did_you_mean(name, _names(kind, hashes)) if len(unknown) == 1 else "")
        for kind, name in unknown
    ]


def list_all(folder: ClusterFolder, kind: Kind) -> list[Credential]:
    folder.require_set_up()
    names = _names(kind, mosquitto.read_passwords(folder.passwords))
    return [_credential(folder, Principal(kind, name)) for name in sorted(names)]


def login_like(model: Login, principal: str) -> Login:
    return replace(model, principal=principal, password=new_password(), file=None)


def _names(kind: Kind, logins: Iterable[str]) -> list[str]:
    return [login.removeprefix(f"{kind}.") for login in logins if login.startswith(f"{kind}.")]


def _credential(folder: ClusterFolder, principal: Principal, is_new: bool = False) -> Credential:
    file = folder.credential_of(principal)
    return Credential(principal.name, file if file.exists() else None, is_new)
