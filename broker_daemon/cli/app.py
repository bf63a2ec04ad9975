"""The command line as typer sees it: global options, and commands that load when they are called."""

from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from broker_daemon import __version__
from broker_daemon.cli import common, output
from broker_daemon.cli.commands import SECTIONS

_TARGETS = {name: target for section in SECTIONS.values() for name, target, _ in section}
_CONFIG_HELP = "The file that names the site and your login."


class _LazyGroup(TyperGroup):
    """Holds a name and a summary for each command, and loads only the one that is called."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for section in SECTIONS.values():
            for name, _, summary in section:
                self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, _load_command(name) if name else None, rest

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            if (
                error.param is None and error.param_hint is None
            ):  # no one value is invalid, as typer would say
                (error.ctx or ctx).fail(error.message)
            raise

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), summary) for name, _, summary in section])


def _load_command(name: str) -> Any:
    module, _, attribute = _TARGETS[name].partition(":")
    target = getattr(import_module(f"broker_daemon.cli.{module}"), attribute)
    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name, no_args_is_help=True)
        command = typer.main.get_group(holder).commands[name]
    else:
        holder.command(name, cls=getattr(target, "command_class", None))(target)
        command = typer.main.get_command(holder)
    _accept_config(command)
    return command


def _accept_config(command: Any) -> None:
    """Make `--config` mean the same after a command as before it."""
    for subcommand in getattr(command, "commands", {}).values():
        _accept_config(subcommand)
    for parameter in command.params:
        if "--config" in parameter.opts:
            if common.chosen_config():
                parameter.default, parameter.required = common.chosen_config(), False
            return
    command.params.append(
        TyperOption(
            param_decls=["--config"],
            metavar="FILE",
            help=_CONFIG_HELP,
            expose_value=False,
            callback=_on_config,
        )
    )


def _on_config(_context: object, _parameter: object, value: str | None) -> None:
    if value:
        common.choose_config(Path(value))


def _print_version(wanted: bool) -> None:
    if wanted:
        output.line(f"broker {__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback()
def _broker(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help=_CONFIG_HELP)] = None,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", is_eager=True, callback=_print_version)
    ] = False,
) -> None:
    """A job broker for labs. Start with `broker up`, then `broker submit -- echo hello`."""
    common.choose_config(config)


def run(arguments: list[str]) -> None:
    """Always ends by raising, with `SystemExit` if all went well."""
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    typer.main.get_command(app).main(arguments, prog_name="broker")
