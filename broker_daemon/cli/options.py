"""What commands declare their options with."""

from collections.abc import Callable
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand

from broker_daemon.client.flags import (
    OptionGroup,
    WantOptions,
    assignments,
    blamed_on,
    option,
    parsed,
    with_option_groups,
)

__all__ = [
    "OptionGroup",
    "WantOptions",
    "assignments",
    "blamed_on",
    "came_after_dashes",
    "ends_with_command",
    "option",
    "parsed",
    "with_option_groups",
]

F = TypeVar("F", bound=Callable[..., Any])

_AFTER_DASHES = "broker.after_dashes"


class _EndsWithCommand(TyperCommand):
    allow_interspersed_args = False

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        words = next(ctx.params.get(p.name) for p in self.params if p.nargs == -1) or ()
        ctx.meta[_AFTER_DASHES] = given[: len(given) - len(words)][-1:] == ["--"]
        return rest


def ends_with_command(command: F) -> F:
    """Options stop at the first argument: all from there on belongs to the user's own command."""
    command.command_class = _EndsWithCommand  # type: ignore[attr-defined]
    return command


def came_after_dashes(context: typer.Context) -> bool:
    return bool(context.meta[_AFTER_DASHES])
