"""The ad that stands for a job in matchmaking."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from broker_daemon.classad import Expression, Value, from_tree, misspelt_functions, to_tree, tree
from broker_daemon.collector.queries import parse_expression
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Needs
from broker_daemon.model.spelling import quoted

REQUEST = "request"
OVERRIDE = "_condor_request"
AT_BEST = "_condor_atbest"  # no submitter can set such a name

_MAX_CLAUSES = 32
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,255}")
_SET_BY = {
    "owner": "it is always the submitter",
    "mytype": "it is always Job",
    "targettype": "it is always Machine",
    "currenttime": "it is the clock",
    "requirements": "use --require",
    "rank": "use --rank",
    "timelimit": "use --time",
    "queue": "use --queue",
}

JobAd = dict[str, Value]  # by lower-case name


def check_needs(needs: Needs) -> None:
    """Refuse bad syntax, and attributes with which a submitter could pass for another or be charged less."""
    for name, _ in needs.attributes:
        key = name.lower()
        if not _NAME.fullmatch(name):
            raise BrokerError(f"{quoted(name)} cannot name a job attribute. Use letters, digits and _.")
        if key in _SET_BY:
            raise BrokerError(f"A job cannot set the attribute {name}: {_SET_BY[key]}.")
        if key.startswith((REQUEST, "_condor_")):
            raise BrokerError(
                f"A job cannot set the attribute {name}: names that start with Request or _condor_ decide "
                "what it is charged. Ask for the resource itself, or choose another name."
            )
    written = [(text, f"attribute {name}") for name, text in needs.attributes]
    for text, what in (*written, (needs.require, "the requirements"), (needs.rank, "the rank")):
        if text is not None and (mistakes := misspelt_functions(parse_expression(text, what))):
            raise BrokerError(f"In {what}: {mistakes[0]}")


def at_best(needs: Needs) -> Needs:
    """The same needs, to be matched as if every condition that can change had come true."""
    return replace(needs, attributes=(*needs.attributes, (AT_BEST, "true")))


def requests_of(needs: Needs) -> dict[str, int | None]:
    """By asset. The memory is None when it depends on the host."""
    memory = needs.memory_mb
    if memory is None and needs.memory_per_cpu_mb is not None:
        memory = needs.memory_per_cpu_mb * needs.cpus
    custom = {asset.lower(): amount for asset, amount in needs.assets}
    return {**custom, CPUS: needs.cpus, MEMORY: memory, GPUS: needs.gpus}


def job_ad(needs: Needs, owner: str, overrides: Mapping[str, Value]) -> JobAd:
    """`overrides` are the site's, by lower-case asset."""
    job = {name.lower(): _value(text, f"attribute {name}") for name, text in needs.attributes}
    job |= {OVERRIDE + asset: value for asset, value in overrides.items()}
    job |= {REQUEST + asset: amount for asset, amount in requests_of(needs).items()}
    return job | {
        "mytype": "Job",
        "targettype": "Machine",
        "owner": owner,
        "timelimit": needs.time_limit_s,
        "queue": needs.queue,
        "requirements": True if needs.require is None else _value(needs.require, "the requirements"),
        "rank": 0 if needs.rank is None else _value(needs.rank, "the rank"),
    }


def as_expression(value: Value) -> Expression:
    return value if isinstance(value, Expression) else Expression(to_tree(value))


def clauses_of(job: JobAd) -> list[Expression]:
    """The parts of its Requirements that && joins. Past a number, the last holds all the rest."""
    parts = tree.conjuncts(to_tree(job["requirements"]))
    if len(parts) > _MAX_CLAUSES:
        parts[_MAX_CLAUSES - 1 :] = [tree.Logical("&&", tuple(parts[_MAX_CLAUSES - 1 :]))]
    return [Expression(part) for part in parts]


def _value(text: str, what: str) -> Value:
    expression = parse_expression(text, what)
    value = from_tree(expression.tree)
    return expression if isinstance(value, type(expression)) else value  # the shared one is compiled once
