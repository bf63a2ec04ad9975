"""`#$` lines, as Grid Engine's `qsub` reads them."""

import os
import re
import signal
from collections.abc import Iterator

from broker_daemon.formats import gridengine_resources as resources
from broker_daemon.formats.conditions import all_of, matches_wildcards
from broker_daemon.formats.description import (
    Description,
    Fields,
    Reading,
    Source,
    array_of,
    job_name,
    offer_of,
    overridden,
    whole_number,
)
from broker_daemon.formats.scripts import script_fields
from broker_daemon.formats.settings import (
    NO_MAIL,
    Setting,
    Warnings,
    by_name,
    directives,
    next_value,
    split_words,
)
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import EarlySignal
from broker_daemon.model.spelling import quoted
from broker_daemon.model.templates import literal

_FLAGS = {"clear", "cwd", "h", "hard", "notify", "soft", "terse", "V", "verbose", "verify"}
_OBEYED = {"@", "A", "ar", "e", "hold_jid", "hold_jid_ad", "i", "j", "l", "N", "o", "P", "p", "pe", "q", "S"}
_OBEYED |= {"t", "tc", "v", "wd"}
_LISTS = {
    "l",
    "v",
    "q",
    "m",
    "M",
    "hold_jid",
    "hold_jid_ad",
    "ac",
    "sc",
    "dc",
}  # spaces may part their entries
_IGNORED = by_name(
    {
        NO_MAIL: "m M",
        "the broker keeps no job context": "ac dc sc",
        "the broker plans starts and shares itself": "R js ot dl",
        "the broker binds cores itself": "binding",
        "a job that loses its host runs again only with --retries": "r",
        "it is for the qsub command": "sync verbose w",
        "a script is always run by its interpreter": "shell b",
    }
)
_REFUSED = by_name(
    {
        "the broker has no start times. Use -h, or a reservation": "a",
        "the broker takes no checkpoints. Use -notify": "c ckpt",
        "the broker runs no verifier scripts": "jsv",
        "the job's first host cannot be chosen apart from the others": "masterq masterl",
        "use `broker run`": "now pty",
        "use `broker submit --dry-run`": "verify",
        "directives start with #$": "C",
    }
)
_SAME_AS_HERE = {(name, False) for name in ("now", "pty", "b", "r", "R", "sync")} | {("shell", True)}
_ANSWERS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_PSEUDO_VARIABLES = {
    "JOB_ID": "%{job}",
    "JOB_NAME": "%{name}",
    "USER": "%{user}",
    "HOSTNAME": "%{host}",
}
_MOST_NESTED_FILES = 8


def read(source: Source) -> Reading:
    warnings = Warnings()
    hard, soft = _sort_out(_settings(source, warnings), warnings)
    last = {setting.name: setting for setting in hard}
    after, after_names = _dependencies(hard, warnings)
    account = last.get("P") or last.get("A")
    own = {
        "script": _with_shell(source.text, last.get("S")),
        "name": job_name(last["N"].value) if "N" in last else source.name,
        "directory": _directory(hard, source),
        "array": _array(last),
        "after": after,
        "hold": "h" in last,
        "priority": last["p"].parsed(lambda text: whole_number(text, -1023)) if "p" in last else None,
        "reservation": last["ar"].parsed(whole_number) if "ar" in last else None,
        "attributes": {"Account": job_name(account.value)} if account else None,
        "early_signal": EarlySignal(signal.SIGUSR2.value, resources.NOTIFY_S) if "notify" in last else None,
        "environment": dict(source.environment) if "V" in last else None,
        "variables": _named_variables(hard, source),
        "append": True,
        "rank": _rank(soft, warnings),
        **_needs(hard, last, warnings),
    }
    fields = overridden(script_fields(source) | own, source.overrides)
    fields = _streams(last, fields, source) | fields
    offer = offer_of(fields, _variables(fields, source))
    return Reading([Description(offer, () if "after" in source.overrides else after_names)], list(warnings))


def _settings(source: Source, warnings: Warnings) -> Iterator[Setting]:
    for number, line in directives(source.text, r"#\$"):
        place = source.place(number)
        if line.lstrip().startswith("-"):
            yield from _read_line(line, place, source, 0)
        elif line.partition("#")[0].strip():
            warnings.add(
                Setting("#$", "", "#$", place), "has no option after it, so it is taken for a comment"
            )


def _read_line(line: str, place: str, source: Source, depth: int) -> Iterator[Setting]:
    words = split_words(line, place)[::-1]
    rest = iter(lambda: words.pop() if words else None, None)
    while words:
        spelling = words.pop()
        name = spelling[1:]
        if spelling[:1] != "-" or name not in {*_FLAGS, *_OBEYED, *_IGNORED, *_REFUSED}:
            raise BrokerError(f"{place}: {quoted(spelling)} is not a known option.")
        parts = (
            [] if name in _FLAGS else [next_value(spelling, rest, place) for _ in range(1 + (name == "pe"))]
        )
        while (name in _LISTS or name == "binding") and words and not words[-1].startswith("-"):
            parts.append(words.pop())
        setting = Setting(name, (" " if name == "pe" else ",").join(parts), spelling, place)
        if name != "@":
            yield setting
        elif depth == _MOST_NESTED_FILES:
            raise setting.refusal(f"option files can nest {_MOST_NESTED_FILES} deep")
        else:
            for inner in setting.parsed(source.text_of).split("\n"):
                yield from _read_line(inner, place, source, depth + 1)


def _sort_out(settings: Iterator[Setting], warnings: Warnings) -> tuple[list[Setting], list[Setting]]:
    """What the job must have, and what it would like."""
    hard: list[Setting] = []
    soft: list[Setting] = []
    is_soft = False
    for setting in settings:
        name = setting.name
        if (name, _ANSWERS.get(setting.value.lower())) in _SAME_AS_HERE:
            continue
        if name in _REFUSED:
            raise setting.refusal(_REFUSED[name])
        if name == "w" and setting.value in ("v", "p"):
            raise setting.refusal(_REFUSED["verify"])
        if name in _IGNORED:
            warnings.ignore(setting, _IGNORED[name])
        elif name == "clear":
            hard, soft = [], []
        elif name in ("hard", "soft"):
            is_soft = name == "soft"
        else:
            (soft if is_soft and name in ("l", "q") else hard).append(setting)
    return hard, soft


def _needs(hard: list[Setting], last: dict[str, Setting], warnings: Warnings) -> Fields:
    asked: dict[str, Setting] = {}
    for setting in hard:
        if setting.name == "l":
            asked |= resources.resources_of(setting)
    fields = resources.hard_fields(asked, warnings)
    if queues := [setting.value for setting in hard if setting.name == "q"]:
        chosen = resources.queue_fields(last["q"]._replace(value=",".join(queues)), warnings)
        fields |= chosen | {"require": all_of(filter(None, (fields["require"], chosen["require"])))}
    return fields | (last["pe"].parsed(resources.slot_fields) if "pe" in last else {})


def _rank(soft: list[Setting], warnings: Warnings) -> str | None:
    wishes = []
    for setting in soft:
        if setting.name == "l":
            for wish in resources.resources_of(setting).values():
                if wish.name.startswith(("h_", "s_")) or wish.name in ("mem_free", "virtual_free"):
                    warnings.ignore(wish, "a limit cannot be a soft request")
                elif wish.name in resources.GPUS:
                    warnings.ignore(wish, "GPUs cannot be a soft request")
                else:
                    wishes.append(resources.condition_of(wish))
        elif "@" in setting.value:
            wishes.append(matches_wildcards("Name", "|".join(re.findall("@([^,]+)", setting.value))))
        else:
            warnings.ignore(setting, "a queue cannot be a soft request")
    return " + ".join(f"ifThenElse(({wish}) =?= true, 1, 0)" for wish in wishes) or None


def _entries(settings: list[Setting], name: str) -> Iterator[tuple[Setting, str]]:
    return (
        (each, entry) for each in settings if each.name == name for entry in each.value.split(",") if entry
    )


def _dependencies(hard: list[Setting], warnings: Warnings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """By id, and by name."""
    entries = [entry for _, entry in _entries(hard, "hold_jid")]
    after = [f"any:{entry}" for entry in entries if entry.isdecimal()]
    for setting, entry in _entries(hard, "hold_jid"):
        if entry[0].isdigit() and not entry.isdecimal():  # no job's name, so nothing would be waited for
            raise setting.refusal("give a job's number alone, or a name that starts with a letter")
    for setting, entry in _entries(hard, "hold_jid_ad"):
        if not entry.isdecimal():
            raise setting.refusal("name the array by its id")
        warnings.add(setting, "runs a task only if its counterpart succeeds")
        after.append(f"each:{entry}")
    return tuple(after), tuple(job_name(entry) for entry in entries if not entry.isdecimal())


def _array(last: dict[str, Setting]) -> str | None:
    if "t" not in last:
        return None
    with last["t"].blamed():
        if "," in last["t"].value or indices.parse_indices(last["t"].value)[0][0] == 0:
            raise BrokerError("Write one range that starts at 1 or more, such as 1-100 or 2-10:2.")
    at_once = last["tc"].parsed(lambda text: whole_number(text, 0)) if "tc" in last else 0
    return last["t"].value + (f"%{at_once}" if at_once else "")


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


def _directory(hard: list[Setting], source: Source) -> str | None:
    """None is the home directory."""
    paths = [setting.value or "." for setting in hard if setting.name in ("cwd", "wd")]
    return source.absolute(_from_home(paths[-1], source)) if paths else None


def _named_variables(hard: list[Setting], source: Source) -> dict[str, str]:
    pairs = [entry.partition("=") for _, entry in _entries(hard, "v")]
    return {
        name: literal(value if equals else source.environment.get(name, "")) for name, equals, value in pairs
    }


def _streams(last: dict[str, Setting], fields: Fields, source: Source) -> Fields:
    is_array = "array" in fields
    known = _PSEUDO_VARIABLES | {"TASK_ID": "%{task}" if is_array else "undefined"}

    def template(option: str) -> str:
        default = f"%{{name}}.{option}%{{job}}" + (".%{task}" if is_array else "")
        if option not in last:
            return default
        path = _from_home(_for_any_host(last[option]), source)
        whole = os.path.join(fields.get("directory") or _from_home("~", source), path)
        filled = re.sub(rf"\$({'|'.join(known)})", lambda found: known[found[1]], literal(path))
        is_folder = path.endswith("/") or os.path.isdir(source.local(whole))
        return os.path.join(filled, default) if is_folder else filled

    is_joined = "j" in last and last["j"].parsed(_yes_or_no)
    return {
        "stdout": template("o"),
        "stderr": None if is_joined else template("e"),
        "stdin": template("i") if "i" in last else None,
    }


def _yes_or_no(text: str) -> bool:
    if text.lower() not in _ANSWERS:
        raise BrokerError("Write y or n.")
    return _ANSWERS[text.lower()]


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
