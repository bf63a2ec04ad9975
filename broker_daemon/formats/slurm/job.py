"""The job that a set of Slurm's options describes."""

import os
import re

from broker_daemon.config.login import CONFIG_VARIABLE
from broker_daemon.formats.description import (
    WHOLE_SITE,
    Description,
    Fields,
    Source,
    array_of,
    id_template,
    job_name,
    offer_of,
    overridden,
    with_account,
)
from broker_daemon.formats.settings import Setting, Warnings, whole_number
from broker_daemon.formats.slurm import values
from broker_daemon.formats.slurm.layout import GEOMETRY, GPU_OPTIONS, MPI_MAPPING, Layout
from broker_daemon.formats.slurm.options import MEMORY, Options
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.templates import literal
from broker_daemon.model.units import parse_size_mb

_STREAMS = {"output": "stdout", "error": "stderr", "input": "stdin"}
_DEFAULT_NICE = 100
_OF_A_PARENT_JOB = re.compile(r"SLURM_(?!CONF$)|SLURMD_")
_ALWAYS = {
    "SLURM_JOB_NAME": "%{name}",
    "SLURM_JOB_USER": "%{user}",
    "SLURM_JOB_NODELIST": "%{hosts}",
    "SLURM_NODELIST": "%{hosts}",
    "SLURM_JOB_NUM_NODES": "%{host_count}",
    "SLURM_NNODES": "%{host_count}",
    "SLURM_CPUS_ON_NODE": "%{cpus}",
    "SLURM_JOB_CPUS_PER_NODE": "%{cpus_by_host}",
    "SLURM_RESTART_COUNT": "%{restarts}",
    "SLURMD_NODENAME": "%{host}",
    "BROKER_HOSTFILE": "%{hostfile}",  # for `srun`, even in a job of one core
    "SLURM_NODEID": "0",
    "SLURM_PROCID": "0",
    "SLURM_GTIDS": "0",
    "SLURM_CLUSTER_NAME": "broker",
    "SLURM_LOCALID": "0",
    # Open MPI would see the variables above, and try to start its ranks through a real Slurm.
    **{f"{prefix}_MCA_{part}": "^slurm" for prefix in ("OMPI", "PRTE") for part in ("ras", "plm")},
}


def describe(options: Options, source: Source, base: Fields, warnings: Warnings) -> Description:
    """`base` says what runs, and under which name unless the options give one."""
    options.vet(warnings)
    _give_way(options, source)
    named_hosts = _hosts(options, "nodelist", source) or _hosts(options, "nodefile", source)
    layout = Layout(options, len(named_hosts))
    own = {
        "name": job_name(options.text("job-name") or base["name"]),
        "directory": source.absolute(source.from_home(options.text("chdir") or ".")),
        "time": options.parsed("time", values.time_limit_s),
        "array": options.parsed("array", values.array),
        "exclusive": "exclusive" in options or None,
        **_order(options, warnings),
        **_hosts_wanted(options, source, layout, named_hosts),
        **_assets(options),
        **_environment(options, source),
        **layout.fields(),
    }
    fields = overridden(base | own, source.overrides)
    if not fields.get("interactive"):
        fields = _streams(options, fields, source) | fields
    variables = _ALWAYS | layout.variables() | _variables(options, source, fields)
    is_singleton = "singleton" in (options.text("dependency") or "").lower()
    return Description(offer_of(fields, variables), (fields["name"],) if is_singleton else ())


def _give_way(options: Options, source: Source) -> None:
    """So that the job's variables tell of what it got from the command line, not of the script's wish."""
    overrides = source.overrides
    if "cpus" in overrides or "resources" in overrides:
        options.discard(*GEOMETRY)
    if "cpus" in overrides:
        options["cpus-per-task"] = Setting("cpus-per-task", str(overrides["cpus"]), "--cpus", "")
    if "memory" in overrides or "memory_per_cpu" in overrides:
        options.discard(*MEMORY)
    if "gpus" in overrides:
        options.discard(*GPU_OPTIONS)
        options["gpus-per-node"] = Setting("gpus-per-node", str(overrides["gpus"]), "--gpus", "")


def _order(options: Options, warnings: Warnings) -> Fields:
    """Where and when the job waits."""
    queue, *others = (options.text("partition") or "").split(",")
    if others:
        warnings.add(options["partition"], "names several partitions, and only the first is used")
    nice = options.parsed("nice", lambda text: whole_number(text, -(10**9)) if text else _DEFAULT_NICE)
    return {
        "queue": queue or None,
        "attributes": with_account(options.text("account")),
        "priority": options.number("priority", 0) or -(nice or 0),
        "hold": "hold" in options,
        "after": tuple(options.parsed("dependency", values.dependencies) or ()),
        "reservation": options.parsed("reservation", _reservation),
        "early_signal": options.parsed("signal", values.early_signal),
    }


def _reservation(text: str) -> int:
    if not text.isdecimal():
        raise BrokerError("Reservations go by number here. `broker reserve list` shows them.")
    return whole_number(text)


def _hosts(options: Options, name: str, source: Source) -> list[str]:
    def read(text: str) -> list[str]:
        return values.host_names(source.text_of(text) if "/" in text or name == "nodefile" else text)

    return options.parsed(name, read) or []


def _hosts_wanted(options: Options, source: Source, layout: Layout, named_hosts: list[str]) -> Fields:
    excluded = _hosts(options, "exclude", source)
    if not (
        named_hosts or excluded or layout.gpu_type or options.text("constraint") or options.text("prefer")
    ):
        return {}
    from broker_daemon.formats import conditions  # few jobs need the ClassAd package, which is slow to import

    required = [
        options.text("constraint") and options.parsed("constraint", values.feature_condition),
        layout.gpu_type and conditions.has_gpu_type(layout.gpu_type),
        conditions.is_one_of(named_hosts) if named_hosts else None,
        f"!{conditions.is_one_of(excluded)}" if excluded else None,
    ]
    preferred = options.text("prefer") and options.parsed("prefer", values.feature_condition)
    return {"require": conditions.all_of(filter(None, required)), "rank": preferred}


def _assets(options: Options) -> Fields:
    assets: dict[str, int] = {}
    for option in ("gres", "licenses"):
        for name, kind, count in options.parsed(option, values.counted_names) or ():
            if name != "gpu" and (kind or count > 10**9):
                raise options[option].refusal(f"{name} can only have a count, of at most {10**9:,}")
            if name != "gpu":
                assets[name] = assets.get(name, 0) + count
    return {"assets": assets or None}


def _environment(options: Options, source: Source) -> Fields:
    passes_all, named = values.exported(options.text("export") or "ALL", source.environment)
    inherited = {
        name: value for name, value in source.environment.items() if not _OF_A_PARENT_JOB.match(name)
    }
    for name in MPI_MAPPING if "SLURM_JOB_ID" in source.environment else ():
        inherited.pop(name, None)
    if not passes_all:
        named = _way_to_slurm_commands(source) | named
    return {
        "environment": inherited if passes_all else None,
        "variables": {name: literal(value) for name, value in named.items()},
    }


def _way_to_slurm_commands(source: Source) -> dict[str, str]:
    """Slurm's own are on every PATH and know their cluster, whatever a job leaves behind."""
    folders = source.environment.get("PATH", "").split(":")
    home = [folder for folder in folders if os.path.exists(source.local(os.path.join(folder, "srun")))][:1]
    config = {name: value for name, value in source.environment.items() if name == CONFIG_VARIABLE}
    return config | {"PATH": ":".join([*home, "/usr/local/bin", "/usr/bin", "/bin"])}


def _streams(options: Options, fields: Fields, source: Source) -> Fields:
    known: dict[str, str | int] = {"t": 0, "n": 0, "s": "batch"}
    if "array" not in fields:
        known["a"] = values.NO_TASK
    patterns = {"stdout": "slurm-%A_%a.out" if "array" in fields else "slurm-%j.out"}
    for option, stream in _STREAMS.items():
        if pattern := options.text(option):
            patterns[stream] = os.devnull if pattern.lower() == "none" else source.from_home(pattern)
    job_id = id_template(fields)
    paths = {stream: values.path_template(pattern, known, job_id) for stream, pattern in patterns.items()}
    return {**paths, "append": bool(options.parsed("open-mode", values.appends))}


def _variables(options: Options, source: Source, fields: Fields) -> dict[str, str]:
    memory, per_cpu = fields.get("memory"), fields.get("memory_per_cpu")
    fixed = {
        "SLURM_SUBMIT_DIR": source.directory,
        "SLURM_SUBMIT_HOST": os.uname().nodename,
        "SLURM_JOB_PARTITION": fields.get("queue", WHOLE_SITE),
        "SLURM_JOB_UID": str(os.getuid()),
        "SLURM_JOB_GID": str(os.getgid()),
        "SLURM_JOB_RESERVATION": fields.get("reservation"),
        "SLURM_JOB_ACCOUNT": options.text("account"),
        "SLURM_OPEN_MODE": "a" if fields.get("append") else None,
        "SLURM_JOB_QOS": options.text("qos"),
        "SLURM_JOB_DEPENDENCY": options.text("dependency"),
        "SLURM_MEM_PER_NODE": memory and parse_size_mb(memory),
        "SLURM_MEM_PER_CPU": per_cpu and parse_size_mb(per_cpu),
        **{f"SLURM_{name.upper().replace('-', '_')}": options.text(name) for name in GPU_OPTIONS},
    }
    variables = {name: literal(str(value)) for name, value in fixed.items() if value}
    variables |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), id_template(fields))
    if fields.get("gpus") or any("/gpu=" in request for request in fields.get("resources", ())):
        variables["SLURM_GPUS_ON_NODE"] = "%{gpus}"
        variables["SLURM_JOB_GPUS"] = "%{gpu_ids}"
    if array := array_of(fields):
        variables |= {
            "SLURM_ARRAY_JOB_ID": "%{job}",
            "SLURM_ARRAY_TASK_ID": "%{task}",
            "SLURM_ARRAY_TASK_COUNT": str(indices.count(array)),
            "SLURM_ARRAY_TASK_MIN": str(array[0][0]),
            "SLURM_ARRAY_TASK_MAX": str(array[-1][1]),
            "SLURM_ARRAY_TASK_STEP": str(array[0][2] if len(array) == 1 else 1),
        }
    return variables
