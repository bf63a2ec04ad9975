"""What the jobs of a submit file ask for: resources, hosts, limits and a place in the queue."""

import math
import re
from fnmatch import fnmatchcase

from broker_daemon import classad
from broker_daemon.formats.conditions import all_of
from broker_daemon.formats.description import Fields, Source, job_name, with_account
from broker_daemon.formats.htcondor.macros import CLUSTER, checked, number_of, truth_of
from broker_daemon.formats.settings import Settings, by_name, whole_number
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.units import parse_size_mb

_GPU_PROPERTIES = {"capability": "GPUCapability", "globalmemorymb": "GPUMemory", "devicename": "GPUModel"}
_GPU_BOUNDS = {
    "gpus_minimum_capability": "GPUCapability >=",
    "gpus_maximum_capability": "GPUCapability <=",
    "gpus_minimum_memory": "GPUMemory >=",
}
_STAND_INS = by_name(  # for what every HTCondor machine advertises
    {
        "true": "hasfiletransfer",
        "TARGET.Cpus": "totalcpus totalslotcpus detectedcpus",
        "TARGET.Memory": "totalslotmemory detectedmemory",
        "TARGET.GPUs": "totalgpus totalslotgpus",
        "TARGET.GPUCapability": "cudacapability gpus_capability",
        "TARGET.GPUMemory": "cudaglobalmemorymb gpus_globalmemorymb",
        "TARGET.GPUModel": "cudadevicename gpus_devicename",
    }
)
_STRING_OR_NAME = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\w.])[A-Za-z_][\w.]*(?![\w.]|\s*\()')
_KEYWORDS = {"true", "false", "undefined", "error", "is", "isnt"}


def job_fields(commands: Settings, source: Source) -> Fields:
    """All but how each job is launched."""
    ad = _custom_attributes(commands)
    attributes = {commands[f"my.{key}"].spelling[-len(key) :]: classad.value_to_json(ad[key]) for key in ad}
    attributes |= with_account(commands.text("accounting_group")) or {}
    limits = (_count(commands, name, ad) for name in ("allowed_execute_duration", "allowed_job_duration"))
    resources = _resources(commands, ad)
    conditions = _about_hosts(commands, "requirements")
    conditions += _gpu_conditions(commands) if resources["gpus"] else []
    name = commands.text("batch_name")
    return resources | {
        "name": name and job_name(name.strip('"').replace(CLUSTER, "")),
        "time": min(filter(None, limits), default=None),
        "priority": _count(commands, "priority", ad, least=-(10**9)),
        "retries": _count(commands, "max_retries", ad),
        "hold": commands.parsed("hold", truth_of),
        "attributes": attributes or None,
        "require": all_of(conditions),
        "rank": all_of(_about_hosts(commands, "rank")),
        "environment": commands.parsed("getenv", lambda text: _inherited(text, source)),
    }


def _resources(commands: Settings, attributes: dict[str, classad.Value]) -> Fields:
    cpus, gpus = (_count(commands, name, attributes) for name in ("request_cpus", "request_gpus"))
    ad = attributes | {"requestcpus": cpus or 1, "requestgpus": gpus or 0}
    memory = commands.get("request_memory")
    is_size = memory and re.fullmatch(r"[0-9.]+\s*[A-Za-z]{0,3}", memory.value)
    memory_mb = memory.parsed(parse_size_mb) if memory and is_size else _count(commands, "request_memory", ad)
    assets = {
        name.removeprefix("request_"): _count(commands, name, ad)
        for name in commands
        if re.fullmatch("request_(?!(cpus|gpus|memory|disk)$).+", name)
    }
    assets |= commands.parsed("concurrency_limits", _concurrency_limits) or {}
    return {"cpus": cpus or None, "gpus": gpus, "memory": memory_mb or None, "assets": assets or None}


def _count(commands: Settings, name: str, ad: dict[str, classad.Value], least: int = 0) -> int | None:
    return commands.parsed(name, lambda text: whole_number(str(math.ceil(number_of(text, ad))), least))


def _custom_attributes(commands: Settings) -> dict[str, classad.Value]:
    return {
        name[3:]: classad.from_tree(setting.parsed(checked).tree)
        for name, setting in commands.items()
        if name.startswith("my.")
    }


def _expressions(commands: Settings, name: str) -> list[str]:
    return [] if commands.parsed(name, checked) is None else [commands[name].value]


def _about_hosts(commands: Settings, name: str) -> list[str]:
    """A site that gives its hosts one of HTCondor's own attributes is still believed."""

    def with_stand_in(found: re.Match[str]) -> str:
        stand_in = _STAND_INS.get(found[0].lower().removeprefix("target."))
        return f"({found[0]} ?: {stand_in})" if stand_in else found[0]

    return [_STRING_OR_NAME.sub(with_stand_in, text) for text in _expressions(commands, name)]


def _gpu_conditions(commands: Settings) -> list[str]:
    def renamed(found: re.Match[str]) -> str:
        if found[0].startswith('"') or found[0].lower() in _KEYWORDS:
            return found[0]
        if found[0].lower() not in _GPU_PROPERTIES:
            raise commands["require_gpus"].refusal("only Capability, GlobalMemoryMb and DeviceName are known")
        return f"TARGET.{_GPU_PROPERTIES[found[0].lower()]}"

    conditions = [_STRING_OR_NAME.sub(renamed, text) for text in _expressions(commands, "require_gpus")]
    for name, test in _GPU_BOUNDS.items():
        if name in commands:
            bound = commands[name].parsed(parse_size_mb if name.endswith("memory") else number_of)
            conditions.append(f"TARGET.{test} {bound}")
    return conditions


def _concurrency_limits(text: str) -> dict[str, int]:
    pairs = [entry.partition(":") for entry in re.findall(r"[^,\s]+", text)]
    return {name.lower(): math.ceil(number_of(amount or "1")) for name, _, amount in pairs}


def _inherited(text: str, source: Source) -> dict[str, str] | None:
    """`getenv` is true, false, or patterns of names, of which those after `!` are left out."""
    if text.lower() in ("true", "t", "yes", "1", "false", "f", "no", "0"):
        return dict(source.environment) if truth_of(text) else None
    patterns = re.findall(r"[^,;\s]+", text.lower())
    wanted = [each for each in patterns if not each.startswith("!")] or ["*"]
    unwanted = [each[1:] for each in patterns if each.startswith("!")]
    if not all(re.fullmatch(r"!?[\w*]+", each) for each in patterns):
        raise BrokerError("Write true, false, or names such as PATH, CUDA*.")

    def is_among(name: str, among: list[str]) -> bool:
        return any(fnmatchcase(name.lower(), each) for each in among)

    environment = source.environment
    return {
        name: environment[name]
        for name in environment
        if is_among(name, wanted) and not is_among(name, unwanted)
    }
