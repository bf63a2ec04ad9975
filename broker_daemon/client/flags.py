"""Options as text, on a command line or in `#BROKER` lines, and the means to share them."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Annotated, Any, TypeVar

import msgspec
import typer
from msgspec import Struct

from broker_daemon.client.options import Changes
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted
from broker_daemon.model.units import parse_duration_s, parse_size_mb

T = TypeVar("T")


class OptionGroup(Struct):
    """Each field is an option of every command that takes the group; see `with_option_groups`."""


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each `OptionGroup` parameter, and give the command the filled groups."""
    groups: dict[str, type[OptionGroup]] = {}
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        kind = parameter.annotation
        if isinstance(kind, type) and issubclass(kind, OptionGroup):
            groups[parameter.name] = kind
            parameters += [
                inspect.Parameter(name, parameter.KEYWORD_ONLY, default=default, annotation=annotation)
                for (name, annotation), default in zip(
                    kind.__annotations__.items(), kind.__struct_defaults__, strict=True
                )
            ]
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command)
    def expanded(**values: Any) -> None:
        filled = {
            name: group(*(values.pop(field) for field in group.__struct_fields__))
            for name, group in groups.items()
        }
        command(**values, **filled)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


@contextmanager
def blamed_on(option: str) -> Iterator[None]:
    """A value that cannot be read is wrong usage, which has an exit code of its own."""
    try:
        yield
    except BrokerError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def parsed(option: str, parse: Callable[[Any], T], value: Any) -> T | None:
    if value is None or value == []:
        return None
    with blamed_on(option):
        return parse(value)


def assignments(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair[1:]:
            raise BrokerError(f"{quoted(pair)} is not of the form NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def _assets(pairs: list[str]) -> dict[str, int]:
    amounts = assignments([pair.strip() for listed in pairs for pair in listed.split(",")])
    for amount in amounts.values():
        if not re.fullmatch("[0-9]{1,9}", amount):
            raise BrokerError(f"The amount {quoted(amount)} is not a whole number.")
    return {name: int(amount) for name, amount in amounts.items()}


def _attributes(pairs: list[str]) -> dict[str, Any]:
    return {name: _attribute_value(text) for name, text in assignments(pairs).items()}


def _attribute_value(text: str) -> Any:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(text.lower() if text.lower() in ("true", "false") else text)
    return text


def _above_zero(parse: Callable[[str], int]) -> Callable[[str], int]:
    def parse_above_zero(text: str) -> int:
        if amount := parse(text):
            return amount
        raise BrokerError("It must be more than zero.")

    return parse_above_zero


def option(*names: str, metavar: str | None = None, help: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False, **settings)


class WantOptions(OptionGroup):
    """What a job asks for, and what it is called."""

    cpus: Annotated[int | None, option("--cpus", "-c", metavar="N", min=1, help="Cores, on one host.")] = None
    mem: Annotated[str | None, option("--mem", "--memory", metavar="SIZE", help="Memory, such as 4G.")] = None
    mem_per_cpu: Annotated[str | None, option(metavar="SIZE", help="Memory for each core.")] = None
    gpus: Annotated[int | None, option(metavar="N", min=0, help="GPUs on each host.")] = None
    time: Annotated[
        str | None, option("--time", "-t", metavar="TIME", help="Time limit, such as 90m or 1:30:00.")
    ] = None
    name: Annotated[str | None, option("--name", "-J", metavar="TEXT", help="The job's name.")] = None
    queue: Annotated[str | None, option("--queue", "-q", "-p", metavar="NAME", help="The queue to use.")] = (
        None
    )
    priority: Annotated[int | None, option(metavar="N", help="Order among your jobs: higher first.")] = None
    exclusive: Annotated[bool | None, option("--exclusive/--shared", help="Share no host with others.")] = (
        None
    )
    asset: Annotated[
        list[str] | None, option(metavar="NAME=N", help="A custom resource, or a licence. Repeatable.")
    ] = None
    attribute: Annotated[
        list[str] | None, option(metavar="NAME=VALUE", help="An attribute for the job's ad. Repeatable.")
    ] = None
    require: Annotated[str | None, option(metavar="EXPR", help="What a host's ad must satisfy.")] = None
    rank: Annotated[str | None, option(metavar="EXPR", help="Prefer hosts where this is highest.")] = None
    resources: Annotated[
        list[str] | None, option(metavar="REQUEST", help="Such as /host=2/core=4. Repeat for alternatives.")
    ] = None
    pe: Annotated[str | None, option(metavar="NAME", help="The parallel environment to use.")] = None
    reservation: Annotated[int | None, option(metavar="ID", min=1, help="Run in this reservation.")] = None

    def as_keywords(self) -> Changes:
        return {
            "name": self.name,
            "priority": self.priority,
            "cpus": self.cpus,
            "memory": parsed("--mem", _above_zero(parse_size_mb), self.mem),
            "memory_per_cpu": parsed("--mem-per-cpu", _above_zero(parse_size_mb), self.mem_per_cpu),
            "gpus": self.gpus,
            "time": parsed("--time", _above_zero(parse_duration_s), self.time),
            "queue": self.queue,
            "exclusive": self.exclusive,
            "assets": parsed("--asset", _assets, self.asset),
            "attributes": parsed("--attribute", _attributes, self.attribute),
            "require": self.require,
            "rank": self.rank,
            "resources": self.resources or None,
            "parallel_environment": self.pe,
            "reservation": self.reservation,
        }
