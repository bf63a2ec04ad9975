"""Requests to the real core, with virtual time passing between them."""

from contextlib import suppress

import msgspec

from broker_daemon.config.callers import authorise
from broker_daemon.core.delegation.settings import PeerSettings
from broker_daemon.core.events import Request
from broker_daemon.daemon.ranges import check_ranges
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Caller, Principal
from broker_daemon.protocol.catalog import operation_named
from fuzz.wire import lines_of
from tests.support.scenario import Scenario


def requests(data):
    world = Scenario(peers={"lyon": PeerSettings(login="file", users={"ann": "guest"})})
    world.host("n1", switch="s1").host("n2", switch="s2")
    world.submit(cpus=3, time="1h")
    world.submit(cpus=3, array="1-4")
    for line in lines_of(data):
        with suppress(BrokerError):
            _ask(world, *line)
            world.advance(2)
    world.restart()  # whatever was committed must load again


def _ask(world, login, name, payload):
    caller, operation = Caller(Principal.parse(login), is_admin=login == "user.admin"), operation_named(name)
    authorise(caller, operation)
    body = operation.decode(payload)
    check_ranges(body)
    if operation in world.site._handlers:  # the daemon answers the others: see `messages`
        effects = world.turn([Request(caller, operation, body, None, 0)])
        [answer] = effects.answers
        if answer.error and answer.error.code is Code.FAILED:
            raise AssertionError("\n".join(effects.notices))
        msgspec.json.encode([answer.result, *(message for _, _, message in effects.messages)])
