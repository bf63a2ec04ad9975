"""The job that a Grid Engine script describes."""

import os
import re
import signal
from collections.abc import Iterator

from broker_daemon.formats.description import (
    Description,
    Fields,
    Reading,
    Source,
    array_of,
    job_name,
    offer_of,
    overridden,
    script_fields,
    with_account,
)
from broker_daemon.formats.gridengine import resources
from broker_daemon.formats.gridengine.options import script_settings, yes_or_no
from broker_daemon.formats.settings import Setting, Settings, Warnings
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import EarlySignal
from broker_daemon.model.templates import literal

_PSEUDO_VARIABLES = {"JOB_ID": "%{job}", "JOB_NAME": "%{name}", "USER": "%{user}", "HOSTNAME": "%{host}"}


def read(source: Source) -> Reading:
    warnings = Warnings()
    hard, soft = script_settings(source, warnings)
    after, after_names = _dependencies(hard, warnings)
    own = {
        "script": _with_shell(source.text, hard.get("S")),
        "name": job_name(hard.text("N") or source.name),
        "directory": _directory(hard, source),
        "array": _array(hard),
        "after": after,
        "hold": "h" in hard,
        "priority": hard.number("p", -1023),
        "reservation": hard.number("ar"),
        "attributes": with_account(hard.text("P") or hard.text("A")),
        "early_signal": EarlySignal(signal.SIGUSR2.value, resources.NOTIFY_S) if "notify" in hard else None,
        "environment": dict(source.environment) if "V" in hard else None,
        "variables": _named_variables(hard, source),
        "append": True,
        "rank": resources.rank_of(soft, warnings),
        **resources.needs_of(hard, warnings),
    }
    fields = overridden(script_fields(source) | own, source.overrides)
    fields = _streams(hard, fields, source) | fields
    offer = offer_of(fields, _variables(fields, source))
    return Reading([Description(offer, () if "after" in source.overrides else after_names)], list(warnings))


def _entries(settings: Settings, name: str) -> Iterator[tuple[Setting, str]]:
    return ((each, entry) for each in settings.every(name) for entry in each.value.split(",") if entry)


def _dependencies(hard: Settings, warnings: Warnings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """By id, and by name."""
    after, names = [], []
    for setting, entry in _entries(hard, "hold_jid"):
        if entry.isdecimal():
            after.append(f"any:{entry}")
        elif entry[0].isdigit():  # no job's name, so nothing would be waited for
            raise setting.refusal("give a job's number alone, or a name that starts with a letter")
        else:
            names.append(job_name(entry))
    for setting, entry in _entries(hard, "hold_jid_ad"):
        if not entry.isdecimal():
            raise setting.refusal("name the array by its id")
        warnings.add(setting, "runs a task only if its counterpart succeeds")
        after.append(f"each:{entry}")
    return tuple(after), tuple(names)


def _array(hard: Settings) -> str | None:
    if "t" not in hard:
        return None
    with hard["t"].blamed():
        if "," in hard["t"].value or indices.parse_indices(hard["t"].value)[0][0] == 0:
            raise BrokerError("Write one range that starts at 1 or more, such as 1-100 or 2-10:2.")
    at_once = hard.number("tc", 0)
    return hard["t"].value + (f"%{at_once}" if at_once else "")


def _for_any_host(setting: Setting) -> str:
    """The path of a list of `[[HOST]:]PATH` that names no host."""
    if not re.fullmatch(":?[^:,]+", setting.value):
        raise setting.refusal("give one path for all hosts")
    return setting.value.removeprefix(":")


def _with_shell(text: str, shell: Setting | None) -> str:
    if shell is None:
        return text
    program = _for_any_host(shell)
    return f"#!{program}\n" + (text.partition("\n")[2] if text.startswith("#!") else text)


def _from_home(path: str, source: Source) -> str:
    return source.from_home(path).replace("$HOME", source.from_home("~"))


def _directory(hard: Settings, source: Source) -> str | None:
    """None is the home directory."""
    paths = [setting.value or "." for setting in hard.every("cwd", "wd")]
    return source.absolute(_from_home(paths[-1], source)) if paths else None


def _named_variables(hard: Settings, source: Source) -> dict[str, str]:
    pairs = [entry.partition("=") for _, entry in _entries(hard, "v")]
    return {
        name: literal(value if equals else source.environment.get(name, "")) for name, equals, value in pairs
    }


def _streams(hard: Settings, fields: Fields, source: Source) -> Fields:
    is_array = "array" in fields
    known = _PSEUDO_VARIABLES | {"TASK_ID": "%{task}" if is_array else "undefined"}

    def template(option: str) -> str:
        default = f"%{{name}}.{option}%{{job}}" + (".%{task}" if is_array else "")
        if option not in hard:
            return default
        path = _from_home(_for_any_host(hard[option]), source)
        whole = os.path.join(fields.get("directory") or _from_home("~", source), path)
        filled = re.sub(rf"\$({'|'.join(known)})", lambda found: known[found[1]], literal(path))
        is_folder = path.endswith("/") or os.path.isdir(source.local(whole))
        return os.path.join(filled, default) if is_folder else filled

    is_joined = hard.parsed("j", yes_or_no)
    return {
        "stdout": template("o"),
        "stderr": None if is_joined else template("e"),
        "stdin": template("i") if "i" in hard else None,
    }


def _variables(fields: Fields, source: Source) -> dict[str, str]:
    array = array_of(fields)
    tasks = ["%{task}", array[0][0], array[-1][1], array[0][2]] if array else ["undefined"] * 4
    origin = {
        name: source.environment.get(name, "") for name in ("HOME", "LOGNAME", "PATH", "SHELL", "MAIL", "TZ")
    }
    origin |= {"HOST": os.uname().nodename, "WORKDIR": source.directory}
    variables = {
        **{f"SGE_O_{name}": literal(value) for name, value in origin.items() if value},
        **{
            f"SGE_TASK_{part}": str(n)
            for part, n in zip(("ID", "FIRST", "LAST", "STEPSIZE"), tasks, strict=True)
        },
        "JOB_ID": "%{job}",
        "JOB_NAME": "%{name}",
        "REQUEST": "%{name}",
        "HOSTNAME": "%{host}",
        "NSLOTS": "%{total_cpus}",
        "NHOSTS": "%{host_count}",
        "NQUEUES": "%{host_count}",
        "QUEUE": literal(fields.get("queue", "all.q")),
        "TMP": "%{tmpdir}",
        "ENVIRONMENT": "BATCH",
    }
    folder = literal(fields.get("directory") or _from_home("~", source))
    variables["SGE_CWD_PATH"] = folder
    variables["SGE_STDOUT_PATH"] = os.path.join(folder, fields["stdout"])
    variables["SGE_STDERR_PATH"] = os.path.join(folder, fields["stderr"] or fields["stdout"])
    if environment := fields.get("parallel_environment"):
        variables |= {"PE": literal(environment), "PE_HOSTFILE": "%{pe_hostfile}"}
    return variables
