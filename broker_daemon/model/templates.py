"""Placeholders in output paths and variables: `%j`, `%{job}`, `%3a`, and `%%` for a percent sign."""

import re
from collections.abc import Callable

_PLACEHOLDER = re.compile(r"%([0-9]{0,2})(?:\{([a-z_]+)\}|([a-zA-Z%]))")
# The broker's own, and those of scripts written for Slurm, OAR and Grid Engine, up to any extension.
_DEFAULT_NAME = re.compile(
    r"(^|/)(broker-|slurm-|OAR\.|%\{name\}\.[oe])([._1]?%[0-9]?([jAa]|\{(id|job|task|name)\})){1,4}"
    r"(?=(\.out|\.stdout|\.stderr)?\Z)"
)
_SHORT_NAMES = {"j": "id", "A": "job", "a": "task", "x": "name", "u": "user", "N": "host"}


def expand(template: str, lookup: Callable[[str], str | None]) -> str:
    """Fill in what `lookup` knows by long name, and leave any other placeholder as written."""

    def fill(found: re.Match[str]) -> str:
        width, long_name, letter = found.groups()
        if letter == "%":
            return "%"
        value = lookup(long_name or _SHORT_NAMES.get(letter, ""))
        if value is None:
            return found[0]
        return value.zfill(int(width)) if width and value.isdigit() else value

    return _PLACEHOLDER.sub(fill, template) if "%" in template else template


def literal(text: str) -> str:
    """A template that expands to exactly this text."""
    return text.replace("%", "%%")


def away_from(site: str, template: str) -> str:
    """An output path for a job of that site that runs at another. Only a default name changes."""
    return _DEFAULT_NAME.sub(lambda found: f"{found[0]}.{site}", template)


def output_path(template: str, *, job_id: int, index: int | None, name: str, user: str, host: str) -> str:
    """An output path as the daemon shows it and the host opens it."""
    if "%" not in template:
        return template
    fields = {
        "id": str(job_id) if index is None else f"{job_id}_{index}",
        "job": str(job_id),
        "task": str(index or 0),
        "name": name.replace("/", "_"),
        "user": user,
        "host": host,
    }
    return expand(template, fields.get)
