"""The values of Slurm's options, in Slurm's units."""

import math
import re
from collections.abc import Mapping

from broker_daemon.formats.settings import whole_number
from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import EarlySignal
from broker_daemon.model.signals import parse_signal
from broker_daemon.model.spelling import quoted
from broker_daemon.model.templates import literal

NO_TASK = 4294967294  # what Slurm makes of %a outside an array
_MOST_FEATURE_TOKENS = 4000
_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_CONDITIONS = {"afterok": "success", "afternotok": "failure", "afterany": "any", "aftercorr": "each"}
_PATTERN = re.compile(r"%([0-9]*)(.?)", re.DOTALL)
_WIDEST = 10


def time_limit_s(text: str) -> int | None:
    """Whole minutes, rounded up. None is no limit."""
    if text.strip().lower() in ("-1", "infinite", "unlimited"):
        return None
    found = _TIME.fullmatch(text.strip())
    if not found:
        raise BrokerError("Write minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS.")
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(seconds / 60) * 60 or None


def node_range(text: str) -> tuple[int, int]:
    least, _, most = text.partition("-")
    counts = whole_number(least), whole_number(most or least)
    if counts[1] < counts[0]:
        raise BrokerError("The range must run upwards.")
    return counts


def array(text: str) -> str:
    listed, percent, at_once = text.strip().strip("[]").partition("%")
    listed = listed.rstrip("]")
    indices.parse_indices(listed)
    return f"{listed}%{int(at_once)}" if percent and whole_number(at_once, 0) else listed


def dependencies(text: str) -> list[str]:
    """All but `singleton`, which goes by name."""
    if "?" in text:
        raise BrokerError("Waiting for any one of several jobs is not supported. Join them with commas.")
    after = []
    for part in filter(None, text.lower().split(",")):
        kind, *ids = part.strip().split(":")
        if kind == "singleton":
            continue
        if kind[:1].isdigit():
            kind, ids = "afterany", [kind, *ids]
        if kind not in _CONDITIONS:
            raise BrokerError(f"{quoted(kind)} is not supported. Use {', '.join(_CONDITIONS)} or singleton.")
        if not ids or not all(re.fullmatch(r"[0-9]+(_[0-9]+|_\*)?", each) for each in ids):
            raise BrokerError(f"Job ids must follow {kind}, as in {kind}:12:13.")
        after += [f"{_CONDITIONS[kind]}:{each.removesuffix('_*')}" for each in ids]
    return after


def early_signal(text: str) -> EarlySignal:
    found = re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text.strip(), re.IGNORECASE)
    if not found:
        raise BrokerError("Write, for example, USR1@120 or B:USR1@120.")
    return EarlySignal(parse_signal(found[2]), int(found[3] or 60), "B" not in (found[1] or "").upper())


def appends(text: str) -> bool:
    if not text or not ("append".startswith(text.lower()) or "truncate".startswith(text.lower())):
        raise BrokerError("Write append or truncate.")
    return text[0] in "aA"


def typed_count(text: str) -> tuple[str | None, int]:
    """`2` or `a100:2`."""
    kind, _, count = text.rpartition(":")
    if "," in text:
        raise BrokerError("A job can ask for one type of GPU.")
    return kind or None, whole_number(count, 0)


def counted_names(text: str) -> list[tuple[str, str | None, int]]:
    """Name, type and count of each of `gpu:a100:2,scratch:10G,matlab`."""
    entries = []
    for entry in [] if text.lower() == "none" else filter(None, text.split(",")):
        name, *rest = re.sub("^gres[:/]", "", entry.strip()).replace("=", ":").replace("*", ":").split(":")
        found = re.fullmatch("([0-9]{1,9})([kmgt]?)b?", rest[-1].lower()) if rest else None
        kinds = rest[:-1] if found else rest
        if not name or len(kinds) > 1 or "" in kinds:
            raise BrokerError(f"{quoted(entry)} is not of the form NAME[:TYPE][:COUNT].")
        count = int(found[1]) * 1024 ** " kmgt".index(found[2] or " ") if found else 1
        entries.append((name.partition("@")[0].lower(), kinds[0] if kinds else None, count))
    return entries


def feature_condition(text: str) -> str:
    """As in Slurm, `&` and `|` bind equally, from the left."""
    from broker_daemon.formats.conditions import has_feature

    if re.search(r"[\[\]*]", text):
        raise BrokerError("Counts and [...] are not supported. Use names with &, | and parentheses.")
    tokens = re.findall(r"[^\s&|,()]+|\S", text)[::-1]
    if len(tokens) > _MOST_FEATURE_TOKENS:
        raise BrokerError(f"It may have {_MOST_FEATURE_TOKENS:,} names and signs.", Code.TOO_LARGE)
    malformed = BrokerError("Write, for example, 'skylake|icelake' or 'avx2&(a|b)'.")

    def term(depth: int) -> str:
        token = tokens.pop() if tokens else ")"
        if token in "&|,)" or depth > 20:
            raise malformed
        if token != "(":
            return has_feature(token)
        inner = chain(depth + 1)
        if not tokens or tokens.pop() != ")":
            raise malformed
        return f"({inner})"

    def chain(depth: int) -> str:
        condition, previous = term(depth), None
        while tokens and tokens[-1] in "&|,":
            operator = "||" if tokens.pop() == "|" else "&&"
            condition = f"({condition})" if (previous, operator) == ("||", "&&") else condition
            condition, previous = f"{condition} {operator} {term(depth)}", operator
        return condition

    whole = chain(0)
    if tokens:
        raise malformed
    return whole


def host_names(text: str) -> list[str]:
    """`n[01-03,7],gpu1`, in the order given."""
    from broker_daemon.model.hostlists import BadHostlist, expand_hosts

    try:
        return expand_hosts(",".join(text.split()))
    except BadHostlist as error:
        code = Code.TOO_LARGE if "too large" in str(error) else Code.INVALID
        raise BrokerError(
            f"{quoted(text)} is not a list of hosts such as n[01-03,7]: {error}.", code
        ) from None


def exported(text: str, environment: Mapping[str, str]) -> tuple[bool, dict[str, str]]:
    """Whether the whole environment goes with the job, and the variables that are named."""
    entries = [entry for entry in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", text) if entry.strip()]
    keywords = {entry.upper() for entry in entries} & {"ALL", "NONE", "NIL"}
    named = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if equals:
            named[name] = re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
        elif name in environment:
            named[name] = environment[name]
    return "ALL" in keywords, named


def path_template(pattern: str, known: Mapping[str, str | int], job_id: str = "%{id}") -> str:
    """One of our templates. `known` has the letters that have no placeholder of ours, or a fixed value."""
    if "\\" in pattern:
        return literal(pattern.replace("\\", ""))

    def translated(found: re.Match[str]) -> str:
        width, letter = min(int(found[1][:9] or 0), _WIDEST), found[2]
        if letter in known:
            value = str(known[letter])
            return value.zfill(width) if value.isdigit() else literal(value)
        if letter in ("j", "J") and job_id != "%{id}":
            return job_id
        if letter and letter in "AajJ":
            return f"%{width or ''}{letter.replace('J', 'j')}"
        return f"%{letter}" if letter and letter in "Nux%" else literal(found[0])

    return _PATTERN.sub(translated, pattern)
