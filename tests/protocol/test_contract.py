import json

import jsonschema
import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.catalog import OPERATIONS, operation_named
from broker_daemon.protocol.contract import contract_files
from tests.support.needs import REPOSITORY

TOPICS = REPOSITORY / "topics"


def test_the_contract_is_up_to_date():
    written = {
        str(path.relative_to(TOPICS)): json.loads(path.read_bytes()) for path in TOPICS.rglob("*.json")
    }
    assert written == {path: json.loads(text) for path, text in contract_files().items()}, "run `make topics`"


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_example_passes_its_schema_and_the_daemon(name):
    key = name.replace("/", ".")
    example = (TOPICS / "examples" / f"{key}.json").read_bytes()
    schema = json.loads((TOPICS / "schemas.json").read_text()) | {"$ref": f"#/$defs/{key}"}
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(json.loads(example))
    assert not validator.is_valid("just text")
    OPERATIONS[name].decode(example)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"{", "not valid JSON"),
        (b'{"command": ["\xff"]}', "not valid JSON"),
        (b'{"command": "ls"}', r"Expected `array`.*command"),
        (b'{"comand": ["ls"]}', "Did you mean 'command'"),
        (b'{"cpus": 0}', "^'cpus' must be at least 1.$"),
        (b'{"time": 9999999999}', "^'time' must be at most 1,000,000,000 seconds.$"),
        (b'{"name": ""}', "^'name' cannot be empty.$"),
        (b'{"name": "%s"}' % (b"x" * 300), "^'name' must have at most 256 characters.$"),
        (b'{"attributes": {"a": ' + b"[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_offer_names_its_cause(payload, cause):
    with pytest.raises(BrokerError, match=cause):
        operation_named("jobs/offer").decode(payload)
