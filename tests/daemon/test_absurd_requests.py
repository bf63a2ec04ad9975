"""Every operation, from every kind of login, with values that have the right type and no sense."""

import json
import logging
import time
from random import Random

import msgspec.inspect as shapes

from broker_daemon.protocol.catalog import OPERATIONS
from tests.support.daemons import MACHINE, wired_daemon

SECRET = "tr0ub4dor"
STRANGERS = {"user": "user.eve", "host": "host.n2", "site": "site.lyon", "daemon": "daemon.lab.probe"}
SETTINGS = '[peers.lyon]\nusers = {ann = "nobody"}\n'
INTEGERS = [0, 1, 1, 2, 3, 4, 5, 7, 60, -1, 2**31, 2**62, 2**63, 2**64, -(2**64), 10**400]
TEXTS = [
    *("", " ", "\0", "\x1b[2J", "\u202e\U0001f600", "٣", "²", "İ", "%", "*", "[", "../..", "x" * 300),
    *("1", "2", "3", "4", "5", "3_1", "3_[1-9:2]", "1_0", "each:3", "failure:1", "9" * 18, "9" * 5000),
    *("1-9", "1-999999999:999999", "0%0", "1e400", "nan", "inf", "-1", "0s", "1h", "1G", "99999999999d"),
    *(
        "n1",
        "n2",
        "bob",
        "ann",
        "lyon",
        "any",
        "UTC",
        "Name",
        "Machine",
        "Job",
        "Submitter",
        "cpus",
        "memory",
    ),
    *("/host=1", "/host=999999999/core=999999999", "/host=1/core=1,walltime=999999:00", "true", "1/0"),
    *('real("NaN")', 'real("INF")', '/Expr(real("NaN"))/', "/Expr(Name)/", "/Expr(9223372036854775807)/"),
]
AD_NAMES = [*MACHINE, "Name", "MyType", "LoadAvg", "GPUs", "ClassAdLifetime", "SlotWeight", "ConsumptionCpus"]


class Inventor:
    def __init__(self, seed, wire):
        self._random = Random(seed)
        self._wire = wire

    def request(self):
        operation = self._random.choice([*OPERATIONS.values(), *[OPERATIONS["hosts/report"]] * 4])
        login = STRANGERS[self._random.choice(sorted(operation.senders))]
        body = self._value(shapes.type_info(operation.request))
        body = body if isinstance(body, dict) else {}
        if operation.name.startswith("ads/") and "Name" in operation.example:
            body = {"Name": "n2", **MACHINE, self._random.choice(AD_NAMES): self._value(shapes.AnyType())}
        elif operation.name == "hosts/report":
            orders = self._wire.orders("n2")[-1]
            body |= {"journal": "j", "clock_ms": 1, "heard": (orders["epoch"], orders["sequence"])}
        elif operation.name == "jobs/wait":
            body["patience_s"] = 0
        return login, operation.name, operation.example | body

    def _value(self, shape):
        choose, chance = self._random.choice, self._random.random
        match shape:
            case shapes.Metadata():
                return self._value(shape.type)
            case shapes.UnionType():
                return self._value(choose(shape.types))
            case shapes.StructType(array_like=True):
                return [self._field(field) for field in shape.fields]
            case shapes.StructType():
                likely = min(2 / (len(shape.fields) or 1), 0.5)
                chosen = [field for field in shape.fields if field.required or chance() < likely]
                return {field.encode_name: self._field(field) for field in chosen}
            case shapes.TupleType():
                return [self._value(item) for item in shape.item_types]
            case shapes.CollectionType():
                return [self._value(shape.item_type) for _ in range(choose([0, 1, 1, 2]))]
            case shapes.DictType():
                return {choose([*TEXTS, *["cpus"] * 50]): self._value(shape.value_type)}
            case shapes.IntType() | shapes.FloatType():
                low, high = -(10**400) if shape.ge is None else shape.ge, shape.le or 10**400
                return min(max(choose(INTEGERS), low), high)
            case shapes.StrType():
                return choose(TEXTS)[: shape.max_length]
            case shapes.BoolType():
                return chance() < 0.3
            case shapes.EnumType():
                return choose(list(shape.cls))
            case shapes.LiteralType():
                return choose(shape.values)
            case shapes.NoneType():
                return None
        return choose([choose(INTEGERS), choose(TEXTS), choose([1e308, -1e308, 5e-324, [], {}, None])])

    def _field(self, field):
        if field.name == "attempt":  # its own, another host's, or one that only a lost database knew
            return self._random.choice([*self._wire.attempts("n2")[-2:], *self._wire.attempts("n1"), 1, 2])
        return self._value(field.type)


async def give_bob_secrets(wire):
    """In a job that ended, one that runs, an array that waits, and one that is held."""
    secrets = {
        "command": ["work", SECRET],
        "script": SECRET,
        "environment": {"KEY": SECRET},
        "variables": {SECRET: "1"},
        "directory": f"/{SECRET}",
        "stdout": SECRET,
        "require": f'Name == "n1" && Name != "{SECRET}"',
        "rank": f'Name == "{SECRET}"',
        "attributes": {SECRET: SECRET},
        "cpus": 4,
    }
    await wire.result("user.bob", "jobs/offer", **secrets)
    outcome = {"reason": "launch_failed", "message": f"No folder /{SECRET}"}
    await wire.report("n1", exits=[{"attempt": wire.attempts("n1")[0], "outcome": outcome}])
    for more in ({}, {"items": [{"arguments": [SECRET]}] * 9}, {"hold": True}):
        await wire.result("user.bob", "jobs/offer", **secrets, **more)
    await wire.result("host.n1", "ads/update", MyType="Freezer", Name="f", PrivateAd={"Code": SECRET})


async def bobs_jobs(wire):
    jobs = (await wire.result("user.bob", "jobs/list", owner="bob"))["jobs"]
    return [(job["id"], job["name"], job["state"], job["cpus"]) for job in jobs]


async def try_absurdities(folder, seed, requests):
    async with wired_daemon(folder, SETTINGS) as wire:
        for host in ("n1", "n2"):
            await wire.join(host)
        await give_bob_secrets(wire)
        before, inventor = await bobs_jobs(wire), Inventor(seed, wire)
        for _ in range(requests):
            login, operation, body = inventor.request()
            logging.getLogger(__name__).info("%s %s %.900s", login, operation, json.dumps(body))
            began = time.process_time()
            if operation in ("jobs/call", "peers/call", "hosts/result"):  # these may get no answer
                wire.send(login, operation, body)
                continue
            reply = await wire.ask(login, operation, **body)
            assert "fault of its own" not in str(reply)
            assert time.process_time() - began < 5
        assert await bobs_jobs(wire) == before
        assert SECRET in str(wire.heard["host.n1"])
        assert not any(SECRET in str(wire.heard[login]) for login in STRANGERS.values())
    async with wired_daemon(folder, SETTINGS) as wire:
        assert await bobs_jobs(wire) == before


async def test_no_request_harms_the_daemon_or_another_users_jobs_and_secrets(tmp_path):
    await try_absurdities(tmp_path, seed=1, requests=1000)
