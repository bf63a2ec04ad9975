"""The daemon's settings file."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from broker_daemon.collector.settings import CollectorSettings
from broker_daemon.config.files import load_toml, path_in
from broker_daemon.config.login import SYSTEM_FOLDER
from broker_daemon.config.policies import PolicySettings, build_chains, build_order
from broker_daemon.core.delegation.settings import DelegationSettings, PeerSettings
from broker_daemon.core.records import Snapshot
from broker_daemon.core.settings import JobSettings, SiteSettings
from broker_daemon.core.site import Site
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.principals import checked_name
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.policies.quotas import ReservationSettings

DAEMON_FILE = "daemon.toml"
DEFAULT_DAEMON_CONFIG = SYSTEM_FOLDER / DAEMON_FILE


class RequestLimits(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[limits]` table. Each holds for one login."""

    requests_per_s: Annotated[int, Meta(ge=1)] = 100_000  # beyond it, requests wait their turn
    waiting_requests: Annotated[int, Meta(ge=1)] = 50_000  # beyond these two, they are refused as `busy`
    waiting_mb: Annotated[int, Meta(ge=8)] = 64


class MetricsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[metrics]` table: where `/metrics` and `/healthz` are served."""

    enabled: bool = True
    address: Annotated[str, Meta(min_length=1, max_length=255)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 9788  # 0 is any free one


class DaemonConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    login: Path | None = None  # `broker serve` needs both; `broker up` has its own server
    probe_login: Path | None = None
    state_dir: Path = Path("/var/lib/broker")
    admins: tuple[str, ...] = ()  # users, and groups as @name
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    keep_history: str | None = None  # a duration; none keeps everything
    jobs: JobSettings = field(default_factory=JobSettings)
    policies: PolicySettings = field(default_factory=PolicySettings)
    planner: PlannerSettings = field(default_factory=PlannerSettings)
    reservations: ReservationSettings = field(default_factory=ReservationSettings)
    collector: CollectorSettings = field(default_factory=CollectorSettings)
    delegation: DelegationSettings = field(default_factory=DelegationSettings)
    peers: dict[str, PeerSettings] = {}
    limits: RequestLimits = field(default_factory=RequestLimits)
    metrics: MetricsSettings | None = None  # without the table, on for `broker serve` and off for `broker up`

    def __post_init__(self) -> None:
        for name in self.peers:
            checked_name(name, "site")
        if self.keep_history_ms == 0:
            raise BrokerError("keep_history cannot be zero. Leave it out to keep everything.")

    @property
    def keep_history_ms(self) -> int | None:
        return None if self.keep_history is None else 1000 * parse_duration_s(self.keep_history)

    def site_settings(self, name: str) -> SiteSettings:
        chains, order = build_chains(self.policies), build_order(self.policies.order)
        return SiteSettings(
            name,
            self.jobs,
            self.planner,
            self.collector,
            chains,
            order,
            self.delegation,
            self.peers,
            reservations=self.reservations,
        )


def load_daemon_config(path: Path) -> DaemonConfig:
    config = load_toml(path, DaemonConfig)
    try:
        Site(config.site_settings("trial"), Snapshot(), 0)  # some tables are judged only as they are used
    except BrokerError as error:
        raise BrokerError(f"{path}: {error}") from None
    peers = {  # their logins are text, since the core knows no `Path`
        name: replace(peer, login=peer.login and str(path_in(path, peer.login)))
        for name, peer in config.peers.items()
    }
    return replace(config, peers=peers)
