import tomllib

import pytest

from tests.delegation.federation import Federation, delegated, pair
from tests.support.needs import REPOSITORY

PACKAGE = REPOSITORY / "examples" / "policy-package"


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """What an installer would leave, without the index that building the package needs."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / "lab_policies-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1.0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(
                f"[{group}]", *(f"{name} = {target}" for name, target in points.items()), sep="\n", file=file
            )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(PACKAGE)


@pytest.mark.parametrize("kind", ["foreign_acceptance", "transfer"])
def test_keep_free(kind):
    world, a, b = pair(peer={"policies": {kind: [{"policy": "keep_free", "cores": 3}]}})
    job = delegated(world, a, array="1-4")
    assert len(b.running()) == 1 and "keeps 3 cores free" in a.why(job)


def test_prefer_and_keep_narrow():
    world = Federation("a", "b", "c")
    policies = {"location": [{"policy": "prefer", "sites": ["c"]}], "distribution": ["keep_narrow"]}
    a, _, _ = world.add("a", policies=policies), world.add("b"), world.add("c")
    narrow, wide = delegated(world, a), delegated(world, a, cpus=2)
    assert a.running() == {narrow} and a.task(wide).loan.site == "c"
