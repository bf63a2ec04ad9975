"""`broker eval`: try ClassAd expressions without a site."""

import os
import re
import time
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from broker_daemon import classad
from broker_daemon.cli import output
from broker_daemon.cli.ad_text import print_new_form, read_ad_file
from broker_daemon.cli.common import Json
from broker_daemon.model.errors import BrokerError

_OPTION = re.compile(r"-h|--[a-z][a-z-]*(=.*)?", re.DOTALL)


class _TakesNegatives(TyperCommand):
    """Reads `-7/2` and `-Cpus` as expressions, where the usual rules would see unknown options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        with_value = {
            name for option in self.params if not getattr(option, "is_flag", True) for name in option.opts
        }
        options: list[str] = []
        expressions: list[str] = []
        for before, word in zip(["", *args], args[:end], strict=False):
            (options if before in with_value or _OPTION.fullmatch(word) else expressions).append(word)
        if options and options[-1] in with_value:
            return super().parse_args(ctx, options)  # which says that the value is missing
        return super().parse_args(ctx, [*options, "--", *expressions, *args[end + 1 :]])


def evaluate(
    expressions: Annotated[
        list[str], typer.Argument(metavar="EXPR...", help="Such as 'Memory / Cpus > 1024'.")
    ],
    ad: Annotated[
        Path | None, typer.Option("--ad", metavar="FILE", help="The ad that MY means; - reads stdin.")
    ] = None,
    target: Annotated[
        Path | None, typer.Option("--target", metavar="FILE", help="The ad that TARGET means; - reads stdin.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Evaluate ClassAd expressions, and print one result a line.

    A file holds an ad in the long form, the new form or JSON. Of several ads, the first is used.
    """
    my_ad, target_ad = _first_ad(ad), _first_ad(target)
    now_s = int(time.time())
    results = []
    for number, text in enumerate(expressions, start=1):
        try:
            expression, seed = classad.parse(text), int.from_bytes(os.urandom(8))
            results.append(classad.evaluate_or_raise(expression, my_ad, target_ad, now_s=now_s, seed=seed))
        except classad.ClassAdError as error:
            raise BrokerError(
                f"Expression {number}: {error}" if len(expressions) > 1 else str(error)
            ) from None
        for mistake in classad.misspelt_functions(expression):
            output.note(mistake)
    if as_json:
        output.print_json(classad.value_to_json(results))
    else:
        print_new_form(map(classad.unparse, results))


evaluate.command_class = _TakesNegatives  # type: ignore[attr-defined]


def _first_ad(path: Path | None) -> classad.ClassAd | None:
    if path is None:
        return None
    ads = list(islice(read_ad_file(path), 2))
    if not ads:
        output.note(f"{path} holds no attributes.")
    elif len(ads) > 1:
        output.note(f"{path} holds several ads; using the first.")
    return ads[0] if ads else classad.ClassAd()
