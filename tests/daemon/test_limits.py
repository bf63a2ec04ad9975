"""The table in docs/limits.md: what is at a limit is taken, and one more is refused."""

import pytest

from tests.support.daemons import wired_daemon

MIB = 2**20


def names(count):
    return [f"a{number}" for number in range(count)]


def offer(**fields):
    return "jobs/offer", {"command": ["x"], "hold": True, **fields}


LIMITS = {
    "ids": (1000, lambda n: ("jobs/list", {"ids": [1] * n})),
    "tasks": (2_000_000, lambda n: offer(array=f"1-{n}")),
    "ranges": (10_000, lambda n: offer(array=",".join(map(str, range(n))))),
    "overlapping": (100_000, lambda n: offer(array=f"1-{n - 1},1")),
    "stepped": (100_000, lambda n: ("jobs/list", {"ids": [f"1_[1-{n}:{n - 1}]"]})),
    "several ranges": (100_000, lambda n: ("jobs/list", {"ids": [f"1_[1-{n - 1}]", "1_[7]"]})),
    "command": (MIB, lambda n: offer(command=["x" * (n - len('" o"'))], stdout="o")),
    "environment": (MIB, lambda n: offer(environment={"A": "x" * (n - len('{"A":""}'))})),
    "script": (4 * MIB, lambda n: offer(script="x" * (n - 2))),
    "item": (2**16, lambda n: offer(items=[{"arguments": ["x" * (n - 2)]}])),
    "dependencies": (100_000, lambda n: offer(after=[1] * n)),
    "retries": (1000, lambda n: offer(retries=n)),
    "attributes": (256, lambda n: offer(attributes=dict.fromkeys(names(n), 1))),
    "resources": (64, lambda n: offer(assets=dict.fromkeys(names(n), 0))),
    "alternatives": (16, lambda n: offer(resources=["/host=1"] * n)),
    "groups": (16, lambda n: offer(resources=["+".join(["/host=1"] * n)])),
    "levels": (8, lambda n: offer(resources=["".join(f"/{name}=1" for name in names(n))])),
    "name": (256, lambda n: offer(name="é" * n)),
    "attributes of an ad": (2000, lambda n: ("ads/update", {"Name": "a", **dict.fromkeys(names(n - 1), 1)})),
    "message": (8 * MIB, lambda n: ("hosts/list", {"page": "x" * (n - len('{"page": ""}'))})),
}


@pytest.mark.parametrize("name", LIMITS)
async def test_a_limit_is_where_the_table_says(tmp_path, name):
    most, request = LIMITS[name]
    async with wired_daemon(tmp_path) as wire:
        await wire.result("user.ann", "jobs/offer", command=["x"], array="1-2000000")
        for size in (most, most + 1):
            operation, body = request(size)
            reply = await wire.ask("user.ann", operation, **body)
            assert ("error" in reply) is (size > most), str(reply)[:300]


async def test_one_plain_range_may_be_of_any_length(tmp_path):
    async with wired_daemon(tmp_path) as wire:
        await wire.result("user.ann", "jobs/offer", command=["x"], array="1-2000000")
        assert (await wire.result("user.ann", "jobs/cancel", ids=["1_[2-2000000]"]))["changed"] == 1
        assert (await wire.result("user.ann", "jobs/wait", ids=["1_[2-2000000]"]))["done"]
