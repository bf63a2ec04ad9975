"""Inputs that are lines of `LOGIN OPERATION JSON`, and how the fuzzer changes them."""

import json

import msgspec.inspect as shapes

from broker_daemon.protocol.catalog import OPERATIONS
from fuzz.stretching import changed
from tests.daemon.test_absurd_requests import AD_NAMES, Inventor

LOGINS = {
    "user": ["user.ann", "user.admin"],
    "host": ["host.n1"],
    "site": ["site.lyon"],
    "daemon": ["daemon.lab.probe"],
}
MAX_LINES = 8


def lines_of(data):
    """Login, operation and payload. An MQTT server lets through only topics that are UTF-8."""
    for line in data.split(b"\n")[:MAX_LINES]:
        login, operation, payload = [*line.split(b" ", 2), b"", b""][:3]
        yield login.decode(errors="replace"), operation.decode(errors="replace"), payload


def mutate(data, max_size, seed):
    return _Mutator(seed, max_size).mutated(data)[:max_size]


class _Mutator(Inventor):
    """Changes one field at a time, since few changes of bytes leave a request that decodes."""

    def __init__(self, seed, max_size):
        super().__init__(seed, wire=None)
        self._max_size = max_size

    def mutated(self, data):
        lines, chance = data.split(b"\n")[:MAX_LINES], self._random.random()
        at = self._random.randrange(len(lines))
        if chance < 0.15:
            lines.insert(at + 1, self._example())
        elif chance < 0.2:
            del lines[at]
        elif chance < 0.25:
            lines[at] = changed(lines[at], self._max_size, self._random)
        else:
            try:
                lines[at] = self._changed(lines[at])
            except (ValueError, LookupError, TypeError, RecursionError):  # the line was no request
                lines[at] = self._example()
        return b"\n".join(lines)

    def _example(self):
        operation = self._random.choice(list(OPERATIONS.values()))
        login = self._random.choice(LOGINS[self._random.choice(sorted(operation.senders))])
        return f"{login} {operation.name} {json.dumps(operation.example)}".encode()

    def _changed(self, line):
        login, name, payload = line.decode().split(" ", 2)
        body, operation = json.loads(payload), OPERATIONS.get("/".join(name.split("/")[:2]))
        if operation is None or (body and self._random.random() < 0.5):
            body = self._nudged(body)
        elif isinstance(shape := shapes.type_info(operation.request), shapes.StructType):
            field = self._random.choice(shape.fields)
            body[field.encode_name] = self._field(field)
        else:
            body[self._random.choice(AD_NAMES)] = self._value(shapes.AnyType())
        return f"{login} {name} {json.dumps(body)}".encode()

    def _nudged(self, value):
        if value and isinstance(value, dict | list):
            key = self._random.choice(list(value) if isinstance(value, dict) else range(len(value)))
            value[key] = self._nudged(value[key])
            return value
        if isinstance(value, str):
            return changed(value.encode(), self._max_size, self._random).decode(errors="ignore")
        return self._value(shapes.IntType() if type(value) is int else shapes.AnyType())

    def _field(self, field):
        return self._value(field.type)
