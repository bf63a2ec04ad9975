"""From the names in the `[policies]` table to policies: ours, and those of other packages."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from broker_daemon.config.plugins import Guarded
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import did_you_mean, quoted
from broker_daemon.planner.order import QueueOrder
from broker_daemon.policies.acceptance import ACCEPTANCE_POLICIES
from broker_daemon.policies.chains import Chains
from broker_daemon.policies.distribution import DISTRIBUTION_POLICIES
from broker_daemon.policies.location import LOCATION_POLICIES
from broker_daemon.policies.order import DEFAULT_ORDER, ORDERS
from broker_daemon.policies.transfer import TRANSFER_POLICIES

Choice = str | dict[str, Any]  # a name, or a table of `policy` and its parameters


class PolicySettings(Struct, frozen=True, forbid_unknown_fields=True):
    acceptance: tuple[Choice, ...] = ("fits", "queue_limit")
    foreign_acceptance: tuple[Choice, ...] = ("standard",)
    location: tuple[Choice, ...] = ("free_capacity",)
    distribution: tuple[Choice, ...] = ("standard",)
    transfer: tuple[Choice, ...] = ("starts_now",)
    order: Choice = DEFAULT_ORDER


def build_chains(settings: PolicySettings) -> Chains:
    shared_transfer = _chain("transfer", TRANSFER_POLICIES, settings.transfer)

    def with_transfer(choice: Choice) -> Choice:
        """`standard` asks the site's transfer rule, unless it names its own."""
        table: dict[str, Any] = {"policy": choice} if isinstance(choice, str) else choice
        if table.get("policy") != "standard":
            return choice
        own = table.get("transfer")
        listed: list[Any] = own if isinstance(own, list) else [own]
        return table | {"transfer": _chain("transfer", TRANSFER_POLICIES, listed) if own else shared_transfer}

    return Chains(
        acceptance=_chain("acceptance", ACCEPTANCE_POLICIES, map(with_transfer, settings.acceptance)),
        foreign_acceptance=_chain(
            "acceptance", ACCEPTANCE_POLICIES, map(with_transfer, settings.foreign_acceptance)
        ),
        location=_chain("location", LOCATION_POLICIES, settings.location),
        distribution=_chain("distribution", DISTRIBUTION_POLICIES, map(with_transfer, settings.distribution)),
    )


def build_order(choice: Choice) -> QueueOrder:
    order: QueueOrder = _build("order", ORDERS, choice)[1]
    return order


def _chain(kind: str, built_in: Mapping[str, Any], choices: Iterable[Choice]) -> list[tuple[str, Any]]:
    return [_build(kind, built_in, choice) for choice in choices]


def _build(kind: str, built_in: Mapping[str, Any], choice: Choice) -> tuple[str, Any]:
    parameters = {"policy": choice} if not isinstance(choice, dict) else dict(choice)
    name = parameters.pop("policy", None)
    if not isinstance(name, str):
        raise BrokerError(
            f'Each table in policies.{kind} needs a key such as policy = "{next(iter(built_in))}".'
        )
    factory = built_in.get(name) or _from_entry_point(kind, name, built_in)
    fields = getattr(factory, "__struct_encode_fields__", None)
    for key in parameters.keys() - fields if fields is not None else ():
        raise BrokerError(
            f"The {kind} policy {name} has no parameter {quoted(key)}.{did_you_mean(key, fields or ())}"
        )
    try:
        policy = factory(**parameters) if fields is None else msgspec.convert(parameters, factory)
    except Exception as error:
        raise BrokerError(f"In the {kind} policy {name}: {error}") from None
    return name, policy if name in built_in else Guarded(name, policy)


def _from_entry_point(kind: str, name: str, built_in: Mapping[str, Any]) -> Any:
    from importlib.metadata import entry_points  # slow, and most sites never need it

    installed = entry_points(group=f"broker_daemon.{kind}")
    if name not in installed.names:
        known = [*built_in, *installed.names]
        hint = did_you_mean(name, known) or f" There are: {', '.join(known)}."
        raise BrokerError(f"There is no {kind} policy {quoted(name)}.{hint}")
    try:
        return installed[name].load()
    except Exception as error:
        raise BrokerError(f"The {kind} policy {name} cannot be loaded: {error!r}") from None
