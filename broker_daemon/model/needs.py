"""What a job asks of the cluster, and what it is given."""

from collections.abc import Mapping

from msgspec import Struct

# Integer amounts by lower-case name. A resource that is absent is zero.
Resources = Mapping[str, int]
CPUS = "cpus"
MEMORY = "memory"  # MiB
GPUS = "gpus"


class Needs(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """All that decides where and when a task can run. Equal needs share one evaluation."""

    cpus: int = 1  # on one host; with `resources`, only a note of the fewest that those can take
    memory_mb: int | None = None  # on each host; with neither memory field, the cores' share of the host
    memory_per_cpu_mb: int | None = None
    gpus: int = 0  # on each host
    assets: tuple[tuple[str, int], ...] = ()  # custom host resources and site-wide counters
    time_limit_s: int | None = None  # none is endless
    resources: tuple[str, ...] = ()  # hierarchical requests; several are moldable alternatives
    queue: str | None = None
    parallel_environment: str | None = None
    exclusive: bool = False
    require: str | None = None  # ClassAd expressions
    rank: str | None = None
    attributes: tuple[tuple[str, str], ...] = ()  # custom job attributes: name and ClassAd expression
    reservation: int | None = None


class Grant(Struct, frozen=True, array_like=True, gc=False):
    """The part of one host that an attempt holds."""

    host: str
    resources: Resources
