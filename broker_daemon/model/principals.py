"""Who is speaking: the name of a login carries its kind."""

import re
from enum import StrEnum
from typing import NamedTuple

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted

# Narrower than MQTT allows, since names also stand in password files, ACLs and file names.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@$-]{0,127}")


class Kind(StrEnum):
    USER = "user"
    HOST = "host"
    SITE = "site"
    DAEMON = "daemon"


def checked_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise BrokerError(
            f"{quoted(name)} cannot be the name of a {what}. "
            "Use up to 128 letters, digits and the marks _ . @ $ -, starting with a letter, digit or _."
        )
    return name


class Principal(NamedTuple):
    kind: Kind
    name: str

    @classmethod
    def parse(cls, login: str) -> "Principal":
        kind, _, name = login.partition(".")
        try:
            return cls(Kind(kind), checked_name(name, kind))
        except ValueError:
            raise BrokerError(
                f"{quoted(login)} is not a login. Write user.NAME, host.NAME or site.NAME."
            ) from None

    def __str__(self) -> str:
        return f"{self.kind}.{self.name}"


class Caller(NamedTuple):
    """The sender of a request, as proven by its topic."""

    principal: Principal
    is_admin: bool = False
    groups: tuple[str, ...] = ()

    def may_steer(self, owner: str) -> bool:
        return self.is_admin or self.principal == (Kind.USER, owner)
