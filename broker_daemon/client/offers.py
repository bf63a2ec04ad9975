"""From Python values, and the state of this process, to the messages that describe a job."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Unpack

from broker_daemon.client.options import Argument, Changes, Duration, JobId, JobOptions, as_tuple
from broker_daemon.client.scripts import read_plain_script, script_name
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Item
from broker_daemon.model.ostext import to_wire
from broker_daemon.model.spelling import did_you_mean, quoted
from broker_daemon.model.templates import literal
from broker_daemon.protocol.jobs import Offer, Update


def make_offer(command: Sequence[Argument] = (), **options: Unpack[JobOptions]) -> Offer:
    """A job that runs in this process's directory, with its environment and umask, unless told otherwise."""
    fields = fields_of(options, JobOptions)
    if "script" in fields:
        fields = {
            "name": script_name(fields["script"]),
            **fields,
            "script": read_plain_script(fields["script"]),
        }
    if fields.pop("clean_environment", False):
        fields.pop("environment", None)
    elif "environment" not in fields:
        fields["environment"] = _inherited.environment()
    if "umask" not in fields:
        fields["umask"] = _inherited.umask()
    fields["directory"] = _absolute(fields.get("directory"))
    return Offer(command=wire_arguments(command), notify=False, **fields)


def make_update(job_id: JobId, **changes: Unpack[Changes]) -> Update:
    return Update(id=job_id, **fields_of(changes, Changes))


def fields_of(options: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    fields = {}
    for key, value in options.items():
        if key not in kind.__optional_keys__:
            raise BrokerError(f"There is no option {quoted(key)}.{did_you_mean(key, kind.__optional_keys__)}")
        if value is not None:
            convert = _CONVERSIONS.get(key)
            fields[key] = convert(value) if convert else value
    return fields


def _absolute(directory: str | None) -> str:
    if directory and os.path.isabs(directory):
        return directory
    try:
        here = to_wire(os.getcwd())
    except FileNotFoundError:
        raise BrokerError("The current directory no longer exists. Change to one that does.") from None
    return os.path.join(here, directory) if directory else here


def _word(value: Argument) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return to_wire(value)
    if isinstance(value, int | float):
        return str(value)
    raise BrokerError(
        f"An argument or variable must be text, a path or a number, not {type(value).__name__}."
    )


def wire_arguments(command: Sequence[Argument]) -> tuple[str, ...]:
    if isinstance(command, str | bytes | os.PathLike):
        raise BrokerError(
            "A command is a list of arguments, such as ['echo', 'hello']. "
            "For a shell line write ['sh', '-c', LINE], and for a script script=PATH."
        )
    return tuple(map(_word, command))


def _variables(variables: Mapping[str, Argument]) -> dict[str, str]:
    return {to_wire(name): literal(_word(value)) for name, value in variables.items()}


def _environment(variables: Mapping[Any, Any]) -> dict[str, str]:
    return {to_wire(name): _word(value) for name, value in variables.items()}


def _items(items: Iterable[Any]) -> tuple[Item, ...]:
    if isinstance(items, str | bytes):
        raise BrokerError("`items` is a list, with one entry for each task.")
    return tuple(map(_item, items))


def _item(item: Any) -> Item:
    if not isinstance(item, Item):
        return Item(wire_arguments(item) if isinstance(item, list | tuple) else (_word(item),))
    paths = (path and to_wire(path) for path in (item.stdout, item.stderr, item.stdin))
    return Item(wire_arguments(item.arguments), _environment(item.variables), *paths)


def _array(array: str | range) -> str:
    if not isinstance(array, range):
        return array
    if not array:
        raise BrokerError(f"The array {array} is empty.")
    return f"{array[0]}-{array[-1]}:{array.step}"


def _duration(duration: Duration) -> int | str:
    return math.ceil(duration.total_seconds()) if isinstance(duration, timedelta) else duration


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "after": as_tuple,
    "array": _array,
    "assets": dict,
    "attributes": dict,
    "directory": to_wire,
    "duration": _duration,
    "environment": _environment,
    "items": _items,
    "resources": as_tuple,
    "sites": as_tuple,
    "stderr": to_wire,
    "stdin": to_wire,
    "stdout": to_wire,
    "time": _duration,
    "variables": _variables,
}


class _Inherited:
    """This process's environment and umask, looked up cheaply enough to do so for every job."""

    def __init__(self) -> None:
        self._environment: tuple[dict[Any, Any], dict[str, str]] = ({}, {})
        self._umask = 0o077

    def environment(self) -> dict[str, str]:
        # Going through `os.environ` decodes every variable, which costs more than the rest of a submission.
        current = getattr(os.environ, "_data", os.environ)
        seen, converted = self._environment
        if current != seen:
            seen = dict(current)
            converted = _environment(seen)
            self._environment = seen, converted
        return converted

    def umask(self) -> int:
        # It can only be read by setting it. Setting it to what it last was disturbs no other thread.
        current = os.umask(self._umask)
        if current != self._umask:
            self._umask = current
            os.umask(current)
        return current


_inherited = _Inherited()
