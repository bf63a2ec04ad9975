"""The types of ad, and what tells the ads of one type apart."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from broker_daemon.classad import is_wrapped
from broker_daemon.collector.ad import Shape
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.ads import MAX_NAME_LENGTH

Key: TypeAlias = str | tuple[str, ...]  # a key of one part is that part

_NAME = ("Name",)
_NAME_OR_MACHINE = ("Name", "Machine")


class AdType(NamedTuple):
    name: str
    parts: tuple[tuple[str, ...], ...] = (_NAME,)  # for each part of the key, the attributes that can give it
    qualifier: str | None = None  # one more part, if the ad has it
    is_singleton: bool = False
    legacy_address: str | None = None


MACHINE = AdType("Machine", (_NAME_OR_MACHINE,), legacy_address="StartdIpAddr")

_BUILT_IN = {
    ad_type.name.lower(): ad_type
    for ad_type in (
        MACHINE,
        AdType("Scheduler", (_NAME_OR_MACHINE,), "ScheddName", legacy_address="ScheddIpAddr"),
        AdType("Submitter", (_NAME_OR_MACHINE,), "ScheddName", legacy_address="ScheddIpAddr"),
        AdType("License", (_NAME_OR_MACHINE,)),
        AdType("DaemonMaster", (_NAME_OR_MACHINE,), legacy_address="MasterIpAddr"),
        AdType("Collector", (_NAME_OR_MACHINE,), legacy_address="CollectorIpAddr"),
        AdType("Database", (_NAME_OR_MACHINE,), "ScheddName"),
        AdType("CkptServer", (("Machine",),)),
        AdType("Grid", (("HashName",), ("Owner",), ("ScheddName", "ScheddIpAddr"))),
        AdType("Storage"),
        AdType("HAD"),
        AdType("XferService"),
        AdType("Negotiator", is_singleton=True, legacy_address="NegotiatorIpAddr"),
        AdType("LeaseManager", is_singleton=True),
    )
}
_ALIASES = {
    "startd": "machine",
    "schedd": "scheduler",
    "submittor": "submitter",
    "master": "daemonmaster",
    "quill": "database",
}


@lru_cache(maxsize=1024)
def type_named(name: str) -> AdType:
    """Letter case is ignored, and an unknown name is a generic type."""
    key = _checked("MyType", name).lower()
    return _BUILT_IN.get(_ALIASES.get(key, key)) or AdType(name)


def identify(shape: Shape, sent: Sequence[Any]) -> tuple[AdType, Key]:
    """The type and key of an incoming ad."""
    ad_type = MACHINE
    if shape.type_position is not None:
        claimed = sent[shape.type_position]
        ad_type = type_named(claimed if type(claimed) is str else _checked("MyType", claimed))
    positions = shape.positions
    parts = []
    for choices in ad_type.parts:
        for name in choices:
            if (at := positions.get(name.lower())) is not None:
                parts.append(_checked(name, sent[at]))
                break
        else:
            raise BrokerError(f"An ad of type {ad_type.name} needs {' or '.join(choices)}. Add it.")
    if ad_type is MACHINE and "name" not in positions and "slotid" in positions:
        if type(slot := sent[positions["slotid"]]) is int:
            parts.append(str(slot))
    elif ad_type.qualifier and (at := positions.get(ad_type.qualifier.lower())) is not None:
        parts.append(_checked(ad_type.qualifier, sent[at]))
    return ad_type, parts[0] if len(parts) == 1 else tuple(parts)


def describe(ad_type: AdType, key: Key) -> str:
    return f"{ad_type.name} ad {quoted(key if isinstance(key, str) else ', '.join(key))}"


def _checked(name: str, value: Any) -> str:
    if type(value) is str and 0 < len(value) <= MAX_NAME_LENGTH and not is_wrapped(value):
        return value
    raise BrokerError(f"{name} must be a string of 1 to {MAX_NAME_LENGTH} characters, not an expression.")
