"""Topic names. The MQTT server lets a login write only below its own name, so a topic proves who spoke.

broker/v1/SITE/from/LOGIN/NOUN/VERB[/CLIENT[/REQUEST]]
broker/v1/SITE/to/LOGIN/replies[/CLIENT]
broker/v1/SITE/to/LOGIN/CHANNEL
"""

from functools import lru_cache
from typing import NamedTuple

from broker_daemon.model.principals import Principal

ROOT = "broker/v1"
REPLIES = "replies"

_parse_login = lru_cache(maxsize=2**15)(Principal.parse)


class Origin(NamedTuple):
    """What the topic of a message to the daemon says."""

    principal: Principal
    operation: str
    client: str | None = None  # chooses the subtopic of the reply
    request_id: str | None = None  # makes a repeat harmless


def from_topic(site: str, sender: Principal | str, *levels: str) -> str:
    return "/".join((ROOT, site, "from", str(sender), *levels))


def to_topic(site: str, receiver: Principal | str, *levels: str) -> str:
    return "/".join((ROOT, site, "to", str(receiver), *levels))


def reply_channel(client: str | None) -> str:
    return f"{REPLIES}/{client}" if client else REPLIES


def parse_origin(topic: str) -> Origin:
    login, *levels = topic.split("/", 8)[4:] or [""]
    client, request_id = [*levels[2:], "", ""][:2]
    return Origin(_parse_login(login), "/".join(levels[:2]), client or None, request_id or None)
