"""The `[delegation]` and `[peers.NAME]` tables."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.principals import checked_name
from broker_daemon.model.units import parse_duration_s

ANY_SITE = "any"
ANY_USER = "*"

Fact = Literal["size", "free_cpus", "queued_cpus", "waits"]


class DelegationSettings(Struct, frozen=True, forbid_unknown_fields=True):
    disclose: tuple[Fact, ...] | None = None  # unsaid is nothing, but in a replay
    session: str = "5s"  # how long an offer stands, and how long an accept holds resources
    offer_again: bool = True  # when a peer announces room; otherwise only as a job begins to wait
    dispatcher: bool = False  # the site has no hosts, and all its jobs may leave
    sites_at_once: Annotated[int, Meta(ge=1, le=100)] = 3  # that a dispatcher asks

    def __post_init__(self) -> None:
        if not self.session_ms:
            raise BrokerError("delegation.session must be at least 1s.")

    @property
    def session_ms(self) -> int:
        return 1000 * parse_duration_s(self.session)


class PeerSettings(Struct, frozen=True, forbid_unknown_fields=True):
    login: str | None = None  # our credential file there; without one we send it nothing
    users: dict[str, str] = {}  # its users' accounts here; "*" is for all who are not named
    skip_acceptance: bool = False  # for a dispatcher that this site obeys

    def __post_init__(self) -> None:
        for account in self.users.values():
            checked_name(account, "user")

    def account_of(self, user: str) -> str | None:
        return self.users.get(user, self.users.get(ANY_USER))
