"""Whether a job of a submit file runs in a scratch folder, and which files go there and back."""

import os
import re

from broker_daemon.formats.htcondor.macros import truth_of
from broker_daemon.formats.htcondor.sandbox import Transfer
from broker_daemon.formats.settings import Setting, Settings
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted

_LISTS = ("transfer_input_files", "transfer_output_files", "transfer_output_remaps")
_MODES = ("IF_NEEDED", "YES", "NO")  # the default first
_MOMENTS = ("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS")
_BOOLEAN_MODES = {"TRUE": "YES", "FALSE": "NO"}
_REMAP = re.compile(r"(?:\\.?|[^;\\])+")
_UNESCAPED_EQUALS = re.compile(r"(?<!\\)=")


def transfer_of(commands: Settings, directory: str, executable: str | None) -> Transfer | None:
    """None for a job that runs in its own directory.

    IF_NEEDED lets a job land on either kind of host. One that lists files may count on having copies.
    """
    mode = _choice(commands, "should_transfer_files", _MODES)
    moment = _choice(commands, "when_to_transfer_output", _MOMENTS)
    lists = [commands[name] for name in _LISTS if name in commands]
    if mode == "NO" and (named := [each for each in lists if each.value.strip('"')]):
        raise BrokerError(f"{named[0]} cannot go with should_transfer_files = NO. Remove one of them.")
    if mode == "NO" or (mode == "IF_NEEDED" and moment != "ON_EXIT_OR_EVICT" and not lists):
        return None
    inputs, outputs, remaps = map(commands.get, _LISTS)
    stdin = [commands["input"].value] if "input" in commands else []
    return Transfer(
        directory,
        executable if is_executable_sent(commands) else None,
        tuple([path for path in stdin if path != os.devnull] + (_paths(inputs) if inputs else [])),
        tuple(_paths(outputs)) if outputs else None,
        _remaps(remaps) if remaps else {},
        bool(commands.parsed("preserve_relative_paths", truth_of)),
        moment == "ON_SUCCESS",
        mode == "IF_NEEDED",
    )


def is_executable_sent(commands: Settings) -> bool:
    return commands.parsed("transfer_executable", truth_of) is not False


def _choice(commands: Settings, name: str, choices: tuple[str, ...]) -> str:
    word = commands[name].value.strip('"').upper() if name in commands else choices[0]
    word = _BOOLEAN_MODES.get(word, word)
    if word not in choices:
        raise BrokerError(f"{commands[name]}: Write one of {', '.join(choices)}.")
    return word


def _paths(setting: Setting) -> list[str]:
    return [_local(setting, path) for each in setting.value.strip('"').split(",") if (path := each.strip())]


def _remaps(setting: Setting) -> dict[str, str]:
    remaps = {}
    for entry in filter(str.strip, _REMAP.findall(setting.value.strip('"'))):
        parts = [re.sub(r"\\([=;])", r"\1", part.strip()) for part in _UNESCAPED_EQUALS.split(entry, 1)]
        if len(parts) != 2 or not all(parts):
            raise BrokerError(f'{setting}: Write, for example, "a.out = results/a.1; b.out = b.1".')
        remaps[os.path.normpath(parts[0])] = _local(setting, parts[1])
    return remaps


def _local(setting: Setting, path: str) -> str:
    if "://" in path:
        raise setting.refusal(f"{quoted(path)} is a URL. Have the executable fetch or send it")
    return path
