"""The settings that the core of a site reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct

from broker_daemon.collector.settings import CollectorSettings
from broker_daemon.core.delegation.settings import DelegationSettings, PeerSettings
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.order import QueueOrder
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.policies.chains import Chains
from broker_daemon.policies.order import DEFAULT_ORDER, ORDERS
from broker_daemon.policies.quotas import ReservationSettings
from broker_daemon.protocol.agents import HEARTBEAT_S

SHORTEST_LEASE_S = 2 * HEARTBEAT_S


class JobSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[jobs]` table."""

    default_time: str = "1d"
    impose_limits: bool = True  # on jobs that name none: the default time, and their share of memory
    lease: str = "20m"
    retry_delay: str = "5s"  # before the first retry; it doubles with each
    max_array_tasks: Annotated[int, Meta(ge=1)] = 2_000_000

    def __post_init__(self) -> None:
        parse_duration_s(self.retry_delay)
        if not parse_duration_s(self.default_time):
            raise BrokerError("jobs.default_time must be at least 1s.")
        if parse_duration_s(self.lease) < SHORTEST_LEASE_S:
            raise BrokerError(f"jobs.lease must be at least {SHORTEST_LEASE_S}s, to span two heartbeats.")


@dataclass(frozen=True)
class SiteSettings:
    name: str = "local"
    jobs: JobSettings = field(default_factory=JobSettings)
    planner: PlannerSettings = field(default_factory=PlannerSettings)
    collector: CollectorSettings = field(default_factory=CollectorSettings)
    chains: Chains = field(default_factory=Chains)
    order: QueueOrder = field(default_factory=ORDERS[DEFAULT_ORDER])
    delegation: DelegationSettings = field(default_factory=DelegationSettings)
    peers: Mapping[str, PeerSettings] = field(default_factory=dict)
    account_groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of peers' users' accounts
    reservations: ReservationSettings = field(default_factory=ReservationSettings)
    silence_s: float = 3.5 * HEARTBEAT_S  # after which a host is out of contact
    housekeeping_ms: int = 1000  # between looks for expired ads and silent hosts
    advertises_itself: bool = True
