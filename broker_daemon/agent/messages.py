"""What the agent and the keeper say to each other.

A keeper outlives an upgrade of its agent, so new fields need defaults.
"""

from msgspec import Struct

from broker_daemon.core.host.inventory import Inventory


class Tagged(Struct, tag=True, omit_defaults=True, gc=False):
    pass


class Setup(Tagged):
    """The agent's first message."""

    host: str
    inventory: Inventory
    gpu_devices: dict[str, str]  # by id
    slots: int
    scratch: str
    single_user: bool
    min_uid: int
    cgroups: bool
    rlimits: dict[str, int]
    client_patience_s: float


class RelayOrders(Tagged):
    payload: bytes


class RelayCall(Tagged):
    payload: bytes


class BusUp(Tagged):
    pass


class Leave(Tagged):
    pass


class Health(Tagged):
    complaint: str | None


class WhoRuns(Tagged):
    token: str
    job_id: int


ToKeeper = Setup | RelayOrders | RelayCall | BusUp | Leave | Health | WhoRuns


class Welcome(Tagged):
    host: str
    limits_enforced_by: str


class Outgoing(Tagged):
    """For the daemon."""

    operation: str
    payload: bytes


class DaemonHeard(Tagged):
    """The daemon has a new epoch, or has changed its mind about giving this host work."""

    refusal: str | None


class RunBy(Tagged):
    token: str
    user: str | None


class Left(Tagged):
    pass


ToAgent = Welcome | Outgoing | DaemonHeard | RunBy | Left


class Confinement(Struct, frozen=True, gc=False):
    """What is fixed for a shepherd's life."""

    user: str
    runs_jobs: bool = True  # or else it only reads output
    cores: tuple[int, ...] = ()
    gpus: tuple[str, ...] = ()
    memory_limit_mb: int = 0  # 0 is none
