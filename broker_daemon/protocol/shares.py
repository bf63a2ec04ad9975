"""What each user and group has lately used, as fair share counts it."""

from typing import Any, Literal

from broker_daemon.protocol.envelope import Answer, Empty, Operation


class Share(Answer):
    kind: Literal["user", "group"]
    name: str
    shares: float  # as configured
    usage: float  # the part of the site that it held, averaged with recent times counting most
    holding: float  # the part of the site that it holds now
    factor: float  # multiplies the urgency of its jobs: 1 with no usage, towards 0 with much


class Shares(Answer):
    half_life_s: int
    shares: list[Share]  # users, then groups, the heaviest first


SHARES = Operation("site/shares", "Show each user's and group's recent usage.", Empty, Shares, {})

OPERATIONS: tuple[Operation[Any, Any], ...] = (SHARES,)
