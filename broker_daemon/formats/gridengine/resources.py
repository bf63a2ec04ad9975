"""Grid Engine's `-l`, `-pe` and `-q`, in Grid Engine's units."""

import math
import re
import signal

from broker_daemon.formats.conditions import all_of, matches_wildcards
from broker_daemon.formats.description import Fields, spread
from broker_daemon.formats.settings import Setting, Settings, Warnings, by_name, whole_number
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import EarlySignal

NOTIFY_S = 60  # Grid Engine's default, from a warning signal to the kill

_MEMORY = (  # for each slot. The first of them that a job names is its limit.
    *("h_vmem", "h_rss", "h_data", "m_mem_free", "s_vmem", "s_rss", "s_data"),
    *("mem_free", "mf", "virtual_free", "vf", "mem", "rmem", "ram_free", "tmem"),
)
_GPUS = ("gpu", "gpus", "ngpus", "gpu_card")
_IGNORED = by_name(
    {
        "jobs get their host's resource limits": "h_stack s_stack h_core s_core h_fsize s_fsize",
        "scratch space is not counted": "tmpfs tmp_free scratch tscratch disk",
        "only wall-clock time is limited": "h_cpu s_cpu",
    }
)
_AT_LEAST = {"num_proc": "Cpus", "p": "Cpus", "m_core": "Cpus"}
_ARCHITECTURES = {"amd64": "X86_64", "arm64": "AARCH64", "ppc64le": "PPC64LE"}
_MULTIPLIERS = {"": 1} | {
    letter: base**power
    for letters, base in (("kmgt", 1000), ("KMGT", 1024))
    for power, letter in enumerate(letters, 1)
}
_ONE_HOST = re.compile(
    r"smp|thread|openmp(?!i)|omp(?!i)|share|shm|serial|local|multicore|onenode|single", re.IGNORECASE
)
_YES, _NO = ("", "true", "1"), ("false", "0")
_OPEN_RANGE_FACTOR = 16


def needs_of(hard: Settings, warnings: Warnings) -> Fields:
    asked = Settings(each for setting in hard.every("l") for each in _resources(setting))
    fields = _resource_fields(asked, warnings)
    if queues := [setting.value for setting in hard.every("q")]:
        chosen = _queue_fields(hard["q"]._replace(value=",".join(queues)), warnings)
        fields |= chosen | {"require": all_of(filter(None, (fields["require"], chosen["require"])))}
    return fields | (hard.parsed("pe", _slot_fields) or {})


def rank_of(soft: list[Setting], warnings: Warnings) -> str | None:
    wishes = []
    for setting in soft:
        if setting.name == "l":
            for wish in _resources(setting):
                if wish.name.startswith(("h_", "s_")) or wish.name in ("mem_free", "virtual_free"):
                    warnings.ignore(wish, "a limit cannot be a soft request")
                elif wish.name in _GPUS:
                    warnings.ignore(wish, "GPUs cannot be a soft request")
                else:
                    wishes.append(_condition(wish))
        elif "@" in setting.value:
            wishes.append(matches_wildcards("Name", "|".join(re.findall("@([^,]+)", setting.value))))
        else:
            warnings.ignore(setting, "a queue cannot be a soft request")
    return " + ".join(f"ifThenElse(({wish}) =?= true, 1, 0)" for wish in wishes) or None


def _resources(setting: Setting) -> list[Setting]:
    """Each `name=value` of one `-l`, as a setting of its own."""
    pairs = [pair.partition("=") for pair in re.split(r"[,\s]+", setting.value) if pair]
    return [Setting(name.lower(), value, f"-l {name}", setting.place) for name, _, value in pairs]


def _resource_fields(asked: Settings, warnings: Warnings) -> Fields:
    fields = _times(asked)
    sizes = [asked[name].parsed(_size_mb) for name in _MEMORY if name in asked]
    fields["memory_per_cpu"] = next(filter(None, sizes), None)
    conditions, assets = [], {}
    for name, setting in asked.items():
        if name in ("h_rt", "s_rt", *_MEMORY):
            continue
        if name in _IGNORED:
            warnings.ignore(setting, _IGNORED[name])
        elif name in _GPUS:
            fields["gpus"] = 1 if setting.value.lower() in _YES else setting.number(0)
        elif name in ("exclusive", "excl"):
            fields["exclusive"] = setting.value.lower() not in _NO
        elif name in ("qname", "q"):
            fields["queue"] = setting.value
        elif setting.value.isdecimal() and name not in _AT_LEAST:
            assets[name] = setting.number(0)
        else:
            conditions.append(_condition(setting))
    return fields | {"require": all_of(conditions), "assets": assets or None}


def _condition(setting: Setting) -> str:
    name, value = setting.name, setting.value
    if not re.fullmatch("[a-z_][a-z0-9_]*", name) or "&" in value or "!" in value[1:]:
        raise setting.refusal("say it with `#BROKER --require`")
    if name in ("hostname", "h"):
        return _on_hosts(setting, value)
    if name in ("arch", "a"):
        wanted = [ours for theirs, ours in _ARCHITECTURES.items() if theirs in value] or ["*"]
        if not value.startswith(("lx", "linux", "*")):
            raise setting.refusal("the broker's hosts run Linux")
        return matches_wildcards("Arch", "|".join(wanted))
    if name in ("mem_total", "mt"):
        return f"TARGET.TotalMemory >= {setting.parsed(_size_mb)}"
    if name in _AT_LEAST or value.isdecimal():
        return f"TARGET.{_AT_LEAST.get(name, name)} >= {setting.number()}"
    if value.lower() in (*_YES, *_NO):
        return f"TARGET.{name} {'=?=' if value.lower() in _YES else '=!='} true"
    return matches_wildcards(name, value)


def _on_hosts(setting: Setting, pattern: str) -> str:
    if "@" in pattern:
        raise setting.refusal("the broker has no host groups. Use a queue")
    return matches_wildcards("Name", pattern)


def _queue_fields(setting: Setting, warnings: Warnings) -> Fields:
    """From a list of `QUEUE`, `QUEUE@HOST` and `*@HOST`."""
    entries = [entry.partition("@") for entry in setting.value.split(",")]
    queue = entries[0][0]
    if any(other != queue for other, _, _ in entries):
        warnings.add(setting, "names several queues, and only the first is used")
    if queue != "*" and re.search(r"[*?\[|!]", queue):
        raise setting.refusal("name one queue")
    hosts = [host for other, _, host in entries if other == queue]
    condition = _on_hosts(setting, "|".join(hosts)) if all(hosts) else None
    return {"queue": queue.strip("*") or None, "require": condition}


def _slot_fields(text: str) -> Fields:
    """From `NAME N`, `NAME N-M`, `NAME -M` or `NAME N-`. The most slots that are free win."""
    name, _, ranges = text.partition(" ")
    counts: set[int] = set()
    for each in ranges.split(","):
        first, dash, last = each.partition("-")
        least = whole_number(first or "1")
        most = whole_number(last) if last else least * _OPEN_RANGE_FACTOR if dash else least
        counts.update(spread(range(min(least, most), max(least, most) + 1)))
    fields: Fields = {"parallel_environment": name.strip("*") or None, "cpus": min(counts)}
    prefix = "/host=1" if _ONE_HOST.search(name) else ""
    if len(counts) > 1 or (not prefix and min(counts) > 1):
        fields["resources"] = tuple(
            f"{prefix}/core={count}" for count in spread(sorted(counts, reverse=True))
        )
    return fields


def _times(asked: Settings) -> Fields:
    """At the soft limit a job gets USR1, and is killed a little later."""
    hard, soft = asked.parsed("h_rt", _seconds), asked.parsed("s_rt", _seconds)
    if not soft or (hard and hard <= soft):
        return {"time": hard}
    limit_s = hard or soft + NOTIFY_S
    return {"time": limit_s, "early_signal": EarlySignal(signal.SIGUSR1.value, limit_s - soft)}


def _seconds(text: str) -> int | None:
    if text.lower() == "infinity":
        return None
    found = re.fullmatch("(?:([0-9]{0,6}):([0-9]{0,9}):)?([0-9]{0,9})", text)
    if not found or not text.strip(":0"):
        raise BrokerError("Write seconds, or hours:minutes:seconds, above zero.")
    hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return (hours * 60 + minutes) * 60 + seconds


def _size_mb(text: str) -> int | None:
    if text.lower() == "infinity":
        return None
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})(?:([kmgtKMGT])[bB]?)?", text)
    if not found:
        raise BrokerError("Write, for example, 512M or 4G.")
    size_mb = float(found[1]) * _MULTIPLIERS[found[2] or ""] / 2**20
    if 0 < size_mb < 1:
        raise BrokerError("That is under 1 MiB: a bare number is bytes. Write, for example, 512M.")
    return math.ceil(size_mb)
