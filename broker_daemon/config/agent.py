"""The settings of a compute host."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from broker_daemon.config.files import load_toml
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted
from broker_daemon.model.units import parse_duration_s, parse_size_mb

DEFAULT_AGENT_CONFIG = Path("/etc/broker/agent.toml")

Count = Annotated[int, Meta(ge=0, le=10**9)]
Size = Count | str  # MiB, or such as "4G"
Duration = Count | str  # seconds, or such as "5m"
Rlimit = Literal["as", "core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "rss", "stack"]


class Gpu(Struct, frozen=True):
    id: str  # as CUDA_VISIBLE_DEVICES has it
    model: str | None = None
    memory: Size | None = None
    capability: float | None = None
    device: str | None = None  # the file that other jobs are kept from

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_/:.-]+", self.id):
            raise BrokerError(f'{quoted(self.id)} is not the id of one GPU. Write gpus = ["0", "1"].')


class AgentSettings(Struct, frozen=True, kw_only=True):
    login: Path | None = None  # the host's credential file
    state_dir: Path = Path("/var/lib/broker-agent")
    scratch_dir: Path = Path("/tmp")  # holds each job's TMPDIR

    # What the host offers. Left out, each is found.
    cpus: Annotated[int, Meta(ge=1, le=10**6)] | None = None
    memory: Size | None = None
    gpus: tuple[Gpu | str, ...] | None = None
    resources: dict[str, Count] = {}
    attributes: dict[str, Any] = {}
    requirements: str = "true"  # which jobs it takes
    advertise_every: Duration = 10

    cgroups: bool = True
    bind_cores: bool = True
    min_uid: Annotated[int, Meta(ge=1)] = 1000
    rlimits: dict[Rlimit, Annotated[int, Meta(ge=0, le=2**62)] | Literal["unlimited"]] = {}
    client_patience: Duration = 60  # how long the client of an interactive job may be silent

    health_command: tuple[str, ...] = ()
    health_every: Duration = 300

    def __post_init__(self) -> None:
        for key in ("advertise_every", "client_patience", "health_every"):
            if parse_duration_s(getattr(self, key)) < 1:
                raise BrokerError(f"The key {key!r} must be at least one second.")
        if self.memory is not None and parse_size_mb(self.memory) < 1:
            raise BrokerError("The key 'memory' must be at least 1M.")
        ids = [gpu.id for gpu in self.listed_gpus() or ()]
        if len(set(ids)) < len(ids):
            raise BrokerError("The key 'gpus' lists an id twice, so two jobs would share that GPU.")

    def listed_gpus(self) -> list[Gpu] | None:
        if self.gpus is None:
            return None
        return [Gpu(gpu) if isinstance(gpu, str) else gpu for gpu in self.gpus]


def load_agent_settings(path: Path) -> AgentSettings:
    return load_toml(path, AgentSettings)
