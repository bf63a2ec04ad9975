"""What every reader of job files takes and gives. All text here is in the form of `ostext`."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from broker_daemon.model import indices
from broker_daemon.model.ids import MAX_NUMBERED_INDEX, TASK_NUMBER_TEMPLATE
from broker_daemon.model.ostext import from_wire, readable, to_wire
from broker_daemon.protocol.jobs import Offer

Fields = dict[str, Any]  # of an `Offer`

MAX_ALTERNATIVES = 16
WHOLE_SITE = "main"  # the partition of jobs that are in no queue
_LONGEST_NAME = 256
_MERGED = ("variables", "attributes", "assets")
_DISPLACES = {
    "memory": "memory_per_cpu",
    "memory_per_cpu": "memory",
    "cpus": "resources",
    "resources": "cpus",
}


class Source(NamedTuple):
    """A job file, and the circumstances of its submission."""

    path: str
    text: str
    directory: str
    environment: Mapping[str, str]
    read_file: Callable[[str], bytes]  # gives text without byte-order mark, and with Unix line ends
    arguments: tuple[str, ...] = ()
    overrides: Mapping[str, Any] = {}  # fields that win over the file's

    @property
    def name(self) -> str:
        return job_name(os.path.basename(self.path))

    def place(self, line_number: int) -> str:
        return f"{readable(self.path)}, line {line_number}"

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.directory, path))

    def from_home(self, path: str) -> str:
        """A leading `~` would otherwise become a folder of that name."""
        home = self.environment.get("HOME") if path.partition("/")[0] == "~" else None
        return home + path[1:] if home else to_wire(os.path.expanduser(os.fsdecode(from_wire(path))))

    def local(self, path: str) -> str:
        """A path that the file names, as this process can open it."""
        return os.fsdecode(from_wire(self.absolute(path)))

    def text_of(self, path: str) -> str:
        return to_wire(self.read_file(self.local(path)))


class Description(NamedTuple):
    """One job. Only the site can say which jobs `after_names` stand for."""

    offer: Offer
    after_names: tuple[str, ...] = ()  # it waits for the end of its owner's jobs of these names


class Reading(NamedTuple):
    jobs: list[Description]
    warnings: list[str]


def script_fields(source: Source) -> Fields:
    return {
        "script": source.text,
        "command": source.arguments,
        "name": source.name,
        "directory": source.directory,
    }


def overridden(fields: Fields, overrides: Mapping[str, Any]) -> Fields:
    """An override also displaces the file's other ways of saying the same."""
    displaced = {_DISPLACES.get(name) for name in overrides}
    kept = {name: value for name, value in fields.items() if name not in displaced and value is not None}
    merged = {
        name: {**kept[name], **overrides[name]} for name in _MERGED if name in kept and name in overrides
    }
    return {**kept, **overrides, **merged}


def offer_of(fields: Fields, variables: Mapping[str, str] | None = None) -> Offer:
    """`variables` are those that the other scheduler gives its jobs."""
    fields = {**fields, "variables": {**(variables or {}), **fields.get("variables", {})} or None}
    if fields.get("stderr") == fields.get("stdout") and not fields.get("items"):
        fields["stderr"] = None
    return Offer(**fields, notify=False)


def job_name(text: str) -> str:
    return readable(text)[:_LONGEST_NAME]


def with_account(account: str | None) -> dict[str, str] | None:
    """Job attributes. The broker has no accounts or projects, and only keeps the name."""
    return {"Account": job_name(account)} if account else None


def array_of(fields: Fields) -> indices.Indices | None:
    return indices.parse_indices(fields["array"].partition("%")[0]) if fields.get("array") else None


def id_template(fields: Fields) -> str:
    """For the job's id, or that of each task of an array, in digits."""
    array = array_of(fields)
    return TASK_NUMBER_TEMPLATE if array and array[-1][1] <= MAX_NUMBERED_INDEX else "%{id}"


def spread(choices: list[int] | range) -> list[int]:
    """As many of the choices as one request can hold, with the first and the last among them."""
    last = len(choices) - 1
    steps = range(MAX_ALTERNATIVES)
    return list(dict.fromkeys(choices[last * step // (MAX_ALTERNATIVES - 1)] for step in steps))
