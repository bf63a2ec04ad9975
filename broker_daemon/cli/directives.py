"""The jobs that a file given to `broker submit` stands for. `#BROKER` lines hold that command's options."""

import os
from collections.abc import Sequence
from functools import cache, partial
from typing import Annotated, Any, TypeVar

import typer

from broker_daemon.cli import common, output
from broker_daemon.cli.descriptions import fields_of, is_settled, settle, source_of
from broker_daemon.cli.options import OptionGroup, WantOptions, option, with_option_groups
from broker_daemon.cli.submit_options import FlowOptions, LaunchOptions
from broker_daemon.client.options import JobOptions
from broker_daemon.client.scripts import read_script
from broker_daemon.formats.description import Fields, Source, overridden
from broker_daemon.formats.scripts import broker_directives, read_job_file
from broker_daemon.formats.settings import split_words
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.indices import parse_indices
from broker_daemon.model.ostext import from_wire
from broker_daemon.protocol.jobs import Offer

G = TypeVar("G", bound=OptionGroup)


def script_offers(
    path: str, arguments: Sequence[str], options: JobOptions, max_running: int | None = None
) -> list[Offer]:
    """The command line wins over `#BROKER` lines, and those over another scheduler's."""
    source = source_of(path, read_script(path), arguments)
    written, written_max_running = _broker_fields(source)
    overrides = {**source.overrides, **overridden(written, fields_of(options))}
    if "environment" in written:  # --clean-env is a None, which `overridden` takes for not given
        overrides["environment"] = None
    jobs, warnings = read_job_file(source._replace(overrides=overrides))
    for warning in warnings:
        output.note(output.plain(warning))
    settled = partial(settle, keeps_environment="parallel_environment" in overrides)
    offers = [job.offer if is_settled(job) else common.run(partial(settled, job=job)) for job in jobs]
    at_once = max_running or (None if "%" in str(options.get("array")) else written_max_running)
    for offer in offers if at_once else ():
        if offer.array is None:
            raise typer.BadParameter("--max-running needs --array or --each-line.")
        offer.array = f"{offer.array.partition('%')[0]}%{at_once}"
    return offers


def _broker_fields(source: Source) -> tuple[Fields, int | None]:
    every_word: list[str] = []
    for number, line in broker_directives(source.text):
        place = source.place(number)
        words = [os.fsdecode(from_wire(word)) for word in split_words(line, place, keeps_inner_hash=True)]
        try:
            _read(words)  # on its own, so that a mistake can be given its line
        except typer.TyperException as error:
            raise BrokerError(f"{place}: {error.format_message()}") from None
        except BrokerError as error:
            raise BrokerError(f"{place}: {error}") from None
        every_word += words
    return _read(every_word) if every_word else ({}, None)


def _read(words: list[str]) -> tuple[Fields, int | None]:
    values = _parser().make_context("#BROKER", list(words)).params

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
    return fields_of(options), values["max_running"]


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
