"""What this machine has."""

import ctypes
import logging
import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from broker_daemon.agent.processes import field_of, read_proc
from broker_daemon.config.agent import AgentSettings, Gpu
from broker_daemon.model.units import parse_size_mb

_NVML_LIBRARY = "libnvidia-ml.so.1"  # the one that pynvml loads

log = logging.getLogger(__name__)


class Hardware(Struct, frozen=True):
    cpus: int
    cores: tuple[int, ...]  # to bind jobs to
    memory_mb: int  # for jobs
    total_memory_mb: int
    gpus: list[Gpu]


def survey(settings: AgentSettings) -> Hardware:
    cores = sorted(os.sched_getaffinity(0), key=_place_of_core)
    cpus = settings.cpus or len(cores)
    total_mb = _total_memory_mb()
    kept_mb = min(max(total_mb // 20, 512), 8192, total_mb // 4)  # for the system
    gpus = settings.listed_gpus()
    return Hardware(
        cpus,
        tuple(cores[:cpus]) if settings.bind_cores and cpus <= len(cores) else (),
        total_mb - kept_mb if settings.memory is None else parse_size_mb(settings.memory),
        total_mb,
        find_gpus() if gpus is None else gpus,
    )


def _place_of_core(core: int) -> tuple[int, ...]:
    """Sorts the threads of one core together, and the cores of one socket."""
    topology = Path(f"/sys/devices/system/cpu/cpu{core}/topology")
    try:
        return (*(int((topology / name).read_text()) for name in ("physical_package_id", "core_id")), core)
    except (OSError, ValueError):
        return (0, core, core)


def _total_memory_mb() -> int:
    """The machine's, or the container's if that is less."""
    sizes = [field_of(b"\n" + read_proc("meminfo"), b"MemTotal:") * 1024]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes) // 2**20


def find_gpus() -> list[Gpu]:
    try:
        ctypes.CDLL(_NVML_LIBRARY)  # most hosts lack it, and are spared the import
    except OSError as error:
        return _none_since(error)
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return _none_since(error)
    gpus = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            gpus.append(_describe_gpu(index))
        except pynvml.NVMLError as error:
            log.warning("GPU %d is not offered: %s", index, error)
    pynvml.nvmlShutdown()
    return gpus


def _none_since(error: Exception) -> list[Gpu]:
    if os.path.exists("/dev/nvidiactl"):
        log.warning("No GPU is offered, since NVML does not start: %s", error)
    return []


def _describe_gpu(index: int) -> Gpu:
    import pynvml

    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory_mb = device = None
    with suppress(pynvml.NVMLError_NotSupported):  # it shares the host's
        memory_mb = pynvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20
    with suppress(pynvml.NVMLError_NotSupported):  # as under WSL
        device = f"/dev/nvidia{pynvml.nvmlDeviceGetMinorNumber(handle)}"
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    # By UUID, since CUDA numbers only the devices that a job can open, and in an order of its own.
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    return Gpu(uuid, pynvml.nvmlDeviceGetName(handle), memory_mb, float(f"{major}.{minor}"), device)
