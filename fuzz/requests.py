"""Requests to the real core. An input is lines of `LOGIN OPERATION JSON`, with time passing between."""

import json
from contextlib import suppress

import atheris
import msgspec
import msgspec.inspect as shapes

from broker_daemon.config.callers import authorise
from broker_daemon.core.delegation.settings import PeerSettings
from broker_daemon.core.events import Request
from broker_daemon.daemon.ranges import check_ranges
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Caller, Principal
from broker_daemon.protocol.catalog import OPERATIONS
from tests.daemon.test_absurd_requests import AD_NAMES, Inventor
from tests.support.scenario import Scenario

LOGINS = {
    "user": ["user.ann", "user.admin"],
    "host": ["host.n1"],
    "site": ["site.lyon"],
    "daemon": ["daemon.lab.probe"],
}
CALLERS = {
    login: Caller(Principal.parse(login), is_admin=login == "user.admin")
    for logins in LOGINS.values()
    for login in logins
}
MAX_REQUESTS = 8


def requests(data):
    world = Scenario(peers={"lyon": PeerSettings(login="file", users={"ann": "guest"})})
    world.host("n1", switch="s1").host("n2", switch="s2")
    world.submit(cpus=3, time="1h")
    world.submit(cpus=3, array="1-4")
    for line in data.split(b"\n")[:MAX_REQUESTS]:
        with suppress(BrokerError):
            _ask(world, line)
            world.advance(2)
    world.restart()  # whatever was committed must load again


def _ask(world, line):
    login, name, payload = [*line.split(b" ", 2), b"", b""][:3]
    caller, operation = CALLERS.get(login.decode("latin-1")), OPERATIONS.get(name.decode("latin-1"))
    if not (caller and operation):
        raise BrokerError("No such topic.")
    authorise(caller, operation)
    body = operation.decode(payload)
    check_ranges(body)
    if operation in world.site._handlers:  # the daemon answers the others from the store
        effects = world.turn([Request(caller, operation, body, None, 0)])
        [answer] = effects.answers
        if answer.error and answer.error.code is Code.FAILED:
            raise AssertionError("\n".join(effects.notices))
        msgspec.json.encode([answer.result, *(message for _, _, message in effects.messages)])


def mutate(data, max_size, seed):
    return _Mutator(seed).mutated(data)[:max_size]


class _Mutator(Inventor):
    """Changes one field at a time, since few changes of bytes leave a request that decodes."""

    def __init__(self, seed):
        super().__init__(seed, wire=None)

    def mutated(self, data):
        lines, chance = data.split(b"\n")[:MAX_REQUESTS], self._random.random()
        at = self._random.randrange(len(lines))
        if chance < 0.15:
            lines.insert(at + 1, self._example())
        elif chance < 0.2:
            del lines[at]
        elif chance < 0.25:
            lines[at] = atheris.Mutate(lines[at], len(lines[at]) + 16)
        else:
            try:
                lines[at] = self._changed(lines[at])
            except (ValueError, LookupError, TypeError):  # the line was no request
                lines[at] = self._example()
        return b"\n".join(lines)

    def _example(self):
        operation = self._random.choice(list(OPERATIONS.values()))
        login = self._random.choice(LOGINS[self._random.choice(sorted(operation.senders))])
        return f"{login} {operation.name} {json.dumps(operation.example)}".encode()

    def _changed(self, line):
        login, name, payload = line.decode().split(" ", 2)
        body, shape = json.loads(payload), shapes.type_info(OPERATIONS[name].request)
        if body and self._random.random() < 0.5:
            body = self._nudged(body)
        elif isinstance(shape, shapes.StructType):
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
            return atheris.Mutate(value.encode(), len(value.encode()) + 16).decode(errors="ignore")
        return self._value(shapes.IntType() if type(value) is int else shapes.AnyType())

    def _field(self, field):
        return self._value(field.type)
