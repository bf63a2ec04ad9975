"""Who a login is on this site, and whether it may ask for something."""

import grp
import os
import pwd
import time
from collections.abc import Mapping, Sequence
from typing import Any

from broker_daemon.core.delegation.settings import PeerSettings
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.protocol.envelope import Operation

REMEMBERED_S = 60  # a directory service can be slow, and groups seldom change


class Callers:
    def __init__(self, admins: Sequence[str]) -> None:
        self._admins = frozenset(admins)
        self._known: dict[Principal, Caller] = {}
        self._fresh_until = 0.0

    def identify(self, principal: Principal) -> Caller:
        if principal.kind is not Kind.USER:
            return Caller(principal)
        if time.monotonic() > self._fresh_until:
            self._known.clear()
            self._fresh_until = time.monotonic() + REMEMBERED_S
        if principal not in self._known:
            groups = _groups_of(principal.name)
            is_admin = not self._admins.isdisjoint([principal.name, *(f"@{group}" for group in groups)])
            self._known[principal] = Caller(principal, is_admin, groups)
        return self._known[principal]

    def foreign_accounts(self, peers: Mapping[str, PeerSettings]) -> dict[str, tuple[str, ...]]:
        """With their groups. A job can read its account's credentials, so none may be an admin's."""
        accounts = {account for peer in peers.values() for account in peer.users.values()}
        callers = [self.identify(Principal(Kind.USER, account)) for account in sorted(accounts)]
        for caller in callers:
            if caller.is_admin or caller.principal.name == "root":
                raise BrokerError(
                    f"A peer's user is mapped to {caller.principal.name}, an admin. Choose another account."
                )
        return {caller.principal.name: caller.groups for caller in callers}


def authorise(caller: Caller, operation: Operation[Any, Any]) -> None:
    if caller.principal.kind not in operation.senders:
        raise BrokerError(f"A {caller.principal.kind} login cannot use {operation.name}.", Code.FORBIDDEN)
    if operation.admins_only and not caller.is_admin:
        raise BrokerError(
            f"Only admins may use {operation.name}, and {caller.principal.name} is not named as one.",
            Code.FORBIDDEN,
        )


def _groups_of(user: str) -> tuple[str, ...]:
    """The primary group comes first. Only a user whom the head node does not know has none."""
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        return ()
    return tuple(map(_group_name, os.getgrouplist(user, account.pw_gid)))


def _group_name(group_id: int) -> str:
    try:
        return grp.getgrgid(group_id).gr_name
    except KeyError:
        return str(group_id)
