"""Other schedulers' ways to choose hosts, as ClassAd expressions over a host's ad."""

import re
from collections.abc import Iterable

from broker_daemon.classad import quote

_WILDCARDS = {"*": ".*", "?": ".", "[": "[", "]": "]", "-": "-", "|": "|"}


def has_feature(name: str) -> str:
    """`join` lets `Features` be a list as well as a string of names."""
    return f'stringListIMember({quote(name)}, join(",", TARGET.Features))'


def has_gpu_type(name: str) -> str:
    """`a100` finds "NVIDIA A100-SXM4" and `rtx3090` finds "RTX 3090", but `a10` finds neither."""
    pattern = "[ _-]?".join(re.findall("[0-9]+|[A-Za-z]+", name))
    return f'regexp({quote(f"(^|[ ,_-]){pattern}($|[ ,_-])")}, TARGET.GPUModel, "i")'


def is_one_of(hosts: Iterable[str]) -> str:
    return f"member(TARGET.Name, {{{', '.join(map(quote, hosts))}}})"


def matches_wildcards(attribute: str, pattern: str) -> str:
    """The pattern may hold `*`, `?` and `[...]`, alternatives parted by `|`, and a leading `!`."""
    body = pattern.removeprefix("!").removeprefix("(").removesuffix(")")
    regex = "".join(_WILDCARDS.get(mark) or re.escape(mark) for mark in body)
    return f'{"!" * pattern.startswith("!")}regexp({quote(f"^({regex})$")}, TARGET.{attribute}, "i")'


def all_of(conditions: Iterable[str]) -> str | None:
    every = list(conditions)
    return " && ".join(f"({each})" if len(every) > 1 else each for each in every) or None
