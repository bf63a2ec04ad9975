"""Writes the wire contract: `python -m broker_daemon.protocol.contract FOLDER`."""

import sys
from pathlib import Path
from typing import Any

import msgspec
import orjson

from broker_daemon import __version__
from broker_daemon.protocol import agents, jobs
from broker_daemon.protocol.catalog import OPERATIONS
from broker_daemon.protocol.envelope import BATCH, Envelope, Operation, Problem
from broker_daemon.protocol.topics import REPLIES, from_topic, to_topic

_SCHEMAS = "schemas.json"
_PARAMETERS = {
    "site": {"description": "The name of the site; `local` under `broker up`."},
    "login": {"description": "The MQTT user name, such as user.alice or host.n01."},
}
# msgspec cannot describe the real one, whose result stays undecoded.
_Reply: Any = msgspec.defstruct(
    "Reply", [("id", str | None, None), ("result", Any, None), ("error", Problem | None, None)]
)
# What the daemon sends: channel, summary and type.
_OUTGOING: list[tuple[str, str, Any]] = [
    (REPLIES, "The answer to a request, or an array of answers to a batch.", _Reply | list[_Reply]),
    (jobs.ENDED_CHANNEL, "The end states of the login's jobs.", list[jobs.JobStatus]),
    (agents.ORDERS_CHANNEL, "What a host is to start, stop and forget.", agents.Orders),
    (agents.CALLS_CHANNEL, "A user's call to the host of their job.", agents.RelayedCall),
]


def contract_files() -> dict[str, bytes]:
    """By path within the folder."""
    incoming = [(each.name, each.summary, each.request) for each in OPERATIONS.values()]
    incoming.append((BATCH, "Several requests in one message.", list[Envelope]))
    types = {name: kind for name, _, kind in (*incoming, *_OUTGOING)}
    types |= {f"{each.name} result": each.answer for each in OPERATIONS.values()}
    schemas, components = msgspec.json.schema_components(list(types.values()))
    definitions = dict(zip(map(_key, types), schemas, strict=True)) | components
    documents = {
        _SCHEMAS: {"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": definitions},
        "asyncapi.json": _asyncapi(incoming),
        **{f"examples/{_key(each.name)}.json": each.example for each in OPERATIONS.values()},
    }
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return {path: orjson.dumps(document, option=options) for path, document in documents.items()}


def _asyncapi(incoming: list[tuple[str, str, Any]]) -> dict[str, Any]:
    channels, operations = {}, {}
    for action, topic_of, entries in (("receive", from_topic, incoming), ("send", to_topic, _OUTGOING)):
        for name, summary, _ in entries:
            key = _key(name)
            channels[key] = {
                "address": topic_of("{site}", "{login}", name),
                "parameters": _PARAMETERS,
                "messages": {key: {"payload": {"$ref": f"{_SCHEMAS}#/$defs/{key}"}}},
            }
            operations[key] = {"action": action, "channel": {"$ref": f"#/channels/{key}"}, "summary": summary}
            if name in OPERATIONS:
                operations[key]["description"] = _terms(OPERATIONS[name])
                operations[key]["reply"] = {"channel": {"$ref": f"#/channels/{REPLIES}"}}
    info = {"title": "broker", "version": __version__, "description": "See README.md in this folder."}
    head = {"asyncapi": "3.0.0", "info": info, "defaultContentType": "application/json"}
    return {**head, "channels": channels, "operations": operations}


def _terms(operation: Operation[Any, Any]) -> str:
    senders = "admins" if operation.admins_only else ", ".join(sorted(operation.senders)) + " logins"
    repeats = " A repeat with the same request id has no second effect." if operation.once else ""
    return f"For {senders}. The reply's result is {_SCHEMAS}#/$defs/{_key(operation.name)}.result.{repeats}"


def _key(name: str) -> str:
    return name.replace("/", ".").replace(" ", ".")


if __name__ == "__main__":
    for relative, content in contract_files().items():
        target = Path(sys.argv[1], relative)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
