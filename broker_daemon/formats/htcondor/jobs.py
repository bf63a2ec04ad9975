"""The jobs of a submit file. Those that ask for the same become one array, indexed by `$(Process)`."""

import os
from collections.abc import Iterable, Iterator
from itertools import takewhile

import msgspec

from broker_daemon.formats.description import (
    Description,
    Fields,
    Reading,
    Source,
    job_name,
    offer_of,
    overridden,
)
from broker_daemon.formats.htcondor.commands import command_name, shapes_job, vet
from broker_daemon.formats.htcondor.launch import Launch, interpreter_of, launch_of, needs_copying
from broker_daemon.formats.htcondor.macros import CLUSTER, Macros, with_constants_filled
from broker_daemon.formats.htcondor.needs import job_fields
from broker_daemon.formats.htcondor.sandbox import TRANSFER_VARIABLE
from broker_daemon.formats.htcondor.statements import Statements
from broker_daemon.formats.htcondor.transfer import is_executable_sent
from broker_daemon.formats.settings import Setting, Settings, Warnings
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Item
from broker_daemon.model.spelling import quoted
from broker_daemon.model.templates import literal
from broker_daemon.protocol.envelope import MAX_MESSAGE_BYTES

_THREAD_COUNTS = """
    CUBACORES GOMAXPROCS JULIA_NUM_THREADS MKL_NUM_THREADS NUMEXPR_NUM_THREADS OMP_NUM_THREADS
    OMP_THREAD_LIMIT OPENBLAS_NUM_THREADS PYTHON_CPU_COUNT ROOT_MAX_THREADS TF_NUM_THREADS
"""
_SCRATCH = dict.fromkeys(("_CONDOR_SCRATCH_DIR", "TMP", "TEMP"), "%{tmpdir}")
_PORTION_BYTES = MAX_MESSAGE_BYTES * 3 // 4
_ITEM_KEYS_BYTES = 32
_STREAMS = ("stdout", "stderr", "stdin")
_TAKEN_BY_LAUNCHES = ("directory", *_STREAMS)


class _Group:
    def __init__(self, commands: Settings, source: Source) -> None:
        self.commands = commands
        self.fields = job_fields(commands, source)
        self.launches: dict[int, Launch] = {}  # by process number


def read(source: Source) -> Reading:
    if "array" in source.overrides:
        raise BrokerError(
            f"{source.name} is a submit file, so its `queue` statement says what the tasks are."
        )
    macros, warnings = Macros(source), Warnings()
    for argument in source.arguments:
        name, equals, value = argument.partition("=")
        if not equals:
            raise BrokerError(f"{quoted(argument)} is not NAME=VALUE, which is all that a submit file takes.")
        macros.define(name.strip(), value.strip(), "the command line")
    try:
        groups = _groups(source, macros, warnings)
    except BrokerError as error:  # it may quote a value that holds the stand-in for the job's id
        raise BrokerError(str(error).replace(repr(CLUSTER)[1:-1], "$(Cluster)"), error.code) from None
    for name, setting in macros.settings.items():
        if name not in macros.used and not command_name(name):
            warnings.ignore(setting, "it is not a submit command, and nothing refers to it")
    is_array = sum(len(group.launches) for group in groups) > 1
    return Reading([job for group in groups for job in _describe(group, source, is_array)], list(warnings))


def _groups(source: Source, macros: Macros, warnings: Warnings) -> list[_Group]:
    statements = Statements(source, macros)
    groups: dict[tuple[tuple[str, str], ...], _Group] = {}
    written: dict[str, Setting] = {}
    for process in statements.run(source.path, source.text):
        written |= {
            name: each._replace(name=name) for each in macros.take_new() if (name := command_name(each.name))
        }
        # A `queue` statement's own variables are commands too, as in `queue arguments from FILE`.
        live = {
            name: Setting(name, value, macro, "queue")
            for macro, value in macros.live.items()
            if (name := command_name(macro))
        }
        commands = Settings(_expanded((written | live).values(), macros))
        vet(commands, warnings)
        key = tuple((name, setting.value) for name, setting in commands.items() if shapes_job(name))
        if key not in groups:
            groups[key] = _Group(commands, source)
        groups[key].launches[process] = launch_of(commands, source)
    if not groups:
        cause = "queues no jobs: its list is empty" if statements.queue_count else "has no `queue` statement"
        raise BrokerError(f"{source.name} {cause}.")
    return list(groups.values())


def _expanded(commands: Iterable[Setting], macros: Macros) -> Iterator[Setting]:
    """Those that come to nothing are as if they were not set."""
    for setting in commands:
        if "$" in setting.value:
            with setting.blamed():
                value = macros.expand(setting.value).strip()
                is_literal = "$$(" not in value or setting.name.startswith("my.")
                value = value if is_literal else with_constants_filled(value)
            if not is_literal and "$$(" in value:
                raise setting.refusal("$$() is not filled in from the host's ad")
            setting = Setting(setting.name, value, setting.spelling, setting.place)
        if setting.value:
            yield setting


def _describe(group: _Group, source: Source, is_array: bool) -> Iterator[Description]:
    launches, script = group.launches, _copied_script(group, source)
    first = next(iter(launches.values()))
    name = group.fields["name"] or job_name(os.path.basename(first.executable).replace(CLUSTER, ""))
    if any(launch.uses_job_id or launch.directory != first.directory for launch in launches.values()):
        interpreter = [] if script is None else interpreter_of(source.local(first.executable))
        launches, script = {n: each.through_shell(interpreter) for n, each in launches.items()}, None
    overrides = {key: value for key, value in source.overrides.items() if key not in _TAKEN_BY_LAUNCHES}
    limit = group.commands.number("max_materialize")
    at_once = f"%{limit}" if limit else ""
    for some in _portions(launches):
        array = indices.format_indices(indices.from_sorted(some)) + at_once if is_array else None
        own = group.fields | _launch_fields(list(some.values()), script) | {"name": name, "array": array}
        fields = overridden(own, overrides)
        inherited = fields.get("environment") or {}
        counts = {variable: "%{cpus}" for variable in _THREAD_COUNTS.split() if variable not in inherited}
        yield Description(offer_of(fields, _SCRATCH | counts))


def _portions(launches: dict[int, Launch]) -> Iterator[dict[int, Launch]]:
    """Each small enough for one message."""
    some: dict[int, Launch] = {}
    size = 0
    for process, launch in launches.items():
        if size > _PORTION_BYTES:
            yield some
            some, size = {}, 0
        some[process] = launch
        size += len(msgspec.json.encode(launch)) + _ITEM_KEYS_BYTES
    yield some


def _copied_script(group: _Group, source: Source) -> str | None:
    """HTCondor copies the executable and makes the copy executable, so many never were."""
    if "shell" in group.commands or not is_executable_sent(group.commands):
        return None
    executables = {launch.executable: launch.transfer is not None for launch in group.launches.values()}
    with group.commands["executable"].blamed():
        spoilt = [
            path
            for path, is_transferred in executables.items()
            if CLUSTER not in path and needs_copying(source.local(path), is_transferred=is_transferred)
        ]
        if spoilt and len(executables) > 1:
            raise BrokerError(f"Make {spoilt[0]} executable, with Unix line ends.")
        return source.text_of(spoilt[0]) if spoilt else None


def _launch_fields(launches: list[Launch], script: str | None) -> Fields:
    """What all the launches share goes into the job, and the rest into its items."""
    first = launches[0]
    commands = [(each.program, *each.arguments) if script is None else each.arguments for each in launches]
    variables = [
        each.variables | {TRANSFER_VARIABLE: each.transfer} if each.transfer else each.variables
        for each in launches
    ]
    shared_words = len(list(takewhile(lambda words: len(set(words)) == 1, zip(*commands, strict=False))))
    shared = {
        name: value
        for name, value in variables[0].items()
        if all(own.get(name) == value for own in variables)
    }
    streams = [name for name in _STREAMS if len({getattr(each, name) for each in launches}) > 1]
    items = tuple(
        Item(
            command[shared_words:],
            {name: value for name, value in own.items() if name not in shared},
            **{name: getattr(launch, name) for name in streams},
        )
        for launch, command, own in zip(launches, commands, variables, strict=True)
    )
    return {
        "script": script,
        "command": commands[0][:shared_words],
        "variables": {name: literal(text) for name, text in shared.items()},
        "directory": first.directory,
        "stdout": first.stdout,
        "stderr": first.stderr,
        "stdin": None if "stdin" in streams else first.stdin,
        "items": items if any(item != Item() for item in items) else None,
    }
