import os
import signal

import pytest

pytest.register_assert_rewrite("tests.support", "tests.manual")

from tests.support.sites import ME, ClusterSite, PersonalSite, unix_user  # noqa: E402


@pytest.fixture(scope="session")
def submitter():
    """Who submits on a cluster. A root agent never runs a job as root."""
    if os.geteuid():
        yield ME
    else:
        with unix_user() as name:
            yield name


@pytest.fixture(scope="session")
def personal_site(tmp_path_factory):
    """A `broker up` with 4 cpus, shared between tests: leave it running, and its queue empty."""
    with PersonalSite(tmp_path_factory.mktemp("personal")) as site:
        yield site


@pytest.fixture(scope="session")
def cluster_site(tmp_path_factory, submitter):
    """Mosquitto, a daemon, and hosts n1 and n2 with 2 cpus each. Shared in the same way."""
    with ClusterSite(tmp_path_factory.mktemp("cluster"), submitter) as site:
        yield site


@pytest.fixture(params=["personal_site", "cluster_site"], ids=["embedded", "mosquitto"])
def site(request):
    """Each of the two in turn."""
    return request.getfixturevalue(request.param)


def pytest_sessionstart():
    """A shell's `&` has SIGINT ignored, and the commands that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
