"""Control groups, v1 and v2: one for each shepherd, holding it and its job."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from broker_daemon.agent.devices import deny_devices
from broker_daemon.agent.messages import Confinement
from broker_daemon.agent.processes import field_of, read_proc

SHEPHERD_ALLOWANCE_MB = 8  # it shares the job's group, and must not eat into the job's limit

log = logging.getLogger(__name__)


def _read(folder: str, name: str) -> str:
    with open(f"{folder}/{name}") as file:
        return file.read()


def _write(folder: str, name: str, value: object) -> None:
    with open(f"{folder}/{name}", "w") as file:
        file.write(str(value))


def _write_if_present(folder: str, name: str, value: object) -> None:
    if os.path.exists(f"{folder}/{name}"):
        _write(folder, name, value)


class MemoryGauge:
    """Holds a group's files open, as they are read after every job."""

    def __init__(self, folder: str, events: str, usage: str) -> None:
        self._events = os.open(f"{folder}/{events}", os.O_RDONLY)
        self._usage = os.open(f"{folder}/{usage}", os.O_RDONLY)

    def ran_out(self) -> bool:
        return field_of(os.pread(self._events, 512, 0), b"oom_kill ") > 0

    def used_bytes(self) -> int:
        return int(os.pread(self._usage, 32, 0))

    def close(self) -> None:
        os.close(self._events)
        os.close(self._usage)


class Cgroups(ABC):
    """A keeper's part of the hierarchy. `parents` has a folder for each controller."""

    label: str
    _events_file: str
    _usage_file: str

    def __init__(self, parents: dict[str, str]) -> None:
        self.parents = parents

    @abstractmethod
    def prepare(self) -> None:
        """Make the parent folders. Raises OSError where that is not allowed."""

    @abstractmethod
    def enter(self, group: str, confinement: Confinement, closed_devices: Sequence[str]) -> None:
        """Make the group, and move the calling process, which has one thread, into it."""

    def gauge(self, group: str) -> MemoryGauge:
        return MemoryGauge(f"{self.parents['memory']}/{group}", self._events_file, self._usage_file)

    def groups(self) -> list[str]:
        return [entry.name for entry in os.scandir(self.parents["memory"]) if entry.is_dir()]

    def members(self, group: str) -> list[int]:
        try:
            return [int(pid) for pid in _read(f"{self.parents['memory']}/{group}", "cgroup.procs").split()]
        except OSError:
            return []

    def remove(self, group: str = "") -> None:
        """With no group, the parents."""
        for parent in set(self.parents.values()):
            with suppress(OSError):
                os.rmdir(f"{parent}/{group}")

    def _make(self, controller: str, group: str) -> str:
        folder = f"{self.parents[controller]}/{group}"
        os.makedirs(folder, exist_ok=True)
        return folder


class CgroupsV1(Cgroups):
    label = "cgroup v1"
    _events_file, _usage_file = "memory.oom_control", "memory.usage_in_bytes"

    def prepare(self) -> None:
        self._make("memory", "")
        for controller in self.parents.keys() - {"memory"}:
            try:
                folder = self._make(controller, "")
                if controller == "cpuset":  # a new set is empty, and takes no process
                    for name in ("cpuset.cpus", "cpuset.mems"):
                        _write(folder, name, _read(os.path.dirname(self.parents[controller]), name))
            except OSError as error:
                log.warning("Cannot use the %s controller: %s", controller, error)
                del self.parents[controller]

    def enter(self, group: str, confinement: Confinement, closed_devices: Sequence[str]) -> None:
        folders = [memory := self._make("memory", group)]
        if confinement.memory_limit_mb:
            limit = (confinement.memory_limit_mb + SHEPHERD_ALLOWANCE_MB) * 2**20
            _write(memory, "memory.limit_in_bytes", limit)
            _write_if_present(memory, "memory.memsw.limit_in_bytes", limit)
        if confinement.cores and "cpuset" in self.parents:
            folders.append(cpuset := self._make("cpuset", group))
            _write(cpuset, "cpuset.mems", _read(self.parents["cpuset"], "cpuset.mems"))
            _write(cpuset, "cpuset.cpus", ",".join(map(str, confinement.cores)))
        if closed_devices and "devices" in self.parents:
            folders.append(devices := self._make("devices", group))
            for number in _device_numbers(closed_devices):
                _write(devices, "devices.deny", f"c {os.major(number)}:{os.minor(number)} rwm")
        for folder in folders:
            _write(folder, "tasks", 0)  # unlike cgroup.procs, this takes no machine-wide lock


class CgroupsV2(Cgroups):
    label = "cgroup v2"
    _events_file, _usage_file = "memory.events", "memory.current"

    def __init__(self, folder: str, *, is_delegated: bool) -> None:
        super().__init__({"memory": folder})
        self._is_delegated = is_delegated

    def prepare(self) -> None:
        above = os.path.dirname(self.parents["memory"])
        wanted = ["memory", *({"cpuset"} & set(_read(above, "cgroup.controllers").split()))]
        enabling = " ".join(f"+{controller}" for controller in wanted)
        if self._is_delegated:  # a group that has controllers for its children can hold no process
            os.makedirs(leaf := f"{above}/keeper", exist_ok=True)
            for pid in [*_read(above, "cgroup.procs").split(), os.getpid()]:
                _write(leaf, "cgroup.procs", pid)
        _write(above, "cgroup.subtree_control", enabling)
        _write(self._make("memory", ""), "cgroup.subtree_control", enabling)

    def enter(self, group: str, confinement: Confinement, closed_devices: Sequence[str]) -> None:
        folder = self._make("memory", group)
        if confinement.memory_limit_mb:
            _write(folder, "memory.max", (confinement.memory_limit_mb + SHEPHERD_ALLOWANCE_MB) * 2**20)
            _write_if_present(folder, "memory.swap.max", 0)
        if confinement.cores:
            _write_if_present(folder, "cpuset.cpus", ",".join(map(str, confinement.cores)))
        if closed_devices:
            try:
                deny_devices(folder, _device_numbers(closed_devices))
            except OSError as error:
                log.warning("The kernel does not let other jobs' GPUs be closed to a job: %s", error)
        _write(folder, "cgroup.procs", 0)


def _device_numbers(paths: Sequence[str]) -> list[int]:
    return [os.stat(path).st_rdev for path in paths if os.path.exists(path)]


def locate(name: str, mountinfo: str, own_groups: str, delegated: str | None) -> Cgroups | None:
    """Where a keeper's groups belong, from the text of /proc/self/mountinfo and /proc/self/cgroup."""
    own = {
        controller: path
        for _, controllers, path in (line.split(":", 2) for line in own_groups.splitlines())
        for controller in controllers.split(",")
    }
    parents, unified = {}, None
    for line in mountinfo.splitlines():
        mount, _, source = line.partition(" - ")
        (root, point), (kind, *_, options) = mount.split()[3:5], source.split()
        if kind == "cgroup2":
            unified = unified or point
        elif kind == "cgroup":
            for controller in {"memory", "cpuset", "devices"} & set(options.split(",")):
                below = os.path.relpath(own.get(controller, root), root)
                parents[controller] = os.path.normpath(f"{point}/{below}/{name}")
    if "memory" in parents:
        return CgroupsV1(parents)
    # Not below the service's own group: once that has controllers for its children it can hold
    # no process, and systemd could not start the agent there again while jobs run on.
    if delegated and os.path.isdir(delegated):
        return CgroupsV2(f"{delegated}/{name}", is_delegated=True)
    return CgroupsV2(f"{unified}/{name}", is_delegated=False) if unified else None


def find_cgroups(name: str) -> Cgroups | None:
    mountinfo, own_groups = (os.fsdecode(read_proc(f"self/{file}")) for file in ("mountinfo", "cgroup"))
    cgroups = locate(name, mountinfo, own_groups, os.environ.get("BROKER_CGROUP"))
    try:
        if cgroups:
            cgroups.prepare()
    except OSError as error:
        log.info("Limits are enforced by watching processes, since cgroups cannot be made: %s", error)
        return None
    return cgroups
