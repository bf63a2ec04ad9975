"""`#BROKER` lines, which hold options of `broker submit`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Annotated, Any, TypeVar

import typer

from broker_daemon.client.descriptions import fields_of
from broker_daemon.client.flags import OptionGroup, WantOptions, option, with_option_groups
from broker_daemon.client.options import JobOptions
from broker_daemon.client.submit_flags import FlowOptions, LaunchOptions
from broker_daemon.formats.description import Fields, Source
from broker_daemon.formats.scripts import broker_directives
from broker_daemon.formats.settings import errors_at, split_words
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.indices import parse_indices
from broker_daemon.model.ostext import from_wire, readable

G = TypeVar("G", bound=OptionGroup)


def broker_fields(source: Source) -> tuple[Fields, int | None]:
    """What the lines set, and their --max-running."""
    every_word: list[str] = []
    for number, line in broker_directives(source.text):
        place = source.place(number)
        words = [os.fsdecode(from_wire(word)) for word in split_words(line, place, keeps_inner_hash=True)]
        with _at(place):
            _read(tuple(words))  # on its own, so that a mistake can be given its line
        every_word += words
    with _at(readable(source.path)):
        fields, max_running, flow = _read(tuple(every_word))
        flow.check()
    return fields, max_running


@contextmanager
def _at(place: str) -> Iterator[None]:
    with errors_at(place):
        try:
            yield
        except typer.TyperException as error:
            raise BrokerError(error.format_message()) from None


def _read(words: tuple[str, ...]) -> tuple[Fields, int | None, FlowOptions]:
    values = _values(words)

    def filled(group: type[G]) -> G:
        given = {name: values[name] for name in group.__struct_fields__}
        return group(
            **{name: list(value) if type(value) is tuple else value for name, value in given.items()}
        )

    if values["array"] is not None:
        parse_indices(values["array"].partition("%")[0])
    options: JobOptions = {
        **filled(WantOptions).as_keywords(),
        **filled(LaunchOptions).as_keywords(),
        **filled(FlowOptions).as_keywords(),
        "array": values["array"],
    }
    return fields_of(options), values["max_running"], filled(FlowOptions)


@lru_cache(maxsize=256)  # scripts that are submitted together mostly have the same lines
def _values(words: tuple[str, ...]) -> Mapping[str, Any]:
    return dict(_parser().make_context("#BROKER", list(words)).params)


@cache
def _parser() -> Any:
    """Those options of `broker submit` that describe the job."""

    @with_option_groups
    def directive(
        wants: WantOptions,
        launch: LaunchOptions,
        flow: FlowOptions,
        array: Annotated[str | None, option("--array", "-a", help="")] = None,
        max_running: Annotated[int | None, option(min=1, help="")] = None,
    ) -> None:
        """Only parsed, never called."""

    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    holder.command(add_help_option=False)(directive)
    return typer.main.get_command(holder)
