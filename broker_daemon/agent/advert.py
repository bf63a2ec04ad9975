"""The host's ad: what it says, and keeping it alive in the collector."""

import asyncio
import datetime
import logging
import os
import platform
import pwd
import random
import re
import shutil
import time
from pathlib import Path

from broker_daemon import __version__
from broker_daemon.agent.hardware import Hardware
from broker_daemon.agent.processes import field_of, read_proc
from broker_daemon.agent.requests import Requests
from broker_daemon.classad import ClassAdError, ad_from_json, quote
from broker_daemon.config.agent import AgentSettings
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import quoted
from broker_daemon.model.units import parse_duration_s, parse_size_mb
from broker_daemon.protocol.ads import MERGE, UPDATE, JsonAd

RENEWALS_PER_LIFETIME = 6
_RETRY_S = 1.0
_DISK_BITS = 6
_DISTRIBUTIONS = {"rhel": "RedHat", "centos": "CentOS", "almalinux": "AlmaLinux"}  # as HTCondor spells them
_SET_BY_THE_AGENT = {
    *("mytype", "name", "machineresources", "cpus", "memory", "gpus", "requirements", "limitsenforcedby"),
    *("classadlifetime", "daemonstarttime", "updatesequencenumber", "loadavg", "memoryavailable"),
}

log = logging.getLogger(__name__)


def describe_host(name: str, settings: AgentSettings, hardware: Hardware, *, single_user: bool) -> JsonAd:
    """The attributes that do not change. Raises BrokerError if the settings spoil the ad."""
    _check_names(settings)
    requirements = settings.requirements
    if not single_user and os.getuid() != 0:
        requirements = f"TARGET.Owner =?= {quote(pwd.getpwuid(os.getuid()).pw_name)} && ({requirements})"
    assets = {"Cpus": hardware.cpus, "Memory": hardware.memory_mb, "GPUs": len(hardware.gpus)}
    assets |= settings.resources
    system = os.uname()
    found = {
        "Machine": system.nodename,
        "OpSys": system.sysname.upper(),
        "Arch": system.machine.upper(),
        "KernelVersion": system.release,
        "BrokerVersion": __version__,
        "TotalMemory": hardware.total_memory_mb,
        **_describe_distribution(),
        **_describe_gpus(hardware),
    }
    overridden = {key.lower() for key in (*settings.attributes, *settings.resources)}
    ad = {
        "MyType": "Machine",
        "Name": name,
        **{key: value for key, value in found.items() if key.lower() not in overridden},
        **settings.attributes,
        **assets,
        "MachineResources": " ".join(assets),
        "Requirements": True if requirements == "true" else f"/Expr({requirements})/",
        "ClassAdLifetime": parse_duration_s(settings.advertise_every) * RENEWALS_PER_LIFETIME,
    }
    try:
        ad_from_json(ad)
    except ClassAdError as error:
        raise BrokerError(f"The agent's 'attributes' or 'requirements' are wrong: {error}") from None
    return ad


def _check_names(settings: AgentSettings) -> None:
    seen = set()
    for name in (*settings.resources, *settings.attributes):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise BrokerError(f"{quoted(name)} cannot name an attribute. Use letters, digits and _.")
        if name.lower() in _SET_BY_THE_AGENT:
            raise BrokerError(
                f"The agent sets {name} itself. Take it out of 'attributes' and 'resources'; "
                "cpus, memory, gpus and requirements have keys of their own."
            )
        if name.lower() in seen:
            raise BrokerError(f"{name} is given twice in the agent's 'attributes' and 'resources'.")
        seen.add(name.lower())
        if isinstance(settings.attributes.get(name), datetime.date | datetime.time):
            raise BrokerError(f"The attribute {name} is a TOML date or time. Put it in quotes.")


def _describe_distribution() -> JsonAd:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return {}
    name = _DISTRIBUTIONS.get(release["ID"], release["ID"].capitalize())
    major = release.get("VERSION_ID", "").partition(".")[0]
    version = {"OpSysMajorVer": int(major)} if major.isdecimal() else {}
    return {"OpSysName": name, "OpSysAndVer": name + major, **version}


def _describe_gpus(hardware: Hardware) -> JsonAd:
    """Of unlike GPUs the least is told, since a job may be given any of them."""
    gpus = hardware.gpus
    ad = {
        "GPUModel": ", ".join(sorted({gpu.model for gpu in gpus if gpu.model})),
        "GPUMemory": min((parse_size_mb(gpu.memory) for gpu in gpus if gpu.memory), default=None),
        "GPUCapability": min((gpu.capability for gpu in gpus if gpu.capability), default=None),
    }
    return {key: value for key, value in ad.items() if value}


def _measure_load() -> JsonAd:
    available_mb = field_of(read_proc("meminfo"), b"MemAvailable:") // 1024
    return {"LoadAvg": round(os.getloadavg()[0], 2), "MemoryAvailable": available_mb}


def _free_disk_kb(folder: Path) -> int:
    """Rounded down by up to 3%, since each change makes the daemon match jobs afresh."""
    try:
        free_kb = shutil.disk_usage(folder).free // 1024
    except OSError:
        return 0
    dropped_bits = max(free_kb.bit_length() - _DISK_BITS, 0)
    return free_kb >> dropped_bits << dropped_bits


class Advertiser:
    """Renews the ad by merging what changed, so that attributes that a script merged in survive."""

    def __init__(self, ad: JsonAd, every_s: int, scratch: Path, requests: Requests) -> None:
        self.ad = ad
        self._scratch = scratch
        self._every_s, self._requests = every_s, requests
        self._started_s = int(time.time())
        self._sequence = 0
        self._told: JsonAd | None = None
        self._due = asyncio.Event()

    def renew_now(self) -> None:
        self._due.set()

    async def run(self) -> None:
        await self._due.wait()
        while True:
            self._due.clear()
            renewal = asyncio.create_task(self._renew_in_time())
            try:
                await self._due.wait()
            finally:
                renewal.cancel()  # its answer may be one that a daemon that has gone will never send

    async def _renew_in_time(self) -> None:
        # Hosts that met the daemon together must not renew together ever after.
        pause_s = random.uniform(0, self._every_s)
        while True:
            while not await self._try_to_renew():
                await asyncio.sleep(_RETRY_S)
            await asyncio.sleep(pause_s)
            pause_s = self._every_s

    async def _try_to_renew(self) -> bool:
        """False if another try may do better."""
        try:
            await self._renew()
        except BrokerError as error:
            if error.code in (Code.OUTCOME_UNKNOWN, Code.BUSY):
                return False
            log.error("The daemon refuses this host's ad: %s", error)
        return True

    async def _renew(self) -> None:
        ad = self.ad | _measure_load()
        if not any(name.lower() == "disk" for name in ad):  # in a thread, since a file server can hang
            ad["Disk"] = await asyncio.to_thread(_free_disk_kb, self._scratch)
        if (told := self._told) is not None:
            changed = {key: value for key, value in ad.items() if told.get(key) != value}
            merged = await self._requests.ask(MERGE, self._stamped(changed))
            if merged.found and not merged.gap and not merged.late:
                self._told = ad
                return
        self._told = None
        # A late update is that of an agent that started within the same second as the one before.
        while (await self._requests.ask(UPDATE, self._stamped(ad))).late:
            self._started_s += 1
        self._told = ad

    def _stamped(self, attributes: JsonAd) -> JsonAd:
        self._sequence += 1
        stamp = {"DaemonStartTime": self._started_s, "UpdateSequenceNumber": self._sequence}
        return {"MyType": "Machine", "Name": self.ad["Name"]} | attributes | stamp
