"""The keyword arguments that describe a job. None always means the default."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, TypedDict

from broker_daemon.model.jobs import EarlySignal, Item

JobId = str | int  # 123, "123_4" or "123_[1-9]"
JobIds = JobId | Iterable[JobId]
Word = str | bytes | PathLike[str]
Argument = Word | int | float
Size = int | str  # MiB, or text such as "4G"
Duration = int | str | timedelta  # seconds, or text such as "90m"


class Changes(TypedDict, total=False):
    """What can be asked for at submission and changed afterwards."""

    name: str | None
    priority: int | None
    cpus: int | None
    memory: Size | None
    memory_per_cpu: Size | None
    gpus: int | None
    assets: Mapping[str, int] | None
    time: Duration | None
    resources: str | Sequence[str] | None
    queue: str | None
    parallel_environment: str | None
    exclusive: bool | None
    require: str | None
    rank: str | None
    attributes: Mapping[str, Any] | None
    reservation: int | None


class JobOptions(Changes, total=False):
    script: str | PathLike[str] | None  # a file, read now; the command is then its arguments
    directory: Word | None
    environment: Mapping[str, str] | None  # in place of this process's
    clean_environment: bool | None  # only the basic variables of a login
    variables: Mapping[str, Argument] | None  # on top of the environment
    stdout: Word | None
    stderr: Word | None
    stdin: Word | None
    append: bool | None
    umask: int | None
    array: str | range | None
    items: Iterable[Argument | Sequence[Argument] | Item] | None  # a task for each, with these arguments
    after: JobIds | None
    retries: int | None
    retry_memory_factor: float | None
    early_signal: EarlySignal | None
    sites: str | Sequence[str] | None
    hold: bool | None
    interactive: bool | None


def as_tuple(one_or_many: Any) -> tuple[Any, ...]:
    return (one_or_many,) if isinstance(one_or_many, str | int) else tuple(one_or_many)
