"""Which submit commands are obeyed, ignored and refused, and what those about resources ask for."""

import math
import re
from fnmatch import fnmatchcase
from functools import lru_cache

from broker_daemon import classad
from broker_daemon.formats.conditions import all_of
from broker_daemon.formats.description import Fields, Source, job_name, whole_number
from broker_daemon.formats.htcondor.macros import CLUSTER, checked, number_of, truth_of
from broker_daemon.formats.settings import NO_MAIL, Setting, Warnings, by_name
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.units import parse_size_mb

Commands = dict[str, Setting]  # expanded, by their usual names

_LAUNCH = """
    arguments environment error executable initialdir input output shell
    preserve_relative_paths should_transfer_files transfer_input_files transfer_output_files
    transfer_output_remaps when_to_transfer_output
"""
_OBEYED = """
    accounting_group allowed_execute_duration allowed_job_duration batch_name concurrency_limits getenv
    gpus_maximum_capability gpus_minimum_capability gpus_minimum_memory hold max_materialize max_retries
    priority rank require_gpus requirements transfer_executable universe
"""
_SYNONYMS = {
    **{f"request{name}": f"request_{name}" for name in ("cpus", "memory", "disk", "gpus")},
    "request_cpu": "request_cpus",
    "request_gpu": "request_gpus",
    "requiregpus": "require_gpus",
    "args": "arguments",
    "env": "environment",
    "prio": "priority",
    "preferences": "rank",
    "stdin": "input",
    "stdout": "output",
    "stderr": "error",
    "initial_dir": "initialdir",
    "iwd": "initialdir",
    "jobbatchname": "batch_name",
    "my.jobbatchname": "batch_name",
    "userlog": "log",
    **{f"my.request{name}": f"request_{name}" for name in ("cpus", "memory", "disk", "gpus")},
}
_IGNORED = by_name(
    {
        NO_MAIL: "notification notify_user email_attributes",
        "`broker show` and `broker wait` take the place of the event log": (
            "log log_xml dagman_log job_ad_information_attrs submit_event_notes ulog_execute_attrs"
        ),
        "disk space is not counted": "request_disk image_size",
        "a job's files and streams reach it through the shared file system": (
            "copy_to_spool transfer_input transfer_output transfer_error stream_input stream_output "
            "stream_error encrypt_input_files encrypt_output_files dont_encrypt_input_files "
            "dont_encrypt_output_files max_transfer_input_mb max_transfer_output_mb skip_filechecks"
        ),
        "the broker keeps no such label": "accounting_group_user description job_machine_attrs",
        "jobs get their host's resource limits": "coresize stack_size",
        "the broker orders, keeps and stops jobs in its own way": (
            "max_idle nice_user leave_in_queue keep_claim_idle job_lease_duration next_job_start_delay "
            "want_graceful_removal job_max_vacate_time max_job_retirement_time kill_sig_timeout run_as_owner "
            "periodic_release periodic_hold_reason periodic_hold_subcode "
            "on_exit_hold_reason on_exit_hold_subcode"
        ),
    }
)
_REFUSED = by_name(
    {
        "use max_retries and allowed_execute_duration": (
            "on_exit_hold on_exit_remove periodic_hold periodic_remove periodic_vacate retry_until "
            "success_exit_code"
        ),
        "submit with --retry-mem": "retry_request_memory*",
        "the broker takes no checkpoints": "checkpoint_* transfer_checkpoint_files",
        "files go to and from initialdir. Use transfer_output_remaps, or move them in the executable": (
            "output_destination output_directory transfer_plugins public_input_files remote_initialdir"
        ),
        "start the container in the executable": "docker_* container_* my.singularityimage",
        "the broker has no start times": "deferral_* cron_*",
        "a job is stopped with TERM, then KILL": "kill_sig remove_kill_sig hold_kill_sig",
        "ask for several hosts with --resources": "machine_count",
        "say it in `requirements`": "cuda_version gpus_minimum_runtime",
        "the broker has nothing like it": (
            "noop_job skip_if_dataflow concurrency_limits_expr encrypt_execute_directory grid_resource "
            "x509userproxy use_x509userproxy use_oauth_services use_scitokens scitokens_file "
            "jar_files java_vm_args"
        ),
    }
)
_AS_IT_IS_HERE = {  # in any other command that is not obeyed, that is "false"
    "on_exit_remove": ("true",),
    "success_exit_code": ("0",),
    "machine_count": ("1",),
    "notification": ("never",),
    **dict.fromkeys(("stream_output", "stream_error"), ("true", "false")),
    **dict.fromkeys(("kill_sig", "remove_kill_sig", "hold_kill_sig"), ("sigterm", "15")),
}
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


@lru_cache(maxsize=4096)
def command_name(macro: str) -> str | None:
    """None for a name that is only the user's own macro."""
    name = _SYNONYMS.get(macro, macro)
    is_known = not shapes_job(name) or name in _OBEYED.split() or _refusal(name)
    return name if is_known or name.startswith(("my.", "request_")) else None


@lru_cache(maxsize=4096)
def shapes_job(name: str) -> bool:
    """Whether jobs that differ in this command must be submitted apart."""
    return name not in _LAUNCH.split() and name not in _IGNORED


@lru_cache(maxsize=4096)
def _refusal(name: str) -> str | None:
    return next((reason for pattern, reason in _REFUSED.items() if fnmatchcase(name, pattern)), None)


def vet(commands: Commands, warnings: Warnings) -> None:
    for name, setting in commands.items():
        value = setting.value.lower()
        if value in _AS_IT_IS_HERE.get(name, ("false",)):
            continue
        if reason := _refusal(name):
            raise setting.refusal(reason)
        if name in _IGNORED:
            warnings.ignore(setting, _IGNORED[name])
        if name == "universe" and value not in ("vanilla", "5"):
            raise setting.refusal("only the vanilla universe is")


def job_fields(commands: Commands, source: Source) -> Fields:
    """All but how each job is launched."""
    ad = _custom_attributes(commands)
    attributes = {commands[f"my.{key}"].spelling[-len(key) :]: classad.value_to_json(ad[key]) for key in ad}
    if "accounting_group" in commands:
        attributes["Account"] = job_name(commands["accounting_group"].value)
    limits = (_count(commands, name, ad) for name in ("allowed_execute_duration", "allowed_job_duration"))
    resources = _resources(commands, ad)
    conditions = _about_hosts(commands, "requirements")
    conditions += _gpu_conditions(commands) if resources["gpus"] else []
    name, getenv = commands.get("batch_name"), commands.get("getenv")
    return resources | {
        "name": name and job_name(name.value.strip('"').replace(CLUSTER, "")),
        "time": min(filter(None, limits), default=None),
        "priority": _count(commands, "priority", ad, least=-(10**9)),
        "retries": _count(commands, "max_retries", ad),
        "hold": "hold" in commands and commands["hold"].parsed(truth_of),
        "attributes": attributes or None,
        "require": all_of(conditions),
        "rank": all_of(_about_hosts(commands, "rank")),
        "environment": getenv and getenv.parsed(lambda text: _inherited(text, source)),
    }


def _resources(commands: Commands, attributes: dict[str, classad.Value]) -> Fields:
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
    assets |= _concurrency_limits(commands)
    return {"cpus": cpus or None, "gpus": gpus, "memory": memory_mb or None, "assets": assets or None}


def _count(commands: Commands, name: str, ad: dict[str, classad.Value], least: int = 0) -> int | None:
    if name not in commands:
        return None
    return commands[name].parsed(lambda text: whole_number(str(math.ceil(number_of(text, ad))), least))


def _custom_attributes(commands: Commands) -> dict[str, classad.Value]:
    return {
        name[3:]: classad.from_tree(setting.parsed(checked).tree)
        for name, setting in commands.items()
        if name.startswith("my.")
    }


def _expressions(commands: Commands, name: str) -> list[str]:
    if name not in commands:
        return []
    commands[name].parsed(checked)
    return [commands[name].value]


def _about_hosts(commands: Commands, name: str) -> list[str]:
    """A site that gives its hosts one of HTCondor's own attributes is still believed."""

    def with_stand_in(found: re.Match[str]) -> str:
        stand_in = _STAND_INS.get(found[0].lower().removeprefix("target."))
        return f"({found[0]} ?: {stand_in})" if stand_in else found[0]

    return [_STRING_OR_NAME.sub(with_stand_in, text) for text in _expressions(commands, name)]


def _gpu_conditions(commands: Commands) -> list[str]:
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


def _concurrency_limits(commands: Commands) -> dict[str, int | None]:
    if "concurrency_limits" not in commands:
        return {}
    with commands["concurrency_limits"].blamed():
        pairs = [
            entry.partition(":") for entry in re.findall(r"[^,\s]+", commands["concurrency_limits"].value)
        ]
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
