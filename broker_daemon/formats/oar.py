"""`#OAR` lines, as `oarsub -S` reads them."""

import re
import shlex
import signal
from collections.abc import Iterator

from broker_daemon.formats.conditions import all_of
from broker_daemon.formats.description import (
    MAX_ALTERNATIVES,
    Description,
    Fields,
    Reading,
    Source,
    id_template,
    job_name,
    offer_of,
    overridden,
    script_fields,
    with_account,
)
from broker_daemon.formats.marks import OAR_MARK
from broker_daemon.formats.settings import (
    NO_MAIL,
    OptionTable,
    Setting,
    Settings,
    Warnings,
    by_name,
    directives,
)
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ids import Selector
from broker_daemon.model.jobs import EarlySignal, Item
from broker_daemon.model.signals import parse_signal
from broker_daemon.model.spelling import quoted
from broker_daemon.model.templates import literal
from broker_daemon.planner.filters import filter_as_expression
from broker_daemon.planner.requests import parse_request, without_walltime

_TABLE = OptionTable("""
    resource|l= array= array-param-file= queue|q= property|p= checkpoint= signal= type|t= directory|d=
    project= name|n= anterior|a= notify= stdout|O= stderr|E= hold scanscript|S interactive|I connect|C=
    reservation|r= resubmit= use-job-key|k
    export-job-key-to-file|e= import-job-key-from-file|i= import-job-key-inline=
""")
_REFUSED = by_name(
    {
        "use `broker run --pty`": "interactive",
        "use `broker exec`": "connect",
        "book the time with `broker reserve add`, and submit with --reservation": "reservation",
        "use `broker requeue`": "resubmit",
        "`broker exec` reaches a job's hosts, with no key": (
            "export-job-key-to-file import-job-key-from-file import-job-key-inline"
        ),
    }
)
_REFUSED_TYPES = {
    "besteffort": "the broker never stops a job to make room for another. Remove the line",
    "idempotent": "exit code 99 does not resubmit a job here. Submit with --retries",
}
_LONGEST_REQUEST = 4096  # the site takes no longer one, and reading it could take minutes
_NO_KEYS = "`broker exec` reaches a job's hosts"
# A value runs to the end of the line, spaces and all, unless another option or a comment follows.
_PIECE = re.compile(r"""'[^']*'|"[^"]*"|\{[^{}]*\}|(?P<cut>\s+(?=--?[A-Za-z]))|(?P<end>\s+#.*)|\s+|.""")
_OPTION = re.compile(r"(--[\w-]+|-\w)\s*=?\s*(.*)")
_UNKNOWN_LEVEL = re.compile(r"(?:^|[/+}])\s*(cpu|thread)s?\s*=", re.IGNORECASE)
_ALWAYS = {
    **dict.fromkeys(("OAR_ARRAY_ID", "OAR_ARRAYID"), "%{job}"),
    **dict.fromkeys(("OAR_NODEFILE", "OAR_NODE_FILE", "OAR_FILE_NODES"), "%{hostfile}"),
    "OAR_USER": "%{user}",
    "OAR_JOB_WALLTIME_SECONDS": "%{time_limit}",
}


def read(source: Source) -> Reading:
    written, warnings = list(_settings(source)), Warnings()
    settings = Settings(written)
    _vet(written, warnings)
    name = source.overrides.get("name") or job_name(settings.text("name") or "")
    own = {
        "name": name or source.name,
        "directory": source.absolute(source.from_home(settings.text("directory") or ".")),
        "queue": settings.text("queue"),
        "attributes": with_account(settings.text("project")),
        "assets": _tokens(settings.every("type"), warnings) or None,
        "require": all_of(each.parsed(filter_as_expression) for each in settings.every("property")),
        "after": tuple(f"any:{each.parsed(Selector.parse)}" for each in settings.every("anterior")),
        "hold": "hold" in settings,
        "early_signal": _checkpoint(settings),
        **_requests(settings.every("resource"), warnings, keeps_walltime="time" not in source.overrides),
        **_array(settings, source),
    }
    fields = overridden(script_fields(source) | own, source.overrides)
    stem = "OAR.%jobname%.%jobid%" if name else "OAR.%jobid%"
    for stream in ("stdout", "stderr"):
        pattern = source.from_home(settings.text(stream) or f"{stem}.{stream}")
        fields.setdefault(stream, _path(pattern, name, id_template(fields)))
    variables = _ALWAYS | _variables(fields, name, settings.text("project") or "default")
    return Reading([Description(offer_of(fields, variables))], list(warnings))


def _settings(source: Source) -> Iterator[Setting]:
    for number, line in directives(source.text, OAR_MARK):
        place = source.place(number)
        marked = _PIECE.sub(lambda found: "\n" if found["cut"] else "" if found["end"] else found[0], line)
        for part in filter(None, map(str.strip, marked.split("\n"))):
            found = _OPTION.fullmatch(part)
            words = [found[1], _unquoted(found[2])] if found and found[2] else [part]
            settings, strays = _TABLE.read(words, place)
            if strays:
                raise BrokerError(f"{place}: {quoted(strays[0])} is not an option.")
            yield from settings


def _unquoted(value: str) -> str:
    """Also for `"{mem > 64}/host=1",walltime=1`, as it is typed for a shell."""
    return re.sub(
        r"""^"([^"]*)"(?=,|/|$)|^'([^']*)'(?=,|/|$)""", lambda found: found[1] or found[2] or "", value
    )


def _vet(settings: list[Setting], warnings: Warnings) -> None:
    for setting in settings:
        name, value = setting.name, setting.value
        if name in _REFUSED:
            raise setting.refusal(_REFUSED[name])
        if name == "queue" and value == "besteffort":
            raise setting.refusal(_REFUSED_TYPES[value])
        if name == "notify" and re.match(r"(\[.*\])?\s*exec:", value):
            raise setting.refusal("the broker runs no command on a job's events. Use a job with --after")
        if name == "notify":
            warnings.ignore(setting, NO_MAIL)
        if name == "use-job-key":
            warnings.ignore(setting, _NO_KEYS)


def _tokens(job_types: list[Setting], warnings: Warnings) -> dict[str, int]:
    tokens = {}
    for setting in job_types:
        if found := re.fullmatch(r"token:(\w+)=([0-9]{1,9})", setting.value):
            tokens[found[1]] = int(found[2])
        elif setting.value == "allow_classic_ssh":
            warnings.ignore(setting, _NO_KEYS)
        else:
            raise setting.refusal(_REFUSED_TYPES.get(setting.value, "the broker has no such type of job"))
    return tokens


def _requests(settings: list[Setting], warnings: Warnings, *, keeps_walltime: bool) -> Fields:
    """Each line is one shape that the job may take."""
    if len(settings) > MAX_ALTERNATIVES:
        raise settings[MAX_ALTERNATIVES].refusal(f"a job can have {MAX_ALTERNATIVES} shapes at most")
    for setting in settings:
        if len(setting.value) > _LONGEST_REQUEST:
            raise setting.refusal(f"a request can have {_LONGEST_REQUEST:,} characters at most")
        if found := _UNKNOWN_LEVEL.search(re.sub(r"\{[^{}]*\}", "{}", _walltime_last(setting.value))):
            raise setting.refusal(f"a host has cores and GPUs here, and no level {found[1]}. Count cores")
        if len(settings) > 1 and re.fullmatch(r"walltime\s*=[^,]*", setting.value):
            warnings.add(setting, "with only a walltime is an alternative of one core. Join it to the other")
    settings = [each._replace(value=_walltime_last(each.value)) for each in settings]
    requests = [setting.parsed(parse_request) for setting in settings]
    if not requests:
        return {}
    walltimes = {request.walltime_s for request in requests}
    is_apart = keeps_walltime and len(walltimes) > 1
    return {
        "resources": tuple(each.value if is_apart else without_walltime(each.value) for each in settings),
        "cpus": min(sum(group.fewest_cores for group in request.groups) for request in requests),
        "time": walltimes.pop() if len(walltimes) == 1 else None,
    }


def _walltime_last(request: str) -> str:
    return re.sub(r"^(walltime\s*=\s*[0-9:]+)\s*,(.+)", r"\2,\1", request)


def _checkpoint(settings: Settings) -> EarlySignal | None:
    before_s = settings.number("checkpoint", 0)
    number = settings.parsed("signal", parse_signal) or signal.SIGUSR2.value
    return EarlySignal(number, before_s) if before_s else None


def _array(settings: Settings, source: Source) -> Fields:
    parameters = settings.get("array-param-file")
    if parameters is None:
        return {"array": f"1-{settings.number('array')}"} if "array" in settings else {}
    with parameters.blamed():
        lines = source.text_of(parameters.value).split("\n")
        try:
            items = tuple(Item(tuple(words)) for line in lines if (words := shlex.split(line, comments=True)))
        except ValueError as error:
            raise BrokerError(f"{error} in one of its lines.") from None
        if not items:
            raise BrokerError("The file has no parameters.")
    return {"array": f"1-{len(items)}", "items": items}


def _path(pattern: str, name: str, job_id: str) -> str:
    return literal(pattern).replace("%%jobid%%", job_id).replace("%%jobname%%", "%{name}" if name else "")


def _variables(fields: Fields, name: str, project: str) -> dict[str, str]:
    index = "%{task}" if "array" in fields else "1"
    variables = {
        **dict.fromkeys(("OAR_JOB_ID", "OAR_JOBID"), id_template(fields)),
        **dict.fromkeys(("OAR_ARRAY_INDEX", "OAR_ARRAYINDEX"), index),
        **dict.fromkeys(
            ("OAR_WORKDIR", "OAR_O_WORKDIR", "OAR_WORKING_DIRECTORY"), literal(fields["directory"])
        ),
        "OAR_JOB_NAME": "%{name}" if name else "",
        "OAR_PROJECT_NAME": literal(project),
        "OAR_STDOUT": fields["stdout"],
        "OAR_STDERR": fields["stderr"],
    }
    if isinstance(limit_s := fields.get("time"), int):
        variables["OAR_JOB_WALLTIME"] = f"{limit_s // 3600}:{limit_s // 60 % 60}:{limit_s % 60}"
    return variables
