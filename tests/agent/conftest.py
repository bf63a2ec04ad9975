import pytest

from tests.support.hosts import ordered_host


@pytest.fixture
async def host(tmp_path):
    async with ordered_host(tmp_path) as host:
        yield host


@pytest.fixture(params=["cgroups", "watching"])
async def either_host(request, tmp_path):
    """A host that enforces limits in each of the two ways."""
    async with ordered_host(tmp_path, cgroups=request.param == "cgroups") as host:
        if request.param == "cgroups":
            await host.need_cgroups()
        yield host
